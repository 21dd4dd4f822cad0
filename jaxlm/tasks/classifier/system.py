"""From a config to a classifier's stages: a language model, gradual unfreezing, and then the whole
network.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.jax.classifier import DROPOUTS, make_model, make_student, with_dropouts
from jaxlm.backends.jax.language_model import make_model as make_language_model
from jaxlm.backends.stored_run import StoredRun, read_run
from jaxlm.config.loading import frozen
from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import own_code
from jaxlm.errors import UsageError
from jaxlm.files import write_json
from jaxlm.inference.classifier.history import NO_KEYS, History, Start
from jaxlm.inference.classifier.model import LABELS_FILE, Classifier, load_labels
from jaxlm.inference.classifier.ngrams import Ngrams, Recipe
from jaxlm.store import migrate
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.classifier.distill.student import StudentSettings, StudentTask
from jaxlm.tasks.classifier.distill.teacher import Teacher
from jaxlm.tasks.classifier.task import (
    ClassifierTask,
    classifier_settings,
)
from jaxlm.tasks.classifier.transfer import (
    depth_from_top,
    matching_rows,
    overlaid,
    top_groups,
    with_new_vocabulary,
)
from jaxlm.tasks.classifier.update_task import UpdateTask
from jaxlm.tasks.classifier.updating import Update, listed, start_of
from jaxlm.tasks.common.system import System
from jaxlm.tasks.lm import task as lm_task
from jaxlm.tasks.lm.system import LanguageModelSystem
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.documents import (
    DocumentSplits,
    answers_in,
    keys_of,
    lacks_validation,
    load_documents,
    validates_on_training_file,
)
from jaxlm.text.datasets.earlier import Earlier
from jaxlm.text.datasets.splits import mostly_unknown
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Plan, Stage, Task, Tree

_AFTER_THE_LAYERS = "model.projection", "model.context"
# An update's weights fit no other values of these.
_KEPT_BY_AN_UPDATE = (
    *("model.head_units", "model.batch_norm", "model.bidirectional", "model.ngrams"),
    *("train.teacher", "student.size"),
)
_ENOUGH_TO_OBJECT = 500  # Validation tokens. An update's few rows may all be about something new.
_LEAST_RATE = 0.2  # In an update. Below this, a new class or label is not learnt.
_STUDENT_RATE = 0.1  # In an update, which has no teacher to hold it steady.

# The classifier's task, the stages, and any first parameters.
Course = tuple[ClassifierTask, list[Stage], Callable[[], Tree] | None]


class ClassifierSystem(System):
    figures: Mapping[str, int] = {"loss": 1, "accuracy": -1, "macro_f1": -1, "micro_f1": -1}
    inherited = tuple(
        key
        for key in (*LanguageModelSystem.inherited, "data.mark_fields")
        if key not in ("model.adaptive_cutoffs", "data.normalize")
    )

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        model = config.model
        lm_task.check_encoder(model)
        has_odd_size = model.embedding_size % 2 or (model.layers > 1 and model.hidden_size % 2)
        if model.bidirectional and has_odd_size:
            raise UsageError(
                "a bidirectional layer has half its units each way; make the model.* sizes even"
            )
        mixing = next((key for key in _AFTER_THE_LAYERS if config[key]), None)
        if model.bidirectional and mixing and config.train.init_from is None:
            raise UsageError(
                f"{mixing} would mix the two directions before they are pooled; set it to false"
            )
        if config.train.teacher:
            _check_student(config)
            self._ranking("student.best_by")
        for section in ("model", "lm", "student"):
            if config[section].drop_mult * max(model[key] for key in DROPOUTS) >= 1:
                raise UsageError(f"{section}.drop_mult takes a dropout to 1 or more; lower it")

    def prepare(self, previous_run: Path | None) -> Plan:
        config = self.config
        data = DataSettings.of(config, round_sizes=config.train.round_sizes)
        init_from = config.train.init_from
        is_starting = self._starts_from(previous_run)
        source = previous_run if is_starting else None
        resumed = None if is_starting else previous_run
        old = (
            _classifier_in(source, own_code(config))
            if source and config.train.keep_classes
            else None
        )
        start = start_of(old) if old else resumed and Start.load(resumed)
        if config.train.teacher and init_from is not None and not start:
            raise _clash("train.init_from")
        teacher = (
            Teacher(config.train.teacher, resumed) if config.train.teacher and not start else None
        )
        pretrained = self._pretrained(source) if source and not old else None
        kept = TextProcessor.kept(previous_run, data)
        if teacher and not kept:
            pieces = teacher.tokenizer.inventory()
            kept = TextProcessor(teacher.tokenizer, Vocabulary.build(pieces, [1] * len(pieces)))
        stored = load_labels(resumed) if resumed else None
        splits = load_documents(
            data, kept, source is None, stored, start.earlier if start else None
        )
        processor = splits.processor
        config = self._record_choice(processor.tokenizer)
        if start:
            kept_keys = (*self.inherited, *(_KEPT_BY_AN_UPDATE if old else ()))
            config = self._learn(is_update=True, inherited=kept_keys)
        documents = splits.documents
        for some in documents.values():
            some.warn_of_unseen(splits.labels)

        update = Update(start, splits, old, config.seed) if start else None
        if update:
            task, stages, first = self._updating(update, resumed)
        elif teacher:
            task, stages, first = self._distilling(splits, teacher)
        else:
            task, stages, first = self._learning(splits, kept, pretrained)
        notes = splits.notes
        names = ", ".join(stage.name for stage in stages)
        tokens = len(processor.vocabulary) - len(processor.vocabulary.unused)
        notes.append(f"Vocabulary: {tokens:,} tokens. Stages: {names}.")
        notes += _coverage(task)
        ngrams = _add_ngrams(task, resumed, update) if config.model.ngrams else None
        notes += [task.note] if isinstance(task, StudentTask) else []

        def save(folder: Path) -> None:
            write_json(folder / LABELS_FILE, dataclasses.asdict(splits.labels))
            history = _history(task, update)
            rehearsal = task.rehearsal if isinstance(task, UpdateTask) else None
            for part in (processor, ngrams, teacher, history, start, rehearsal):
                if part:
                    part.save(folder)

        parts = splits.text, documents["train"], documents["valid"]
        fingerprint = "".join(part.fingerprint() for part in parts)
        embeddings = {"embedding": processor.vocabulary.tokens}
        objection = mostly_unknown(processor, splits.text, documents["valid"].corpus)
        if update and documents["valid"].corpus.size < _ENOUGH_TO_OBJECT:
            objection = None
        return Plan(stages, fingerprint, save, notes, first, embeddings, objection)

    def _model(self, splits: DocumentSplits) -> Any:
        make = make_student if self.config.train.teacher else make_model
        return make(self.config, len(splits.processor.vocabulary), len(splits.labels.names))

    def _learning(
        self, splits: DocumentSplits, kept: TextProcessor | None, weights: Tree
    ) -> Course:
        """From nothing, or from a language model's `weights` and tokens."""
        settings = classifier_settings(self.config)
        task = ClassifierTask(settings, self._model(splits), splits.labels, splits.documents)
        stages = self._language_stage(splits)
        is_learnt = bool(stages) or self.config.train.init_from is not None
        stages += self._classifier_stages(task, is_learnt)
        if kept is None or not weights:
            return task, stages, None
        rows = matching_rows(kept.vocabulary, splits.processor.vocabulary)
        splits.notes.append(
            f"The pretrained model knows {(rows >= 0).sum():,} of the tokens; "
            "the others start at its mean row."
        )
        moved = with_new_vocabulary(weights, rows)
        return task, stages, functools.partial(self._started, stages[0].task, moved)

    def _distilling(self, splits: DocumentSplits, teacher: Teacher) -> Course:
        config = self.config
        how = StudentSettings.of(config)
        task = StudentTask(classifier_settings(config), self._model(splits), splits, teacher, how)
        stage = dataclasses.replace(
            self.stage(task, fixed=["embedding"]),
            epochs=config.student.epochs,
            best_by=self._ranking("student.best_by"),
        )
        revision = teacher.about["revision"] or "unknown"
        splits.notes.append(f"Teacher: {config.train.teacher}, revision {revision}.")
        return task, [stage], task.first_params

    def _updating(self, update: Update, resumed: Path | None) -> Course:
        """The less there is at hand of what the network has learnt, the less it may move."""
        config = self.config
        old = update.old
        splits = update.splits
        settings = classifier_settings(config)
        task = UpdateTask(settings, self._model(splits), splits.labels, splits.documents)
        update.adapt(task, resumed)
        splits.notes.extend(update.notes())
        layers = config.model.layers
        rate = max(update.share, _LEAST_RATE)
        if config.train.teacher and not (task.rehearsal and task.rehearsal.corrected.size):
            rate *= _STUDENT_RATE
        stage = self.stage(
            task,
            trainable=top_groups(layers + 2, layers),
            rate_factor=lambda path: (
                rate * config.train.rate_ratio ** -depth_from_top(path, layers)
            ),
            fixed=["embedding"] if config.train.teacher else [],
        )
        if not task.is_validated:
            stage = dataclasses.replace(stage, best_by=("loss", 1))
        return task, [stage], functools.partial(update.first_params, old) if old else None

    def _pretrained(self, source: Path) -> Tree:
        weights, _ = Checkpoints(source).best()
        if "layer_0" not in weights or "embedding" not in weights:
            raise UsageError(
                f"{source} is not a built-in language model; set train.init_from to one that is"
            )
        if self.config.model.bidirectional or "reverse_layer_0" in weights:
            raise UsageError(
                "a bidirectional encoder cannot start from a language model, nor another from it; "
                "leave out model.bidirectional or train.init_from"
            )
        # An adaptive softmax's biases compare words only within a cluster.
        if "cluster_weight" in weights:
            return {
                name: value
                for name, value in weights.items()
                if not name.endswith(("_bias", "cluster_weight"))
            }
        return weights

    def _started(self, task: Task, learnt: Tree) -> Tree:
        return overlaid(fresh_params(task, self.config.seed), learnt)

    def _language_stage(self, splits: DocumentSplits) -> list[Stage]:
        config = self.config
        lm = self.config.lm
        if not lm.epochs:
            return []
        if config.model.bidirectional:
            splits.notes.append(
                "A bidirectional encoder cannot be a language model, so that stage is left out."
            )
            return []
        if config.train.init_from is None:
            splits.notes.append(
                "No pretrained language model was given (train.init_from), so one is trained here."
            )
        optim = frozen(config.optim, {key: lm[key] for key in ("learning_rate", "weight_decay")})
        bptt = min(lm.bptt, splits.text.size)
        rows = min(lm.batch_size, splits.text.size // bptt)
        config = self._learn(vocabulary_size=len(splits.processor.vocabulary))
        settings = lm_task.LanguageSettings.of(
            config,
            bptt=bptt,
            batch_size=rows,
            valid_batch_size=rows,
            sampled_words=config.lm.sampled_words or 0,
        )
        keys = with_dropouts(config.model, lm.drop_mult) | {"lock_masks": True}
        model = make_language_model(keys, len(splits.processor.vocabulary))
        task = lm_task.StreamTask(
            settings, model, {"train": splits.text, "valid": splits.documents["valid"].corpus}
        )
        task.memory_keys = ("lm.batch_size", "lm.bptt")
        max_steps = min(filter(None, (lm.max_steps, config.train.max_steps)), default=None)
        return [Stage("language_model", task, optim, lm.epochs, max_steps)]

    def _classifier_stages(self, task: ClassifierTask, learnt: bool) -> list[Stage]:
        """An encoder that has `learnt` nothing has nothing to protect: it is never frozen, and has
        the full rate.
        """
        train = self.config.train
        layers = self.config.model.layers
        ratio = train.rate_ratio if learnt else 1.0
        whole = self.stage(
            task,
            trainable=top_groups(layers + 2, layers),
            rate_factor=lambda path: ratio ** -depth_from_top(path, layers),
        )
        stages = [
            dataclasses.replace(
                whole,
                name=f"top_{count}",
                epochs=train.unfreeze_epochs,
                trainable=top_groups(count, layers),
            )
            for count in range(1, layers + 2 if learnt and train.unfreeze_epochs else 0)
        ]
        first, *others = *stages, whole
        return [dataclasses.replace(first, start=lambda best: self._started(task, best)), *others]


def _check_student(config: ConfigDict) -> None:
    keys = "train.init_vectors", "data.vocabulary", "data.backwards", *_AFTER_THE_LAYERS
    clash = next((key for key in keys if config[key]), None)
    if clash:
        raise _clash(clash)
    if config.student.size % 2 or config.model.hidden_size % 2:
        raise UsageError(
            "a student has half its units each way; make student.size and model.hidden_size even"
        )


def _clash(key: str) -> UsageError:
    return UsageError(
        f"train.teacher decides the tokens and their vectors, and reads both ways; leave out {key}"
    )


def _classifier_in(source: Path, own_code: dict[str, Any]) -> Classifier | None:
    stored = RunFolder(source).read_config()
    if stored["task"] != "classifier" or "head_0" not in Checkpoints(source).best()[0]:
        return None
    folder = RunFolder(source)
    return Classifier(StoredRun(folder, *read_run(folder, own_code=own_code)))


def _coverage(task: ClassifierTask) -> list[str]:
    """A line for the log, unless the validation texts have every class."""
    if isinstance(task, UpdateTask) and not task.is_validated:
        return []
    names = task.labels.names
    truth = task.targets("valid")[0]
    covered = [names[index] for index in np.flatnonzero(truth.any(axis=0))]
    lacking = [name for name in names if name not in covered]
    if not lacking:
        return []
    which = (
        f"only {listed(covered)}" if len(covered) <= len(lacking) else f"all but {listed(lacking)}"
    )
    return [f"Of {len(names):,} classes, the validation figures cover {which}."]


def _history(task: ClassifierTask, update: Update | None) -> History:
    trained = task.documents["train"].rows
    held = task.documents["valid"].rows if _learns_from_valid(task) else []
    earlier = update.start.earlier if update else Earlier(task.labels, NO_KEYS, NO_KEYS)
    return History(
        np.union1d(keys_of(trained), earlier.trained),
        np.union1d(keys_of(held), earlier.validated),
        task.ngram_scores.get("valid", np.zeros(0)),
        earlier.followed_by(answers_in(trained + held)),
    )


def _learns_from_valid(task: ClassifierTask) -> bool:
    return validates_on_training_file(task.documents) and not lacks_validation(task.documents)


def _add_ngrams(task: ClassifierTask, resumed: Path | None, update: Update | None) -> Ngrams:
    """Give the task each split's scores, and return the n-gram model to keep.

    A share that was held out of the training file decides the calibration, and is then learnt from
    as well.
    """
    history = resumed and History.load(resumed)
    if resumed and history and not isinstance(task, StudentTask):
        task.ngram_scores["valid"] = history.valid_scores
        ngrams = Ngrams.load(resumed)
    else:
        recipe = Recipe(**migrate.ngram_recipe(resumed)) if resumed else Recipe()
        fit = functools.partial(task.fit_ngrams, recipe=recipe)
        if update:
            fit = functools.partial(update.fit_ngrams, task)
        ngrams = fit("train")
        task.use_ngrams(ngrams, "valid")
        if _learns_from_valid(task):
            ngrams = fit("train", "valid")
    if "test" in task.documents:
        task.use_ngrams(ngrams, "test")
    return ngrams
