"""From a config to a classifier's stages: a language model, gradual unfreezing, and then the whole network."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.loading import FrozenConfig, copy_config
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError
from jaxlm.files import write_json
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import start_folder
from jaxlm.tasks.classifier import transfer
from jaxlm.tasks.classifier.distilling import StudentSettings, StudentTask
from jaxlm.tasks.classifier.ngrams import Ngrams
from jaxlm.tasks.classifier.task import (
    DROPOUTS,
    ClassifierTask,
    classifier_settings,
    make_model,
    make_student,
    with_dropouts,
)
from jaxlm.tasks.classifier.teacher import Teacher
from jaxlm.tasks.classifier.trained import TrainedClassifier
from jaxlm.tasks.classifier.verbs import LABELS_FILE, load_labels
from jaxlm.tasks.common.system import System
from jaxlm.tasks.lm import task as lm_task
from jaxlm.tasks.lm.system import LanguageModelSystem
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.document_splits import DocumentSplits, is_held_out, load_documents
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Metrics, Plan, Stage, Task, Tree

_AFTER_THE_LAYERS = "model.projection", "model.context"


class ClassifierSystem(System):
    figures: Mapping[str, int] = {"loss": 1, "accuracy": -1, "macro_f1": -1, "micro_f1": -1}
    inherited = tuple(
        key for key in LanguageModelSystem.inherited if key not in ("model.adaptive_cutoffs", "data.normalize")
    )
    illustrated = True

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        model = config.model
        lm_task.check_encoder(model)
        if model.bidirectional and (model.embedding_size % 2 or (model.layers > 1 and model.hidden_size % 2)):
            raise UsageError("a bidirectional layer has half its units each way; make the model.* sizes even")
        mixing = next((key for key in _AFTER_THE_LAYERS if config[key]), None)
        if model.bidirectional and mixing and config.train.init_from is None:
            raise UsageError(f"{mixing} would mix the two directions before they are pooled; set it to false")
        if config.train.teacher:
            _check_student(config)
            self._ranking("student.best_by")
        for section in ("model", "lm", "student"):
            if config[section].drop_mult * max(model[key] for key in DROPOUTS) >= 1:
                raise UsageError(f"{section}.drop_mult takes a dropout to 1 or more; lower it")

    def prepare(self, earlier: Path | None) -> Plan:
        config, data, start = self.config, DataSettings.of(self.config), self.config.train.init_from
        teacher = Teacher(config.train.teacher, earlier) if config.train.teacher else None
        source = earlier if earlier and start is not None and earlier == start_folder(start) else None
        pretrained, old = source and self._pretrained(source), Codec.kept(earlier, data)
        if teacher and not old:
            pieces = teacher.tokenizer.inventory()
            old = Codec(teacher.tokenizer, Vocabulary.build(pieces, [1] * len(pieces)))
        splits = load_documents(data, old, source is None, load_labels(earlier) if earlier and not source else None)
        codec, labels, documents, notes = splits.codec, splits.labels, splits.documents, splits.notes
        for some in documents.values():
            some.warn_of_unseen(labels)
        sizes, settings, first = (len(codec.vocabulary), len(labels.names)), classifier_settings(config), None
        task: ClassifierTask
        if teacher:
            task = student = StudentTask(
                settings, make_student(config, *sizes), splits, teacher, StudentSettings.of(config)
            )
            stage = self.stage(task, fixed=["embedding"])
            stages = [
                dataclasses.replace(stage, epochs=config.student.epochs, best_by=self._ranking("student.best_by"))
            ]
            first = student.first_params
            notes.append(f"Teacher: {config.train.teacher}, revision {teacher.about['revision'] or 'unknown'}.")
        else:
            task = ClassifierTask(settings, make_model(config, *sizes), labels, documents)
            stages = self._language_stage(splits)
            stages += self._classifier_stages(task, learnt=bool(stages) or start is not None)
        notes.append(f"Vocabulary: {sizes[0]:,} tokens. Stages: {', '.join(stage.name for stage in stages)}.")
        if old is not None and pretrained:
            rows = transfer.matching_rows(old.vocabulary, codec.vocabulary)
            notes.append(f"The pretrained model knows {(rows >= 0).sum():,} of them; the others start at its mean row.")
            first = functools.partial(self._started, stages[0].task, transfer.with_new_vocabulary(pretrained, rows))
        ngrams = _add_ngrams(task) if config.model.ngrams else None
        notes += [student.note] if teacher else []

        def save(folder: Path) -> None:
            write_json(folder / LABELS_FILE, dataclasses.asdict(labels))
            for part in (codec, ngrams, teacher):
                if part:
                    part.save(folder)

        fingerprint = splits.text.fingerprint() + documents["train"].fingerprint() + documents["valid"].fingerprint()
        return Plan(stages, fingerprint, save, notes, first, {"embedding": codec.vocabulary.tokens})

    def _pretrained(self, source: Path) -> Tree:
        weights, _ = Checkpoints(source).best()
        if "layer_0" not in weights or "embedding" not in weights:
            raise UsageError(f"{source} is not a built-in language model; set train.init_from to one that is")
        if self.config.model.bidirectional or "reverse_layer_0" in weights:
            raise UsageError(
                "a bidirectional encoder cannot start from a language model, nor another from it; "
                "leave out model.bidirectional or train.init_from"
            )
        if "cluster_weight" in weights:  # An adaptive softmax's biases compare words only within a cluster.
            return {name: value for name, value in weights.items() if not name.endswith(("_bias", "cluster_weight"))}
        return weights

    def _started(self, task: Task, learnt: Tree) -> Tree:
        return transfer.overlaid(fresh_params(task, self.config.seed), learnt)

    def _language_stage(self, splits: DocumentSplits) -> list[Stage]:
        config, lm = self.config, self.config.lm
        if not lm.epochs:
            return []
        if config.model.bidirectional:
            splits.notes.append("A bidirectional encoder cannot be a language model, so that stage is left out.")
            return []
        if config.train.init_from is None:
            splits.notes.append("No pretrained language model was given (train.init_from), so one is trained here.")
        optim = copy_config(config.optim, FrozenConfig, learning_rate=lm.learning_rate, weight_decay=lm.weight_decay)
        rows = min(lm.batch_size, splits.text.size // (bptt := min(lm.bptt, splits.text.size)))
        settings = lm_task.LanguageSettings.of(config, bptt=bptt, batch_size=rows, valid_batch_size=rows)
        keys = with_dropouts(config.model, lm.drop_mult) | {"lock_masks": True}
        model = lm_task.make_model(keys, len(splits.codec.vocabulary))
        task = lm_task.StreamTask(settings, model, {"train": splits.text, "valid": splits.documents["valid"].corpus})
        task.memory_keys = ("lm.batch_size", "lm.bptt")
        max_steps = min(filter(None, (lm.max_steps, config.train.max_steps)), default=None)
        return [Stage("language_model", task, optim, lm.epochs, max_steps)]

    def _classifier_stages(self, task: ClassifierTask, learnt: bool) -> list[Stage]:
        """An encoder that has `learnt` nothing has nothing to protect: it is never frozen, and has the full rate."""
        train, layers = self.config.train, self.config.model.layers
        ratio = train.rate_ratio if learnt else 1.0
        whole = self.stage(
            task,
            trainable=transfer.top_groups(layers + 2, layers),
            rate_factor=lambda path: ratio ** -transfer.depth_from_top(path, layers),
        )
        stages = [
            dataclasses.replace(
                whole, name=f"top_{count}", epochs=train.unfreeze_epochs, trainable=transfer.top_groups(count, layers)
            )
            for count in range(1, layers + 2 if learnt and train.unfreeze_epochs else 0)
        ]
        first, *others = *stages, whole
        return [dataclasses.replace(first, start=lambda best: self._started(task, best)), *others]

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        if "head_0" not in weights:
            raise FileError(folder, "has not got past its language model; run its training command again to go on")
        return TrainedClassifier(self.config, folder, weights, validation)


def _check_student(config: ConfigDict) -> None:
    keys = "train.init_from", "train.init_vectors", "data.vocabulary", "data.backwards", *_AFTER_THE_LAYERS
    if clash := next((key for key in keys if config[key]), None):
        raise UsageError(f"train.teacher decides the tokens and their vectors, and reads both ways; leave out {clash}")
    if config.student.size % 2 or config.model.hidden_size % 2:
        raise UsageError("a student has half its units each way; make student.size and model.hidden_size even")


def _add_ngrams(task: ClassifierTask) -> Ngrams:
    """Give the task each split's scores, and return the n-gram model to keep.

    A share that was held out of the training file decides the calibration, and is then learnt from as well.
    """
    task.use_ngrams(ngrams := task.fit_ngrams("train"), "valid")
    if is_held_out(task.documents):
        ngrams = task.fit_ngrams("train", "valid")
    if "test" in task.documents:
        task.use_ngrams(ngrams, "test")
    return ngrams
