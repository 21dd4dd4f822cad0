"""A classifier that carries on from another, with new rows and perhaps new classes."""

import dataclasses
from typing import Any

import numpy as np

from jaxlm.inference.classifier.history import ENOUGH_CLASSES, Start
from jaxlm.inference.classifier.metrics import Calibration, decide
from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.classifier.ngrams import Ngrams, StandIns
from jaxlm.store.weights import mapped
from jaxlm.tasks.classifier.examples import Examples, Labelled
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.classifier.stand_ins import made_up_lines, unlike
from jaxlm.text.arrays import StoredArrays
from jaxlm.text.datasets.documents import (
    Documents,
    DocumentSplits,
    answers_in,
    keys_of,
)
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.training.task import Tree

_ENOUGH_TO_CALIBRATE = 300  # Validation texts.
_COMPARED_TEXTS = 64  # Of a new class.
# A class's rows count as at most this many times the rows of a usual old class.
_KEPT_CLASS = 0.6
_ADDED_CLASS = 2.0
_FEW_ROWS = 40  # Each row of a new class with fewer counts for more, up to the weight below.
_CORRECTED_WEIGHT = 4.0


@dataclasses.dataclass(frozen=True)
class Rehearsal(StoredArrays):
    """What a network's update trains on besides its rows. With it, resuming needs no start."""

    FILE = "rehearsal.safetensors"
    ids: np.ndarray  # Of the made-up texts, one after another.
    lengths: np.ndarray
    targets: np.ndarray  # Probabilities: for the training rows, and then for those texts.
    corrected: np.ndarray  # The training rows whose labels replace learnt ones.


def start_of(old: Classifier) -> Start:
    calibration, thresholds = old._decision
    by_class = {} if thresholds is None else dict(zip(old.labels, thresholds.tolist(), strict=True))
    return Start(old._own_rows.earlier(), calibration._asdict(), by_class)


