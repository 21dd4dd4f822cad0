"""The linear path beside the network: a support vector machine on the TF-IDF of word and character
n-grams.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from scipy import sparse

from jaxlm.errors import FileError
from jaxlm.files import COPY_AGAIN, write_atomically
from jaxlm.inference.classifier.features import (
    Counted,
    Lines,
    Table,
    count_all,
    hashes_of,
    in_groups,
    telling_stresses,
    tf_idf,
)
from jaxlm.inference.classifier.low_rank import MANY_CLASSES, fit_low_rank
from jaxlm.inference.classifier.svm import THOROUGH, Effort, fit_linear

FILE = "ngrams.safetensors"
_SMALL_FILE = "ngrams.npz"
_MOST_WEIGHTS = 2**22  # For each kind of n-gram, over all classes. The rarest n-grams make way.


class Recipe(NamedTuple):
    """How the n-grams are fitted."""

    # An n-gram of one text could give away a name or a code in it.
    fewest_texts: int = 2
    # Of words and of characters. Without the lone n-grams, the few other words count too much.
    scales: tuple[float, float] = (0.8, 1.17)
    # With up to so many classes, telling n-grams are stressed. With 77 that gained nothing.
    few_classes: int = 10
    effort: Effort = THOROUGH


RECIPE = Recipe()


class StandIns(NamedTuple):
    """Texts whose scores an update must keep, and how much each counts."""

    lines: Lines
    scores: np.ndarray
    weight: float


def _merged(lines: Lines, truth: np.ndarray) -> tuple[list[int], np.ndarray]:
    """One row for each distinct text and labels, in a fixed order; and each row's place there."""
    marks = map(bytes, np.packbits(truth, axis=1))
    keys = [" ".join(line).encode() + b"\0" + mark for mark, line in zip(marks, lines, strict=True)]
    rows = dict(zip(keys, itertools.count()))
    places = dict(zip(sorted(rows), itertools.count()))
    return [rows[key] for key in places], np.array([places[key] for key in keys])


def _repeated(counted: Counted, copies: np.ndarray, texts: float, recipe: Recipe) -> Table:
    """The n-grams of several texts, with their inverse document frequencies among so many."""
    keys, found_in = counted.texts_with(copies)
    idf = np.log((1 + texts) / (1 + found_in)) + 1
    is_repeated = found_in >= recipe.fewest_texts
    return Table(keys[is_repeated], idf[is_repeated].astype(np.float32))


def _commonest(table: Table, most: int) -> Table:
    kept = np.argsort(table.idf, kind="stable")[:most]
    kept = kept[np.argsort(table.keys[kept])]
    return Table(table.keys[kept], table.idf[kept])


def _scales(tables: Sequence[Table], recipe: Recipe) -> np.ndarray:
    """For each row of the weights, and for the biases, as a column."""
    sizes = [len(table.keys) for table in tables]
    return np.repeat(np.array([*recipe.scales, 1], np.float32), [*sizes, 1])[:, None]


def _features(kinds: Sequence[Counted], tables: Sequence[Table], recipe: Recipe) -> Any:
    """The sparse (texts, n-grams) array that the weights are fitted to."""
    by_kind = map(Counted.drain, kinds, tables, recipe.scales)
    groups = [sparse.hstack(blocks, "csr") for blocks in zip(*by_kind, strict=True)]
    return sparse.vstack(groups, "csr")


