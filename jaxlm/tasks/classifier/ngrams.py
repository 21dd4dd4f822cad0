"""The linear path beside the network: a support vector machine on the TF-IDF of word and character
n-grams.
"""

import dataclasses
import itertools
import warnings
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from scipy import sparse

from jaxlm.errors import FileError
from jaxlm.files import COPY_AGAIN, write_atomically
from jaxlm.text.batching.padding import GROUP_LINES

FILE = "ngrams.safetensors"
_SMALL_FILE = "ngrams.npz"
_CHARACTERS = range(2, 6)  # The lengths of a character n-gram, which stays inside its token.
_LONGEST_TOKEN = 40  # Characters after these give no n-grams.
_MOST_WEIGHTS = 2**22  # For each kind of n-gram, over all classes. The rarest n-grams make way.

# The n-grams' hashes in rising order, and a sparse (texts, n-grams) array.
Counts = tuple[np.ndarray, Any]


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


def fit_linear(
    features: Any, truth: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A support vector machine for each class against the rest: (features, classes) weights, and
    the biases.
    """
    from sklearn.svm import LinearSVC

    weights = np.zeros((features.shape[1], truth.shape[1]), np.float32)
    biases = np.where(truth[0], 1.0, -1.0)
    features = features.astype(np.float64)
    for index in np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0)):
        # One that stops short of converging is still a good one.
        with warnings.catch_warnings(action="ignore"):
            machine = LinearSVC(dual=True, tol=0.05, random_state=0).fit(
                features, truth[:, index], row_weights
            )
        weights[:, index] = machine.coef_[0]
        biases[index] = machine.intercept_[0]
    return weights, biases.astype(np.float32)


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
        cls, lines: Sequence[Sequence[str]], truth: np.ndarray, row_weights: np.ndarray
    ) -> "Ngrams":
        blocks = []
        tables = []
        for keys, tally in _count(lines):
            texts = np.bincount(tally.indices, minlength=len(keys))
            kept = np.sort(np.argsort(-texts, kind="stable")[: _MOST_WEIGHTS // truth.shape[1]])
            rarity = np.log((1 + len(lines)) / (1 + texts[kept])).astype(np.float32) + 1
            tables += [keys[kept], rarity]
            blocks.append(_tf_idf((keys, tally), *tables[-2:]))
        tables += fit_linear(sparse.hstack(blocks, "csr"), truth, row_weights)
        return cls(*tables)

    def scores(self, lines: Sequence[Sequence[str]]) -> np.ndarray:
        """(texts, classes), from each text's tokens."""
        scores = np.tile(self.biases, (len(lines), 1))
        words = len(self.word_keys)
        for start in range(0, len(lines), GROUP_LINES):
            some = slice(start, start + GROUP_LINES)
            by_word, by_character = _count(lines[some])
            scores[some] += _tf_idf(by_word, self.word_keys, self.word_idf) @ self.weights[:words]
            scores[some] += (
                _tf_idf(by_character, self.character_keys, self.character_idf)
                @ self.weights[words:]
            )
        return scores

    def save(self, folder: Path) -> None:
        write_atomically(folder / FILE, safetensors.numpy.save(vars(self)))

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
            ngrams = cls(**safetensors.numpy.load_file(folder / FILE))
            if ngrams._is_sound():
                return ngrams
        except (OSError, TypeError, safetensors.SafetensorError):
            pass
        raise FileError(folder / FILE, f"is missing or damaged; {COPY_AGAIN}")

    def _is_sound(self) -> bool:
        """What can be told without a checksum, which a run folder of format 1 lacks."""
        keys_rise = all(
            (keys[1:] > keys[:-1]).all() for keys in (self.word_keys, self.character_keys)
        )
        idf_is_possible = all((idf >= 1).all() for idf in (self.word_idf, self.character_idf))
        return keys_rise and idf_is_possible and bool(np.isfinite(self.weights).all())
