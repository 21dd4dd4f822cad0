"""Padding lines into arrays, and choosing the few shapes to pad them to.

Each shape costs a compilation.
"""

from collections.abc import Iterator, Sequence

import numpy as np

_MOST_CANDIDATES = 400

GROUP_LINES = 2048  # Lines are read this many at a time.
_FULL_ROWS_TO = 32


def by_length(lengths: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Each batch's lines, longest first. A batch of long lines has fewer of them."""
    order = np.argsort(-lengths, kind="stable")
    while order.size:
        width = 1 << int(lengths[order[0]] - 1).bit_length()
        fitting_rows = batch_size * _FULL_ROWS_TO // max(width, _FULL_ROWS_TO)
        rows = max(fitting_rows, 1) if len(lengths) > 2 else 1
        yield order[:rows]
        order = order[rows:]


def padded(lines: Sequence[np.ndarray], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The ids and the lengths. Spare rows have length 0."""
    ids = np.zeros(shape, np.int32)
    lengths = np.zeros(shape[0], np.int32)
    for row, line in enumerate(lines):
        ids[row, : len(line)] = line
        lengths[row] = len(line)
    return ids, lengths


def choose_buckets(
    lengths: np.ndarray, weights: np.ndarray, padding: float, most: int
) -> np.ndarray:
    """The fewest buckets, up to `most`, whose expected share of padding is at most `padding`.

    `lengths` are distinct and rising, and `weights` says how common each is. For each number of
    buckets, dynamic programming finds the boundaries that pad least.
    """
    real = np.sum(lengths * weights)
    below = np.cumsum(weights, dtype=np.float64)
    if len(lengths) > _MOST_CANDIDATES:
        kept = np.searchsorted(
            lengths, np.geomspace(lengths[0], lengths[-1], _MOST_CANDIDATES).round()
        )
        kept = np.unique(kept.clip(max=len(lengths) - 1))
        lengths = lengths[kept]
        below = below[kept]
    # added[i, j] is the work in a bucket that ends at length j, when the one before it ends at
    # length i.
    added = np.where(lengths[:, None] < lengths, (below - below[:, None]) * lengths, np.inf)
    work = below * lengths
    choices: list[np.ndarray] = []
    while len(choices) + 1 < min(most, len(lengths)) and real < (1 - padding) * work[-1]:
        options = work[:, None] + added
        choices.append(options.argmin(axis=0))
        work = options.min(axis=0)
    chosen = [len(lengths) - 1]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return lengths[chosen[::-1]]


def round_sizes(lengths: np.ndarray, least: int) -> np.ndarray:
    """Each length rounded up to one of 16, 32, 64, 128, 192, 256, 384, ..., and to `least`."""
    powers = 2 ** np.arange(4, 32)
    sizes = np.sort([*powers, *(3 * powers[powers >= 64])])
    return round_up(np.maximum(lengths, least), sizes)


def round_up(lengths: np.ndarray, buckets: np.ndarray) -> np.ndarray:
    return buckets[np.searchsorted(buckets, lengths)]
