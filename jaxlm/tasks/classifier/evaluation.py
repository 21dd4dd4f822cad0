"""`eval`, for a classifier's run folder or export. Nothing here imports JAX."""

import abc
import contextlib
import os
from typing import Any

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError, check_positive, log
from jaxlm.tasks.classifier import comparing, metrics, routing
from jaxlm.tasks.classifier.history import ENOUGH_CLASSES, NO_KEYS, Start
from jaxlm.tasks.classifier.methods import ClassifierMethods
from jaxlm.tasks.common.portable import open_other
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.datasets.documents import Documents, labelled_documents
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.sources import Source


def _unlearnt(documents: Documents, learnt: np.ndarray) -> Documents:
    others = documents.without(learnt)
    name = documents.corpus.part.name
    if not others.rows:
        raise FileError(name, "was trained on, so it can show nothing; give other texts")
    if left_out := len(documents.rows) - len(others.rows):
        log.warning(f"Left out of these figures, as learnt before: {left_out:,} rows of {name}.")
    return others


class Evaluating(ClassifierMethods):
    _start: Start | None = None  # Of a run that is an update.

    @abc.abstractmethod
    def _own_texts(self, data: DataSettings) -> tuple[Documents, Source | None]:
        """The test split and its source; or else the validation split, and None."""

    @abc.abstractmethod
    def _figures(
        self, documents: Documents, is_own: bool, batch_size: int | None
    ) -> dict[str, Any]:
        """`is_own` says that these are the validation texts."""

    def _valid_scores(self) -> np.ndarray | None:
        """The n-grams' scores of the validation texts, from before they learnt them."""
        return None

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        label_column: str | None = None,
        precision: float | None = None,
        against: Any = None,
    ) -> dict[str, Any]:
        """Measure the classifier on labelled texts.

        Args:
            *texts: Files' names, records or a data frame. By default, the run's test split.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            label_column: A table's column of labels, likewise.
            precision: Find the lowest `threshold` at which labels are right this often.
            against: An older classifier, or its folder, with which to compare.

        Returns:
            What `jaxlm eval` prints: accuracy, F1, a table by class, and the majority class's.

        Raises:
            UsageError: A file cannot be read or has no labels, or the run's own data has changed.
        """
        check_positive("the batch size", batch_size)
        routing.check_precision(precision)
        old = open_other(against) if isinstance(against, str | os.PathLike) else against
        if old is not None and not isinstance(old, Evaluating):
            raise UsageError("--against is not a classifier; give an older run or export of one")
        columns = [label_column] if label_column else self._labels.label_columns or [ANY_LABEL]
        data = self._reading(format or self.config.data.format, text_column, columns)
        source: Source | None
        if texts:
            source = Source.joined(texts, data)
            documents = labelled_documents(source, self._processor, self._labels)
        else:
            documents, source = self._own_texts(data)
        if old is not None and source is None:
            raise UsageError("--against needs texts that neither model has learnt; name a file")
        learnt = self._learnt_by_either(old, precision) if source is not None else NO_KEYS
        documents = _unlearnt(documents, learnt)
        UnknownWatch.check(self._processor, documents.corpus)
        documents.warn_of_unseen(self._labels)
        found = self._figures(documents, source is None, batch_size)
        if precision is not None:
            if source is None and self._start and found.get("class_coverage", 1) < ENOUGH_CLASSES:
                raise UsageError(
                    "the update's validation texts lack some classes, so they can guarantee no "
                    "precision; name a file of labelled texts"
                )
            found |= routing.find_threshold(
                *self._judged(documents, not source, batch_size), precision
            )
        if old is not None and source is not None:
            theirs = labelled_documents(source, old._processor, self._labels).without(learnt)
            truth = [frozenset(map(self._spelt, row.labels or ())) for row in documents.rows]
            new = self._answers(documents, batch_size)
            before = [
                frozenset(map(self._spelt, some)) for some in old._answers(theirs, batch_size)
            ]
            found |= comparing.compare(truth, new, before)
        return found

    def _learnt_by_either(self, old: "Evaluating | None", precision: float | None) -> np.ndarray:
        """The texts that would flatter a threshold or a comparison."""
        learnt = NO_KEYS if precision is None else self._learnt("--precision")
        for model in () if old is None else (self, old):
            with contextlib.suppress(UsageError):  # An update knows what its start had learnt.
                learnt = np.r_[learnt, model._learnt("--against")]
        return learnt

    def _spelt(self, label: str) -> str:
        """As this classifier spells it, if it is one of its classes."""
        index = self._labels.find(label)
        return label if index is None else self.labels[index]

    def _answers(self, documents: Documents, batch_size: int | None) -> comparing.Answers:
        chosen = self._judged(documents, False, batch_size)[1]
        return [frozenset(self.labels[i] for i in np.flatnonzero(row).tolist()) for row in chosen]

    def _judged(
        self, documents: Documents, is_own: bool, batch_size: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probabilities, the chosen classes and the true ones, with the same columns."""
        spelt = list(spelt_lines(documents.corpus))
        ids = list(documents.corpus.each_line())
        known = self._probabilities(
            spelt, ids, batch_size, self._valid_scores() if is_own else None
        )
        truth = documents.truth(self._labels)
        unseen = [(0, 0), (0, truth.shape[1] - len(self.labels))]
        chosen = metrics.decide(known, self._decision.thresholds)
        return np.pad(known, unseen), np.pad(chosen, unseen), truth
