"""From a config to a classifier's plan: its texts, its n-grams, and any network's stages.

JAX is imported only for a network.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.stored_run import StoredRun, read_run
from jaxlm.config.resolving import may_skip_network
from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import own_code
from jaxlm.errors import FileError, UsageError
from jaxlm.files import write_json
from jaxlm.inference.classifier.history import History, Start
from jaxlm.inference.classifier.model import LABELS_FILE, Classifier, load_labels
from jaxlm.inference.classifier.ngrams import Recipe
from jaxlm.inference.classifier.svm import QUICK
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.classifier.distill.teacher import Teacher
from jaxlm.tasks.classifier.examples import Examples
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.classifier.linear import fit_ngrams, without_network
from jaxlm.tasks.classifier.updating import Update, listed, start_of
from jaxlm.tasks.common.system import ENCODER_KEYS, System
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.documents import (
    DocumentSplits,
    answers_in,
    keys_of,
    lacks_validation,
    learns_from_validation,
    load_documents,
)
from jaxlm.text.datasets.earlier import NO_KEYS, Earlier
from jaxlm.text.datasets.splits import mostly_unknown
from jaxlm.training.task import Plan

# An update's weights fit no other values of these.
_KEPT_BY_AN_UPDATE = (
    *("model.head_units", "model.batch_norm", "model.bidirectional", "model.ngrams"),
    *("train.teacher", "student.size"),
)
_ENOUGH_TO_OBJECT = 500  # Validation tokens. An update's few rows may all be about something new.


class Reading(NamedTuple):
    """A run's texts, and what it starts from."""

    splits: DocumentSplits
    update: Update | None
    teacher: Teacher | None
    language_model: Path | None  # The run whose encoder it takes.


class ClassifierSystem(System):
    figures: Mapping[str, int] = {"loss": 1, "accuracy": -1, "macro_f1": -1, "micro_f1": -1}
    inherited = (*ENCODER_KEYS, "data.mark_fields")
    _early_reading: Reading | None = None

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        if config.train.teacher:
            self._ranking("student.best_by")
        needs_network = config.train.teacher or config.train.init_vectors
        if needs_network and not config.train.epochs:
            raise UsageError(
                "train.epochs=0 leaves out the network, which a teacher or word vectors are for; "
                "set only one of them"
            )
        if config.train.epochs and not may_skip_network(config):
            from jaxlm.tasks.classifier.stages import check_network

            check_network(config)

    def _settle_epochs(self) -> None:
        if may_skip_network(self._given):
            self._early_reading = self._read(None)
            self._learn(needs_network=False)

    def _read(self, previous_run: Path | None) -> Reading:
        config = self.config
        data = DataSettings.of(config, round_sizes=config.train.round_sizes)
        is_starting = self._starts_from(previous_run)
        source = previous_run if is_starting else None
        resumed = None if is_starting else previous_run
        old = _classifier_in(source, config) if source else None
        start = start_of(old) if old else resumed and Start.load(resumed)
        teacher = None
        if config.train.teacher and not start:
            if config.train.init_from is not None:
                raise UsageError(
                    "train.teacher decides the tokens and their vectors; leave out train.init_from"
                )
            teacher = Teacher(config.train.teacher, resumed)
        kept = TextProcessor.kept(previous_run, data)
        if teacher and not kept:
            pieces = teacher.tokenizer.inventory()
            kept = TextProcessor(teacher.tokenizer, Vocabulary.build(pieces, [1] * len(pieces)))
        stored = load_labels(resumed) if resumed else None
        earlier = start.earlier if start else None
        splits = load_documents(
            data, kept, source is None, stored, earlier, config.train.epochs > 0
        )
        for some in splits.documents.values():
            some.warn_of_unseen(splits.labels)
        self._record_choice(splits.processor.tokenizer)
        if not start:
            sizes = {"classes": len(splits.labels.names), "texts": splits.text.lines}
            self._learn(has_one_label=not splits.labels.multiple, **sizes)
            return Reading(splits, None, teacher, source)
        kept_keys = (*self.inherited, *(_KEPT_BY_AN_UPDATE if old else ()))
        self._learn(is_update=True, inherited=kept_keys)
        update = Update(start, splits, old, config.seed)
        return Reading(splits, update, None, None)

    def prepare(self, previous_run: Path | None) -> Plan:
        resumed = None if self._starts_from(previous_run) else previous_run
        splits, update, teacher, language_model = self._early_reading or self._read(previous_run)
        config = self.config
        parts = splits.text, splits.documents["train"], splits.documents["valid"]
        fingerprint = "".join(part.fingerprint() for part in parts)
        if update:  # It may have corrected some rows' labels.
            splits = update.splits
        documents = splits.documents
        processor = splits.processor
        all_rows = update.all_rows if update else len(documents["train"].rows)
        judge = Judge(Examples(splits.labels, documents, config.train.class_weights, all_rows))
        if update:
            update.adapt(judge)
            splits.notes.extend(update.notes())
        elif lacks_validation(documents):
            judge.do_without_validation()
            splits.notes.append("The rows are too few to hold any out, so nothing is measured.")
        if not config.train.epochs:  # Beside a network, their time would not matter.
            judge.examples.recipe = Recipe(effort=QUICK)
        splits.notes.extend(_coverage(judge))
        ngrams = fit_ngrams(judge, update, resumed) if config.model.ngrams else None

        objection = mostly_unknown(processor, splits.text, documents["valid"].corpus)
        if documents["valid"].corpus.size < _ENOUGH_TO_OBJECT and (
            update or not config.train.epochs
        ):
            objection = None
        plan = Plan([], fingerprint, notes=splits.notes, objection=objection)
        if ngrams and not config.train.epochs:
            plan = without_network(plan, judge, ngrams, update is not None)
        else:
            from jaxlm.tasks.classifier.stages import Stages

            stages = Stages(self, splits, judge)
            if update:
                plan = stages.updating(plan, update, resumed)
            elif teacher:
                plan = stages.distilling(plan, teacher)
            else:
                plan = stages.learning(plan, language_model)

        def save(folder: Path) -> None:
            write_json(folder / LABELS_FILE, dataclasses.asdict(splits.labels))
            plan.save(folder)
            history = _history(judge, update)
            for part in (processor, ngrams, teacher, history, update and update.start):
                if part:
                    part.save(folder)

        return dataclasses.replace(plan, save=save)


