"""Choosing the few lengths that batches are padded to. Each one costs a compilation."""

import numpy as np

_MOST_CANDIDATES = 400


def choose_buckets(lengths: np.ndarray, weights: np.ndarray, padding: float, most: int) -> np.ndarray:
    """The fewest buckets, up to `most`, whose expected share of padding is at most `padding`.

    `lengths` are distinct and rising, and `weights` says how common each is. For each number of buckets, dynamic
    programming finds the boundaries that pad least.
    """
    real, below = np.sum(lengths * weights), np.cumsum(weights, dtype=np.float64)
    if len(lengths) > _MOST_CANDIDATES:
        kept = np.searchsorted(lengths, np.geomspace(lengths[0], lengths[-1], _MOST_CANDIDATES).round())
        kept = np.unique(kept.clip(max=len(lengths) - 1))
        lengths, below = lengths[kept], below[kept]
    # added[i, j] is the work in a bucket that ends at length j, when the one before it ends at length i.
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


def round_up(lengths: np.ndarray, buckets: np.ndarray) -> np.ndarray:
    return buckets[np.searchsorted(buckets, lengths)]
