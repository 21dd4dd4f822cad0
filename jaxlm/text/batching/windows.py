"""Batches over one unbroken stream: it is cut into columns, and each batch is the next window of them all."""

import functools

import numpy as np

from jaxlm.text.batching.padding import choose_buckets, round_up
from jaxlm.text.corpus.ids import Corpus

_SPREAD = 5  # The standard deviation of a random length, and also the shortest.
_HALF_CHANCE = 0.05


class Windows:
    """Every token is a target exactly once. The last column is padded."""

    def __init__(
        self, corpus: Corpus, columns: int, lengths: np.ndarray, buckets: np.ndarray, bptt: int, backwards: bool
    ) -> None:
        """`lengths` must add up to at least a column's height; they are cut off there."""
        self.corpus, self.backwards = corpus, backwards
        self.height = -(-corpus.size // columns)
        ends = np.cumsum(lengths)
        self.edges = np.concatenate([[0], ends[ends < self.height], [self.height]])
        lengths = np.diff(self.edges)
        self.shapes = np.stack([np.full(len(lengths), columns), round_up(lengths, buckets)], axis=1)
        full, rest = divmod(corpus.size, self.height)
        self.tokens = full * lengths + np.diff(np.minimum(self.edges, rest))
        self.rate_scales = lengths / bptt

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        start, stop = self.edges[index : index + 2]
        first = np.array(rows, np.int64) * self.height + start
        lengths = np.clip(self.corpus.size - first, 0, stop - start)
        time = np.arange(self.shapes[index, 1] + 1)
        positions = np.minimum(first[:, None] + np.minimum(time, stop - start), self.corpus.size)
        ids = self.corpus.take(self.corpus.size - positions if self.backwards else positions)
        return {"inputs": ids[:, :-1], "targets": ids[:, 1:], "lengths": lengths.astype(np.int32)}


def even_windows(corpus: Corpus, columns: int, length: int, backwards: bool = False) -> Windows:
    """For evaluation: the same windows every time."""
    length = min(length, -(-corpus.size // columns))
    lengths = np.full(corpus.size // (columns * length) + 1, length)
    return Windows(corpus, columns, lengths, np.array([length]), length, backwards)


def training_windows(
    corpus: Corpus, columns: int, bptt: int, random_lengths: bool, backwards: bool, seed: int, epoch: int
) -> Windows:
    """Windows whose edges move from epoch to epoch, so that no token is always first in one.

    With `random_lengths`, each is drawn as in Merity et al. (2018). Without, only the first is, which has the same
    effect on the edges and needs one shape.
    """
    random = np.random.default_rng([seed, 1, epoch])
    count = corpus.size // (columns * (_SPREAD if random_lengths else bptt)) + 2
    if random_lengths:
        return Windows(corpus, columns, _draw_lengths(random, bptt, count), _buckets(bptt), bptt, backwards)
    lengths = np.full(count, bptt)
    lengths[0] = random.integers(1, bptt + 1)
    return Windows(corpus, columns, lengths, np.array([bptt]), bptt, backwards)


def _draw_lengths(random: np.random.Generator, bptt: int, count: int) -> np.ndarray:
    means = np.where(random.random(count) < _HALF_CHANCE, bptt / 2, bptt)
    return random.normal(means, _SPREAD).round().clip(_SPREAD, bptt + 4 * _SPREAD).astype(np.int64)


@functools.cache
def _buckets(bptt: int) -> np.ndarray:
    lengths = np.arange(_SPREAD, bptt + 4 * _SPREAD + 1)
    weights = np.bincount(_draw_lengths(np.random.default_rng(0), bptt, 100_000) - _SPREAD, minlength=len(lengths))
    return choose_buckets(lengths, weights, padding=0.08, most=12)
