"""Batches over one unbroken stream: it is cut into columns, and each batch is the next window of
them all.
"""

import functools

import numpy as np

from jaxlm.text.batching.padding import choose_buckets, round_up
from jaxlm.text.corpus.ids import Corpus

_SPREAD = 5  # The standard deviation of a random length, and also the shortest.
_HALF_CHANCE = 0.05


class Windows:
    """Every token is a target exactly once. The last column is padded."""

    def __init__(
        self,
        corpus: Corpus,
        columns: int,
        lengths: np.ndarray,
        buckets: np.ndarray,
        bptt: int,
        backwards: bool,
    ) -> None:
        """`lengths` must add up to at least a column's height; they are cut off there."""
        self.corpus = corpus
        self.backwards = backwards
        self.height = -(-corpus.size // columns)
        ends = np.cumsum(lengths)
        self.edges = np.concatenate([[0], ends[ends < self.height], [self.height]])
        lengths = np.diff(self.edges)
        self.shapes = np.stack([np.full(len(lengths), columns), round_up(lengths, buckets)], axis=1)
        full, rest = divmod(corpus.size, self.height)
        self.tokens = full * lengths + np.diff(np.minimum(self.edges, rest))
        self.rate_scales = lengths / bptt
        # Each column is read from here to its end, then from its start.
        self.offsets = np.zeros(columns, np.int64)

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        start, stop = self.edges[index : index + 2]
        columns = np.array(rows, np.int64)[:, None]
        heights = np.clip(self.corpus.size - columns * self.height, 0, self.height)
        time = np.minimum(start + np.arange(self.shapes[index, 1]), stop) + self.offsets.take(
            columns, mode="clip"
        )
        positions = columns * self.height + time % np.maximum(heights, 1)
        positions = np.minimum([positions, positions + 1], self.corpus.size)
        inputs, targets = self.corpus.take(
            self.corpus.size - positions if self.backwards else positions
        )
        lengths = np.clip(heights[:, 0] - start, 0, stop - start)
        return {"inputs": inputs, "targets": targets, "lengths": lengths.astype(np.int32)}

    def rotate(self, seed: int, epoch: int) -> None:
        """Starts each column at a place of its own, so that each epoch has other batches, in
        another order.
        """
        self.offsets = np.random.default_rng([seed, 2, epoch]).integers(
            0, self.height, len(self.offsets)
        )


class RisingDropout:
    """An epoch's windows, each with the share of the dropouts that it gets.

    That rises from 0 to 1 over some epochs.
    """

    def __init__(self, windows: "Windows | LineWindows", epoch: int, warmup_epochs: float) -> None:
        self.windows = windows
        self.shapes = windows.shapes
        self.tokens = windows.tokens
        self.rate_scales = windows.rate_scales
        self.strengths = np.minimum((epoch + windows.edges[1:] / windows.height) / warmup_epochs, 1)

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        return self.windows.read(index, rows) | {
            "strength": np.full(len(rows), self.strengths[index], np.float32)
        }


def even_windows(corpus: Corpus, columns: int, length: int, backwards: bool = False) -> Windows:
    """For evaluation: the same windows every time."""
    height = -(-corpus.size // columns)
    length = min(length, 1 << (height - 1).bit_length())
    lengths = np.full(corpus.size // (columns * length) + 1, length)
    return Windows(corpus, columns, lengths, np.array([length]), length, backwards)


def training_windows(
    corpus: Corpus,
    columns: int,
    bptt: int,
    random_lengths: bool,
    backwards: bool,
    seed: int,
    epoch: int,
) -> Windows:
    """Windows whose edges move from epoch to epoch, so that no token is always first in one.

    With `random_lengths`, each is drawn as in Merity et al. (2018). Without, only the first is,
    which has the same effect on the edges and needs one shape.
    """
    random = np.random.default_rng([seed, 1, epoch])
    count = corpus.size // (columns * (_SPREAD if random_lengths else bptt)) + 2
    if random_lengths:
        return Windows(
            corpus, columns, _draw_lengths(random, bptt, count), _buckets(bptt), bptt, backwards
        )
    lengths = np.full(count, bptt)
    lengths[0] = random.integers(1, bptt + 1)
    return Windows(corpus, columns, lengths, np.array([bptt]), bptt, backwards)


def _draw_lengths(random: np.random.Generator, bptt: int, count: int) -> np.ndarray:
    means = np.where(random.random(count) < _HALF_CHANCE, bptt / 2, bptt)
    return random.normal(means, _SPREAD).round().clip(_SPREAD, bptt + 4 * _SPREAD).astype(np.int64)


@functools.cache
def _buckets(bptt: int) -> np.ndarray:
    lengths = np.arange(_SPREAD, bptt + 4 * _SPREAD + 1)
    weights = np.bincount(
        _draw_lengths(np.random.default_rng(0), bptt, 100_000) - _SPREAD, minlength=len(lengths)
    )
    return choose_buckets(lengths, weights, padding=0.08, most=12)


class LineWindows:
    """Lines laid end to end in columns, so that one shape serves lines of any length.

    A row is `fresh` if its window begins a line. Without a `shuffle` every line begins a window,
    and so can be read from a zero state. With one there is no padding between the lines.
    """

    def __init__(
        self,
        corpus: Corpus,
        columns: int,
        window: int,
        backwards: bool,
        shuffle: tuple[int, int] | None = None,
    ) -> None:
        self.corpus = corpus
        self.window = window
        self.backwards = backwards
        self.shuffle = shuffle
        self.cuts = np.arange(columns + 1) * corpus.size // columns
        if shuffle is None:
            shares = np.arange(columns + 1) * self._starts[-1] // columns
            self.cuts = self._starts[np.searchsorted(self._starts, shares)]
        self.height = np.diff(self.cuts).max()
        count = -(-self.height // window)
        self.edges = np.minimum(np.arange(count + 1) * window, self.height)
        self.shapes = np.tile([columns, window], (count, 1))
        self.rate_scales = np.ones(count)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        count = len(self.corpus.ends) - 1
        if self.shuffle is None:
            return np.arange(count)
        return np.random.default_rng([*self.shuffle, 3]).permutation(count)

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        room = np.diff(self.corpus.ends)[self._order]
        if self.shuffle is None:
            room += -room % self.window
        return np.concatenate([[0], np.cumsum(room)])

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        """With any padding between the lines."""
        heights, columns = np.unique(np.diff(self.cuts), return_counts=True)
        return np.clip(heights - self.edges[:-1, None], 0, self.window) @ columns

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        columns = np.array(rows, np.int64)[:, None]
        positions = (
            self.cuts.take(columns, mode="clip") + index * self.window + np.arange(self.window)
        )
        slots = np.searchsorted(self._starts[:-1], positions, "right") - 1
        time = positions - self._starts[slots]
        lines = self._order[slots]
        corpus = self.corpus
        length = corpus.ends[lines + 1] - corpus.ends[lines]
        is_real = (time < length) & (positions < self.cuts.take(columns + 1, mode="clip"))
        return {
            "inputs": corpus.words_at(lines, time - 1, self.backwards, corpus.vocabulary.start),
            "targets": corpus.words_at(lines, time, self.backwards, corpus.vocabulary.end),
            "lengths": is_real.sum(axis=1, dtype=np.int32),
            "fresh": time[:, 0] == 0,
        }
