"""A classifier's labelled texts as arrays, and how much each one counts."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxlm.errors import UsageError, suggestion
from jaxlm.inference.classifier.ngrams import RECIPE, Ngrams
from jaxlm.text.datasets.documents import Documents, keys_of
from jaxlm.text.datasets.holding_out import draws
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.datasets.pairs import spelt_lines


def class_weights(setting: str, labels: Labels, rows: int) -> np.ndarray:
    counts = np.array(labels.counts)
    if setting == "balanced":
        if labels.multiple:
            return np.maximum(rows - counts, 1) / counts
        return rows / len(counts) / counts
    weights = np.ones(len(counts))
    if setting == "auto":
        return np.sqrt(class_weights("balanced", labels, rows)) if labels.multiple else weights
    for name, _, weight in (item.rpartition("=") for item in setting.split(",") if item.strip()):
        try:
            if not name or not 0 < float(weight) < math.inf:
                raise ValueError
        except ValueError:
            raise UsageError(
                f"train.class_weights is {setting}, "
                "but must be auto, balanced, or like spam=5,ham=1"
            ) from None
        index = labels.find(name.strip())
        if index is None:
            raise UsageError(
                f"train.class_weights names {name}, which is no class; "
                f"{suggestion(name, labels.names)}"
            )
        weights[index] = float(weight)
    return weights


class Labelled(NamedTuple):
    """The arguments of `Ngrams.fit`."""

    lines: list[list[str]]
    truth: np.ndarray
    row_weights: np.ndarray
    copies: np.ndarray

    def only(self, marks: np.ndarray) -> "Labelled":
        lines = [self.lines[row] for row in np.flatnonzero(marks)]
        return Labelled(lines, self.truth[marks], self.row_weights[marks], self.copies[marks])


class Examples:
    recipe = RECIPE  # Of the n-grams.

    def __init__(
        self, labels: Labels, documents: Mapping[str, Documents], weighting: str, all_rows: int
    ) -> None:
        """`weighting` is `train.class_weights`, and `all_rows` are those that `labels` counts."""
        self.labels = labels
        self.documents = documents
        self.class_weights = class_weights(weighting, labels, all_rows).astype(np.float32)

    def lines(self, split: str) -> list[list[str]]:
        return list(spelt_lines(self.documents[split].corpus))

    def targets(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """A split's true classes, of those that training saw, and how much each text counts."""
        documents = self.documents[split]
        truth = documents.truth(self.labels)[:, : len(self.class_weights)]
        if self.labels.multiple:
            return truth, documents.weights
        usual = self.class_weights @ self.labels.counts / sum(self.labels.counts)
        by_class = self.class_weights[truth.argmax(axis=1)].astype(float) * truth.any(axis=1)
        return truth, documents.weights * by_class / usual

    def labelled(self, *splits: str) -> Labelled:
        """The rows of these splits, one after another."""
        lines = [line for split in splits for line in self.lines(split)]
        truth, row_weights = map(np.concatenate, zip(*map(self.targets, splits), strict=True))
        weights = np.concatenate([self.documents[split].weights for split in splits])
        return Labelled(lines, truth, row_weights, weights.clip(min=1))

    def fit_ngrams(self, *splits: str) -> Ngrams:
        return Ngrams.fit(*self.labelled(*splits), self.recipe)

    def folds(self, split: str, count: int) -> np.ndarray:
        """Each text's fold, from 0. Each class is dealt out evenly, and copies stay together."""
        rows = self.documents[split].rows
        keys, firsts, places = np.unique(keys_of(rows), return_index=True, return_inverse=True)
        classes = [min(rows[first].labels or (), default="") for first in firsts]
        order = np.lexsort([draws(keys, 0), np.array(classes)])
        return (order.argsort() % count)[places]