@dataclasses.dataclass(frozen=True)
class Ngrams:
    """An n-gram is known by its hash, so an unknown word still counts through its characters."""

    word_keys: np.ndarray
    word_idf: np.ndarray
    character_keys: np.ndarray
    character_idf: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    @classmethod
    def fit(
        cls,
        lines: Lines,
        truth: np.ndarray,
        row_weights: np.ndarray,
        copies: np.ndarray | None = None,
        recipe: Recipe = RECIPE,
    ) -> "Ngrams":
        """The order of the rows does not matter.

        Args:
            lines: Each text's tokens.
            truth: (texts, classes).
            row_weights: How much each row counts in the loss.
            copies: How many rows each stands for, when the texts that have an n-gram are counted.
            recipe: Which n-grams to keep, and how long to work.
        """
        rows, places = _merged(lines, truth)
        truth = truth[rows]
        copies = np.bincount(places, copies)
        classes = truth.shape[1]
        kinds = count_all([lines[row] for row in rows])
        repeated = (_repeated(counted, copies, copies.sum(), recipe) for counted in kinds)
        tables = [_commonest(table, _MOST_WEIGHTS // classes) for table in repeated]
        features = _features(kinds, tables, recipe)
        scales = _scales(tables, recipe)
        has_one_label = (truth.sum(axis=1) == 1).all()
        if has_one_label and classes <= recipe.few_classes and features.nnz:
            stresses = telling_stresses(features, truth, copies)
            features.data *= stresses.take(features.indices)
            scales[:-1, 0] *= stresses
        solve = fit_low_rank if classes >= MANY_CLASSES else fit_linear
        fitted = solve(features, truth, np.bincount(places, row_weights), effort=recipe.effort)
        return cls._of(tables, fitted * scales)

    @classmethod
    def _of(cls, tables: Sequence[Table], weights: np.ndarray) -> "Ngrams":
        """The last row of `weights` has the biases."""
        return cls(*tables[0], *tables[1], weights[:-1], weights[-1])

    @property
    def _tables(self) -> list[Table]:
        return [
            Table(self.word_keys, self.word_idf),
            Table(self.character_keys, self.character_idf),
        ]

    def without(self, idfs: Sequence[float]) -> "Ngrams":
        """Less the n-grams that have one of these inverse document frequencies."""
        words = ~np.isin(self.word_idf, idfs)
        characters = ~np.isin(self.character_idf, idfs)
        return Ngrams(
            self.word_keys[words],
            self.word_idf[words],
            self.character_keys[characters],
            self.character_idf[characters],
            self.weights[np.r_[words, characters]],
            self.biases,
        )

    def updated(
        self,
        lines: Lines,
        truth: np.ndarray,
        row_weights: np.ndarray,
        stand_ins: StandIns,
        classes: Sequence[int],
        texts: int,
    ) -> "Ngrams":
        """With more n-grams and classes, and weights that move only as far as these lines need.

        `classes` has the new place of each of this model's, and `texts` is the count of all that
        either has learnt from. A new class starts with a score of -1, which is a plain no.
        """
        tables: list[Table] = []
        places = []
        for (keys, idf), counted in zip(self._tables, count_all(lines), strict=True):
            new_keys, new_idf = _repeated(counted, np.ones(len(lines)), texts, RECIPE)
            is_new = ~np.isin(new_keys, keys)
            both = Table(np.r_[keys, new_keys[is_new]], np.r_[idf, new_idf[is_new]])
            table = _commonest(both, max(_MOST_WEIGHTS // truth.shape[1], len(keys)))
            first = sum(len(earlier.keys) for earlier in tables)
            is_kept = np.isin(keys, table.keys)
            places.append(np.where(is_kept, first + table.keys.searchsorted(keys), -1))
            tables.append(table)
        rows = np.concatenate(places)
        start = np.zeros((sum(len(keys) for keys, _ in tables) + 1, truth.shape[1]), np.float32)
        start[np.ix_(rows[rows >= 0], np.array(classes))] = self.weights[rows >= 0]
        start[-1] = -1
        start[-1, classes] = self.biases
        scales = _scales(tables, RECIPE)
        pinned = np.full((len(stand_ins.lines), truth.shape[1]), -1, np.float32)
        pinned[:, classes] = stand_ins.scores
        row_weights = np.r_[row_weights, np.full(len(pinned), stand_ins.weight)]
        features = _features(count_all([*lines, *stand_ins.lines]), tables, RECIPE)
        fitted = fit_linear(features, truth, row_weights, start / scales, pinned)
        return self._of(tables, fitted * scales)

    def scores(self, lines: Lines) -> np.ndarray:
        """(texts, classes), from each text's tokens."""
        word_weights = self.weights[: len(self.word_keys)]
        character_weights = self.weights[len(self.word_keys) :]
        blocks = [self.weights[:0]]
        for words, characters in in_groups(lines):
            scores = tf_idf(words.counts(self.word_keys), self.word_idf) @ word_weights
            features = tf_idf(characters.counts(self.character_keys), self.character_idf)
            blocks.append(scores + features @ character_weights)
        return np.concatenate(blocks) + self.biases

    def shares_of_texts(self, tokens: Sequence[str]) -> np.ndarray:
        """About what share of the training texts had each token."""
        shares = dict(zip(self.word_keys.tolist(), np.exp(1 - self.word_idf).tolist(), strict=True))
        return np.array([shares.get(key, 0.0) for key in hashes_of(tokens).tolist()])

    def save(self, folder: Path) -> None:
        about = {"fewest_texts": str(RECIPE.fewest_texts)}
        write_atomically(folder / FILE, safetensors.numpy.save(vars(self), about))

    def save_small(self, folder: Path) -> None:
        """With int8 weights, and compressed."""
        scales = np.abs(self.weights).max(axis=0, initial=1e-12) / 127
        arrays = vars(self) | {
            "weights": np.round(self.weights / scales).astype(np.int8),
            "scales": scales,
        }
        np.savez_compressed(folder / _SMALL_FILE, **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Ngrams":
        if (folder / _SMALL_FILE).exists():
            with np.load(folder / _SMALL_FILE, allow_pickle=False) as stored:
                arrays = dict(stored)
            return cls(weights=arrays.pop("weights") * arrays.pop("scales"), **arrays)
        try:
            return cls(**safetensors.numpy.load_file(folder / FILE))
        except (OSError, TypeError, safetensors.SafetensorError):
            raise FileError(folder / FILE, f"is missing or damaged; {COPY_AGAIN}") from None