def _classifier_in(source: Path, config: ConfigDict) -> Classifier | None:
    """The one to update. It is None if only the start's encoder is to be taken."""
    folder = RunFolder(source)
    old = None
    if folder.read_config()["task"] == "classifier" and config.train.keep_classes:
        origin = StoredRun(folder, *read_run(folder, own_code=own_code(config)))
        if "head_0" in origin.weights or not origin.weights:
            old = Classifier(origin)
    if folder.read_config()["train"]["epochs"] == 0:
        if not old or config.train.epochs:
            problem = "has n-grams alone, and no network to train on; for one, train afresh"
            raise FileError(source, problem)
    elif not config.train.epochs:
        raise FileError(
            source, "has a network, which train.epochs=0 would lose; leave that key out"
        )
    return old


def _coverage(judge: Judge) -> list[str]:
    """A line for the log, unless the validation texts have every class."""
    names = judge.examples.labels.names
    truth = judge.examples.targets("valid")[0]
    is_covered = truth.any(axis=0)
    if is_covered.all() or not judge.is_validated:
        return []
    covered = [names[index] for index in np.flatnonzero(is_covered)]
    lacking = [names[index] for index in np.flatnonzero(~is_covered)]
    which = (
        f"only {listed(covered)}" if len(covered) <= len(lacking) else f"all but {listed(lacking)}"
    )
    return [f"Of {len(names):,} classes, the validation figures cover {which}."]


def _history(judge: Judge, update: Update | None) -> History:
    documents = judge.examples.documents
    trained = documents["train"].rows
    held = documents["valid"].rows if learns_from_validation(documents) else []
    earlier = update.start.earlier if update else Earlier(judge.examples.labels, NO_KEYS, NO_KEYS)
    return History(
        np.union1d(keys_of(trained), earlier.trained),
        np.union1d(keys_of(held), earlier.validated),
        judge.ngram_scores.get("valid", np.zeros(0)),
        earlier.followed_by(answers_in(trained + held)),
    )
