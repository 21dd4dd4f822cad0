"""The linear path beside the network: a support vector machine on the TF-IDF of word and character
n-grams.
"""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from scipy import sparse

from jaxlm.errors import FileError
from jaxlm.files import COPY_AGAIN, write_atomically
from jaxlm.inference.classifier.svm import fit_linear
from jaxlm.text.batching.padding import GROUP_LINES

FILE = "ngrams.safetensors"
_SMALL_FILE = "ngrams.npz"
_CHARACTERS = range(2, 6)  # The lengths of a character n-gram, which stays inside its token.
_LONGEST_TOKEN = 40  # Characters after these give no n-grams.
_MOST_WEIGHTS = 2**22  # For each kind of n-gram, over all classes. The rarest n-grams make way.

# The n-grams' hashes in rising order, and a sparse (texts, n-grams) array.
Counts = tuple[np.ndarray, Any]
Table = tuple[np.ndarray, np.ndarray]  # Such hashes, and their inverse document frequencies.


class Recipe(NamedTuple):
    """How the n-grams are fitted."""

    # An n-gram of one text could give away a name or a code in it.
    fewest_texts: int = 2
    # Of words and of characters. Without the lone n-grams, the few other words count too much.
    scales: tuple[float, float] = (0.8, 1.17)


RECIPE = Recipe()


class StandIns(NamedTuple):
    """Texts whose scores an update must keep, and how much each counts."""

    lines: Sequence[Sequence[str]]
    scores: np.ndarray
    weight: float


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((zlib.crc32(text.encode(errors="replace")) for text in texts), np.uint64)


def _tallied(rows: np.ndarray, hashes: np.ndarray, height: int) -> Counts:
    keys, columns = np.unique(hashes, return_inverse=True)
    return keys, sparse.csr_array(
        (np.ones(len(rows), np.float32), (rows, columns)), (height, len(keys))
    )


def _count(lines: Sequence[Sequence[str]]) -> tuple[Counts, Counts]:
    """Tokens with pairs of tokens, and character n-grams."""
    numbers: dict[str, int] = {}
    ids = np.array(
        [numbers.setdefault(token, len(numbers)) for line in lines for token in line], np.int64
    )
    rows = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    tokens = _hashes(numbers)[ids]
    paired = rows[1:] == rows[:-1]
    pairs = (tokens[:-1] << np.uint64(32) | tokens[1:])[paired]
    words = _tallied(np.r_[rows, rows[1:][paired]], np.r_[tokens, pairs], len(lines))
    spaced = (f" {token[:_LONGEST_TOKEN]} " for token in numbers)
    grams = [
        [token[at : at + n] for n in _CHARACTERS for at in range(len(token) - n + 1)]
        for token in spaced
    ]
    owners = np.repeat(np.arange(len(grams)), [len(some) for some in grams])
    keys, by_token = _tallied(owners, _hashes(itertools.chain.from_iterable(grams)), len(grams))
    return words, (keys, _tallied(rows, ids, len(lines))[1] @ by_token)


def _tf_idf(counts: Counts, known: np.ndarray, idf: np.ndarray) -> Any:
    """Rows of unit length, over the known n-grams."""
    keys = counts[0]
    tally = counts[1].tocoo()
    _, ours, theirs = np.intersect1d(keys, known, assume_unique=True, return_indices=True)
    places = np.full(len(keys), -1, np.int32)
    places[ours] = theirs
    kept = places[tally.col] >= 0
    rows = tally.row[kept].astype(np.int32)
    columns = places[tally.col[kept]]
    values = (1 + np.log(tally.data[kept])) * idf[columns]
    values /= np.sqrt(2 * np.bincount(rows, values**2))[rows]
    return sparse.csr_array((values, (rows, columns)), (tally.shape[0], len(known)))


def _features(counts: Sequence[Counts], tables: Sequence[Table]) -> Any:
    blocks = [_tf_idf(some, *table) for some, table in zip(counts, tables, strict=True)]
    return sparse.hstack(blocks, "csr")