class Update:
    """`old` is None when the update is resumed."""

    def __init__(
        self, start: Start, splits: DocumentSplits, old: Classifier | None, seed: int
    ) -> None:
        self.start = start
        self.old = old
        earlier = start.earlier
        train = self._relabelled(splits.documents["train"])
        self.splits = splits._replace(documents=splits.documents | {"train": train})
        self.lines = list(spelt_lines(train.corpus))
        keys = keys_of(train.rows)
        self.has_old_rows = earlier.is_within(keys)
        old_rows = len(earlier.trained) or sum(earlier.labels.counts)
        self.all_rows = max(old_rows + int((~np.isin(keys, earlier.trained)).sum()), len(keys))
        # Of all the rows that a usual class has had, the share that is at hand.
        shares = train.truth(splits.labels).sum(axis=0) / splits.labels.counts
        self.share = min(float(np.quantile(shares, 0.5, method="lower")), 1.0)
        self.old_classes = [splits.labels.names.index(name) for name in earlier.labels.names]
        self.corrected = self._corrected_rows(old) if old else np.zeros(0, int)
        self.stand_ins: list[list[str]] = []
        if old and not self.has_old_rows:
            lengths = np.array(list(map(len, self.lines)))
            made_up = made_up_lines(old, lengths, seed)
            corrected = [self.lines[row] for row in self.corrected]
            self.stand_ins = unlike(corrected, made_up)

    def _relabelled(self, given: Documents) -> Documents:
        """Every copy of a learnt text takes its newest labels."""
        newest = self.start.earlier.newest_copies(answers_in(given.rows))
        pairs = zip(given.rows, newest, strict=True)
        rows = [row._replace(labels=given.rows[other].labels) for row, other in pairs]
        return dataclasses.replace(given, rows=rows)

    def _corrected_rows(self, old: Classifier) -> np.ndarray:
        """Where the start has no record of a learnt text's labels, its own answer serves."""
        earlier = self.start.earlier
        train = self.splits.documents["train"]
        answers = answers_in(train.rows)
        is_corrected = earlier.is_relabelled(answers)
        unrecorded = np.setdiff1d(earlier.learnt, earlier.answers[:, 0])
        unsure = np.flatnonzero(np.isin(answers[:, 0], unrecorded))
        if unsure.size:
            chosen = decide(self._old_probabilities(old, unsure), old._decision.thresholds)
            truth = train.truth(self.splits.labels)[unsure]
            given = np.zeros_like(truth)
            given[:, self.old_classes] = chosen
            is_corrected[unsure] = (given != truth).any(axis=1)
        return np.flatnonzero(is_corrected)

    def adapt(self, judge: Judge) -> None:
        """A few rows say little about how sure to be."""
        truth = judge.examples.targets("valid")[0]
        is_varied = truth.any(axis=0).mean() >= ENOUGH_CLASSES
        is_enough = self.has_old_rows or (len(truth) >= _ENOUGH_TO_CALIBRATE and is_varied)
        judge.is_validated = not self.start.why_unvalidated(self.splits.documents)
        if not (judge.is_validated and is_enough):
            judge.decision = self.start.decision(self.splits.labels)

    def rehearsal(self, examples: Examples, label_smoothing: float) -> Rehearsal | None:
        """The targets are the old network's answers, which for the rows move towards their labels.

        They move no further than the network is sure of its own classes. A weak network would
        otherwise learn to give every real text the new rows' labels, and outvote the n-grams.
        """
        old = self.old
        if not old or not (self.stand_ins or self.corrected.size):
            return None
        truth = examples.targets("train")[0]
        multiple = examples.labels.multiple
        ids = list(map(old._processor.vocabulary.encode, self.lines + self.stand_ins))
        logits = old._network_logits(ids, None)
        targets = np.zeros((len(ids), truth.shape[1]), np.float32)
        targets[:, self.old_classes] = Calibration().probabilities(logits, 0, multiple)
        sureness = targets.max(axis=1)
        moves = (sureness.mean() * self._row_weights(truth).clip(max=1)).clip(min=self.share)
        if not multiple:  # The loss weighs them, and so has the old network already.
            targets /= examples.class_weights
        # A corrected row starts from no opinion, and becomes as sure as it was of its error.
        targets[self.corrected] = targets.mean(axis=0)
        moves[self.corrected] = np.maximum(moves, sureness[: len(truth)])[self.corrected]
        moves *= (1 - label_smoothing) * examples.documents["train"].weights.clip(max=1)
        targets[: len(truth)] += moves[:, None] * (truth - targets[: len(truth)])
        made_up = ids[len(truth) :]
        lengths = np.array(list(map(len, made_up)), np.int32)
        return Rehearsal(np.concatenate([lengths[:0], *made_up]), lengths, targets, self.corrected)

    def fit_ngrams(self, labelled: Labelled) -> Ngrams:
        """The training rows come first. With the old rows at hand, the n-grams start afresh."""
        lines, truth, row_weights, copies = labelled
        weights = self._row_weights(truth)
        row_weights *= weights.clip(min=1) if self.has_old_rows else weights
        row_weights[self.corrected] = _CORRECTED_WEIGHT
        old = self.old
        kept = old and old._repeated_ngrams()
        if not (old and old._ngrams and kept) or self.has_old_rows:
            return Ngrams.fit(lines, truth, row_weights, copies)
        stand_ins = StandIns(self.stand_ins, old._ngrams.scores(self.stand_ins), 1 - self.share)
        texts = self.all_rows + len(self.splits.documents["valid"].rows)
        return kept.updated(lines, truth, row_weights, stand_ins, self.old_classes, texts)

    def _row_weights(self, truth: np.ndarray) -> np.ndarray:
        """However many rows a class gets, they must not outweigh what the others have learnt."""
        usual = np.median(self.start.earlier.labels.counts)
        allowed = np.full(truth.shape[1], _ADDED_CLASS * usual)
        allowed[self.old_classes] = _KEPT_CLASS * usual
        rows = np.maximum(truth.sum(axis=0), 1)
        most = np.clip(_FEW_ROWS / rows, 1, _CORRECTED_WEIGHT)
        most[self.old_classes] = 1
        by_class = np.clip(allowed / rows, self.share, most)
        return np.where(truth.any(axis=1), (truth * by_class).max(axis=1), 1)

    def notes(self) -> list[str]:
        kept = self.start.earlier.labels.names
        added = [name for name in self.splits.labels.names if name not in kept]
        notes = [f"Classes kept: {listed(kept)}. Added: {listed(added)}."]
        if self.corrected.size:
            texts = set(keys_of(self.splits.documents["train"].rows)[self.corrected])
            notes.append(f"Learnt texts whose label is corrected: {len(texts):,}.")
        if reason := self.start.why_unvalidated(self.splits.documents):
            notes.append(
                f"There is no validation accuracy, since {reason}. The loss may be of learnt rows. "
                "Set data.valid, or measure the update with jaxlm eval."
            )
        return notes

    def first_params(self, old: Classifier) -> Tree:
        """A new word starts as the unknown one, and a new class as those that it was taken for."""
        params: Any = mapped(np.array, old._origin.weights)
        vocabulary = self.splits.processor.vocabulary
        table = params["embedding"]
        added = [vocabulary.unknown] * (len(vocabulary) - len(table))
        params["embedding"] = np.concatenate([table, table[added]])
        mix = self._old_classes_of_each(old)
        heads = sorted(name for name in params if name.startswith("head_"))
        for name in heads if old.config.train.teacher else heads[-1:]:
            params[name] |= {part: mix @ params[name][part] for part in ("weight", "bias")}
        return params

    def _old_classes_of_each(self, old: Classifier) -> np.ndarray:
        """(classes, old classes), whose rows add up to 1."""
        labels = self.splits.labels
        mix = np.zeros((len(labels.names), len(old.labels)), np.float32)
        mix[self.old_classes, range(len(old.labels))] = 1
        truth = self.splits.documents["train"].truth(labels)
        for index in np.flatnonzero(~mix.any(axis=1)):
            rows = np.flatnonzero(truth[:, index])[:_COMPARED_TEXTS]
            taken_for = self._old_probabilities(old, rows).sum(axis=0) + 1e-9
            mix[index] = taken_for / taken_for.sum()
        return mix

    def _old_probabilities(self, old: Classifier, rows: np.ndarray) -> np.ndarray:
        return old._of_tokens([self.lines[row] for row in rows])


def listed(names: list[str]) -> str:
    return f"{len(names):,} ({', '.join(map(repr, names))})" if names else "none"
