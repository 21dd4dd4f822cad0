"""From tokens to the TF-IDF of their n-grams, each of which is known by its hash.

There are two kinds: tokens with pairs of tokens, and runs of characters inside a token.
"""

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

Lines = Sequence[Sequence[str]]  # Each text's tokens.
_CHARACTERS = range(2, 6)  # The lengths of a character n-gram.
_LONGEST_TOKEN = 40  # Characters after these give no n-grams.
_REMEMBERED_TOKENS = 2**15
_GROUP_TOKENS = 2**15
_SMOOTHING_TEXTS = 2  # Each n-gram is taken to be in so many more, of the usual classes.


class Table(NamedTuple):
    """The n-grams of one kind that a model knows."""

    keys: np.ndarray  # Their hashes, in rising order.
    idf: np.ndarray  # Their inverse document frequencies.


class Occurrences(NamedTuple):
    """The n-grams of one kind in some texts."""

    hashes: np.ndarray  # Those of a distinct token, or of a distinct pair, are listed once.
    places: np.ndarray  # For each occurrence, its place in `hashes`,
    rows: np.ndarray  # and its text.
    texts: int

    def counts(self, keys: np.ndarray) -> Any:
        """A sparse (texts, keys) array. Any other n-gram is left out."""
        width = len(keys)
        columns = keys.searchsorted(self.hashes)
        is_known = keys.take(columns, mode="clip") == self.hashes if width else columns > 0
        cell_count = self.texts * width
        kind: Any = np.int32 if 2 * cell_count < 2**31 else np.int64
        # Sorting brings a text's repeats together, and puts the unknown n-grams after all others.
        cells = np.where(is_known, columns, cell_count).astype(kind).take(self.places)
        cells += self.rows * kind(width)
        cells.sort()
        cells = cells[: cells.searchsorted(kind(cell_count))]
        is_edge = np.ones(len(cells) + 1, bool)
        is_edge[1:-1] = cells[1:] != cells[:-1]
        edges = is_edge.nonzero()[0]
        cells = cells.take(edges[:-1])
        row_starts = np.arange(self.texts + 1, dtype=kind) * kind(width)
        bounds = cells.searchsorted(row_starts).astype(kind)
        cells -= row_starts[:-1].repeat(bounds[1:] - bounds[:-1])
        counts = (edges[1:] - edges[:-1]).astype(np.float32)
        return sparse.csr_array((counts, cells, bounds), (self.texts, width))


def hashes_of(texts: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.uint64)


@functools.lru_cache(_REMEMBERED_TOKENS)
def _character_hashes(token: str) -> bytes:
    spaced = f" {token} "
    runs = (spaced[at : at + n] for n in _CHARACTERS for at in range(len(spaced) - n + 1))
    return hashes_of(runs).tobytes()


def _occurrences(lines: Lines) -> tuple[Occurrences, Occurrences]:
    """Of both kinds."""
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    ids = np.fromiter(map(numbers.__getitem__, itertools.chain.from_iterable(lines)), np.int64)
    rows = np.arange(len(lines), dtype=np.int32).repeat(list(map(len, lines)))

    tokens = hashes_of(numbers)
    running = tokens[ids]
    is_pair = rows[1:] == rows[:-1]
    pairs = (running[:-1] << np.uint64(32) | running[1:])[is_pair]
    places = np.concatenate([ids, np.arange(len(tokens), len(tokens) + len(pairs))])
    word_rows = np.concatenate([rows, rows[1:][is_pair]])
    words = Occurrences(np.concatenate([tokens, pairs]), places, word_rows, len(lines))

    by_token = [_character_hashes(token[:_LONGEST_TOKEN]) for token in numbers]
    hashes = np.frombuffer(b"".join(by_token), np.uint64)
    sizes = np.array(list(map(len, by_token)), np.int64) // hashes.itemsize
    lengths = sizes[ids]
    places = (sizes.cumsum()[ids] - lengths.cumsum()).repeat(lengths)
    places += np.arange(len(places))
    return words, Occurrences(hashes, places, rows.repeat(lengths), len(lines))


def in_groups(lines: Lines) -> Iterator[tuple[Occurrences, Occurrences]]:
    """The occurrences of a few texts at a time, since their arrays are large."""
    start = 0
    tokens = 0
    for end, line in enumerate(lines, 1):
        tokens += len(line) + 1
        if tokens >= _GROUP_TOKENS or end == len(lines):
            yield _occurrences(lines[start:end])
            start = end
            tokens = 0


class Counted:
    """All the n-grams of one kind in some texts. Each group of texts has columns of its own."""

    def __init__(self) -> None:
        self._groups: list[tuple[np.ndarray, Any]] = []

    def add(self, found: Occurrences) -> None:
        keys = np.unique(found.hashes, return_counts=True)[0]  # Asking for counts is quicker.
        self._groups.append((keys, found.counts(keys)))

    def texts_with(self, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hashes in rising order, and how many texts have each, given each text's `copies`."""
        found_in = []
        for keys, counts in self._groups:
            own, copies = np.split(copies, [counts.shape[0]])
            found_in.append(
                np.bincount(counts.indices, own.repeat(np.diff(counts.indptr)), len(keys))
            )
        every_key = np.concatenate([keys for keys, _ in self._groups])
        keys, places = np.unique(every_key, return_inverse=True)
        return keys, np.bincount(places, np.concatenate(found_in))

    def drain(self, table: Table, scale: float) -> Iterator[Any]:
        """Each group's TF-IDF over the n-grams of a table. It uses up the counts."""
        while self._groups:
            keys, counts = self._groups.pop(0)
            columns = table.keys.searchsorted(keys).astype(np.int32)
            is_known = np.isin(keys, table.keys, assume_unique=True)
            idf = np.append(table.idf, np.float32(0))[columns] * is_known
            tf_idf(counts, idf, scale).eliminate_zeros()
            shape = counts.shape[0], len(table.keys)
            yield sparse.csr_array(
                (counts.data, columns.take(counts.indices), counts.indptr), shape
            )


def count_all(lines: Lines) -> tuple[Counted, Counted]:
    kinds = Counted(), Counted()
    for group in in_groups(lines):
        for counted, found in zip(kinds, group, strict=True):
            counted.add(found)
    return kinds


def tf_idf(counts: Any, idf: np.ndarray, scale: float = 1.0) -> Any:
    """Turn counts into weights, in place. With both kinds, a row has a length of `scale`."""
    values = counts.data
    np.log(values, out=values)
    values += 1
    values *= idf.take(counts.indices)
    sizes = counts.indptr[1:] - counts.indptr[:-1]
    squares = np.add.reduceat(values * values, counts.indptr[:-1][sizes > 0])
    values *= (scale / np.sqrt(2 * squares + 1e-30)).repeat(sizes[sizes > 0])
    return counts


def telling_stresses(features: Any, truth: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """A factor for each n-gram, which grows with how much it alone tells of a text's class.

    A stressed n-gram may have a larger weight for the same penalty (after Wang and Manning, 2012).
    The rows' mean squared length stays as it was.
    """
    counts = (features != 0).T @ (truth * copies[:, None])
    usual = counts.sum(axis=0) / counts.sum()
    counts = counts + _SMOOTHING_TEXTS * usual
    shares = counts / counts.sum(axis=1, keepdims=True)
    divergences = special.rel_entr(shares, usual).sum(axis=1).clip(min=1e-12)
    squares = copies @ features.power(2)
    stresses = 1 + np.sqrt(divergences / np.average(divergences, weights=squares))
    return (stresses / np.sqrt(np.average(stresses**2, weights=squares))).astype(np.float32)