def _commonest(keys: np.ndarray, idf: np.ndarray, most: int) -> Table:
    kept = np.argsort(idf, kind="stable")[:most]
    kept = kept[np.argsort(keys[kept])]
    return keys[kept], idf[kept]


def _repeated(counts: Counts, texts: int, recipe: Recipe) -> Table:
    """The n-grams of several texts, with their inverse document frequencies among so many."""
    keys, tally = counts
    found_in = np.bincount(tally.indices, minlength=len(keys))
    idf = np.log((1 + texts) / (1 + found_in)) + 1
    is_repeated = found_in >= recipe.fewest_texts
    return keys[is_repeated], idf[is_repeated].astype(np.float32)


def _scales(tables: Sequence[Table], recipe: Recipe) -> np.ndarray:
    """For each row of the weights, and for the biases."""
    sizes = [len(keys) for keys, _ in tables]
    return np.repeat(np.array([*recipe.scales, 1], np.float32), [*sizes, 1])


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
        lines: Sequence[Sequence[str]],
        truth: np.ndarray,
        row_weights: np.ndarray,
        recipe: Recipe = RECIPE,
    ) -> "Ngrams":
        counts = _count(lines)
        most = _MOST_WEIGHTS // truth.shape[1]
        tables = [_commonest(*_repeated(some, len(lines), recipe), most) for some in counts]
        return cls._fitted(counts, tables, _scales(tables, recipe), truth, row_weights)

    @classmethod
    def _fitted(
        cls,
        counts: Sequence[Counts],
        tables: Sequence[Table],
        scales: np.ndarray,
        *problem: np.ndarray,
    ) -> "Ngrams":
        """`problem` is as for `fit_linear`. The scales end up in the weights."""
        features = _features(counts, tables) @ sparse.diags_array(scales[:-1])
        fitted = fit_linear(features, *problem) * scales[:, None]
        return cls(*tables[0], *tables[1], fitted[:-1], fitted[-1])

    @property
    def _tables(self) -> list[Table]:
        return [(self.word_keys, self.word_idf), (self.character_keys, self.character_idf)]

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
        lines: Sequence[Sequence[str]],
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
        for (keys, idf), some in zip(self._tables, _count(lines), strict=True):
            new_keys, new_idf = _repeated(some, texts, RECIPE)
            is_new = ~np.isin(new_keys, keys)
            most = max(_MOST_WEIGHTS // truth.shape[1], len(keys))
            table = _commonest(np.r_[keys, new_keys[is_new]], np.r_[idf, new_idf[is_new]], most)
            first = sum(len(earlier) for earlier, _ in tables)
            places.append(
                np.where(np.isin(keys, table[0]), first + table[0].searchsorted(keys), -1)
            )
            tables.append(table)
        rows = np.concatenate(places)
        start = np.zeros((sum(len(keys) for keys, _ in tables) + 1, truth.shape[1]), np.float32)
        start[np.ix_(rows[rows >= 0], np.array(classes))] = self.weights[rows >= 0]
        start[-1] = -1
        start[-1, classes] = self.biases
        scales = _scales(tables, RECIPE)
        start /= scales[:, None]
        pinned = np.full((len(stand_ins.lines), truth.shape[1]), -1, np.float32)
        pinned[:, classes] = stand_ins.scores
        row_weights = np.r_[row_weights, np.full(len(pinned), stand_ins.weight)]
        counts = _count([*lines, *stand_ins.lines])
        return self._fitted(counts, tables, scales, truth, row_weights, start, pinned)

    def scores(self, lines: Sequence[Sequence[str]]) -> np.ndarray:
        """(texts, classes), from each text's tokens."""
        scores = np.tile(self.biases, (len(lines), 1))
        for start in range(0, len(lines), GROUP_LINES):
            some = slice(start, start + GROUP_LINES)
            scores[some] += _features(_count(lines[some]), self._tables) @ self.weights
        return scores

    def shares_of_texts(self, tokens: Sequence[str]) -> np.ndarray:
        """About what share of the training texts had each token."""
        shares = dict(zip(self.word_keys.tolist(), np.exp(1 - self.word_idf).tolist(), strict=True))
        return np.array([shares.get(key, 0.0) for key in _hashes(tokens).tolist()])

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
