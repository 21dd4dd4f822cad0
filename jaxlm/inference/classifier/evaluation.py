"""A classifier's `eval`: its figures, any threshold, and any comparison with an older one."""

import contextlib
import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError, log
from jaxlm.inference.classifier import comparing, metrics, routing
from jaxlm.inference.classifier.history import ENOUGH_CLASSES, without_shift
from jaxlm.inference.unknown_words import UnknownWatch
from jaxlm.store.progress import Metrics
from jaxlm.text.datasets.documents import Documents, labelled_documents
from jaxlm.text.datasets.earlier import NO_KEYS
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.records.sources import Source


def evaluate(
    model: Any,
    texts: Sequence[Any],
    data: DataSettings,
    batch_size: int | None,
    precision: float | None,
    old: Any,
) -> Metrics:
    """`model` is a `Classifier`, and `old` is another or None."""
    labels = model._labels
    source: Source | None  # It is None for the validation texts.
    if texts:
        source = Source.joined(texts, data)
        documents = labelled_documents(source, model._processor, labels)
    else:
        documents, source = model._own_rows.to_evaluate(data)
    if old is not None and source is None:
        raise UsageError("--against needs texts that neither model has learnt; name a file")
    learnt = NO_KEYS if source is None else _learnt_by_either(model, old, precision)
    documents = _unlearnt(documents, learnt)
    UnknownWatch.check(model._processor, documents.corpus)
    documents.warn_of_unseen(labels)
    scores = model._own_rows.valid_scores() if source is None and model._ngrams else None
    judged = _judged(model if source else _as_validated(model), documents, batch_size, scores)
    names = documents.classes(labels)[0]
    found = {"loss": judged.loss} | metrics.figures(names, judged, model._decision)
    if precision is not None:
        is_update = model._own_rows.start is not None
        if source is None and is_update and found.get("class_coverage", 1) < ENOUGH_CLASSES:
            raise UsageError(
                "the update's validation texts lack some classes, so they can guarantee no "
                "precision; name a file of labelled texts"
            )
        found |= routing.find_threshold(
            judged.probabilities, judged.chosen, judged.truth, precision
        )
    if old is not None and source is not None:
        theirs = labelled_documents(source, old._processor, labels).without(learnt)
        truth = [_spelt(labels, row.labels or ()) for row in documents.rows]
        new = _answers(labels, model.labels, judged)
        before = _answers(labels, old.labels, _judged(old, theirs, batch_size))
        found |= comparing.compare(truth, new, before)
    return found


def _as_validated(model: Any) -> Any:
    """With the network as it was before it learnt from the held-out texts, if it did."""
    shift = model._own_rows.head_shift
    if not shift:
        return model
    before = copy.copy(model)  # As a pickle would be, it is a model of its own.
    before._origin.assign(without_shift(model._origin.weights, vars(shift)))
    return before


def _judged(
    model: Any, documents: Documents, batch_size: int | None, scores: Any = None
) -> metrics.Judged:
    """`scores` are those of the n-grams, if they are not to be taken now."""
    logits = model._network_logits(list(documents.corpus.each_line()), batch_size)
    if scores is None:
        scores = model._ngrams.scores(list(spelt_lines(documents.corpus))) if model._ngrams else 0.0
    return model._decision.judged(logits, scores, documents.truth(model._labels))


def _learnt_by_either(model: Any, old: Any, precision: float | None) -> np.ndarray:
    """The texts that would flatter a threshold or a comparison."""
    learnt = NO_KEYS if precision is None else model._own_rows.learnt("--precision")
    for one in () if old is None else (model, old):
        with contextlib.suppress(UsageError):  # An update knows what its start had learnt.
            learnt = np.r_[learnt, one._own_rows.learnt("--against")]
    return learnt


def _unlearnt(documents: Documents, learnt: np.ndarray) -> Documents:
    others = documents.without(learnt)
    name = documents.corpus.part.name
    if not others.rows:
        raise FileError(name, "was trained on, so it can show nothing; give other texts")
    if left_out := len(documents.rows) - len(others.rows):
        log.warning(f"Left out of these figures, as learnt before: {left_out:,} rows of {name}.")
    return others


def _spelt(labels: Labels, names: Sequence[str]) -> frozenset[str]:
    """Each as `labels` spells it, if it is one of those classes."""
    places = zip(names, map(labels.find, names), strict=True)
    return frozenset(name if place is None else labels.names[place] for name, place in places)


def _answers(labels: Labels, names: Sequence[str], judged: metrics.Judged) -> comparing.Answers:
    """`names` are the classes of the model that was judged."""
    return [_spelt(labels, list(itertools.compress(names, row))) for row in judged.chosen]
