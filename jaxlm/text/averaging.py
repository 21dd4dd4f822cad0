"""Averaging several models' probabilities, token by token."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np


def weighted(log_probs: Sequence[np.ndarray], shares: Sequence[float]) -> np.ndarray:
    pairs = zip(log_probs, shares, strict=True)
    return functools.reduce(np.logaddexp, (one + math.log(share) for one, share in pairs if share))


def mean_of(log_probs: Sequence[np.ndarray]) -> np.ndarray:
    return weighted(log_probs, [1 / len(log_probs)] * len(log_probs))


def in_step(streams: Sequence[Iterable[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """Each stream covers the same tokens, in parts of its own sizes. Cut them all as the first."""
    first, *others = map(iter, streams)
    ahead = [np.zeros(0) for _ in others]
    for part in first:
        for index, stream in enumerate(others):
            while len(ahead[index]) < len(part):
                ahead[index] = np.append(ahead[index], next(stream))
        yield [part, *(held[: len(part)] for held in ahead)]
        ahead = [held[len(part) :] for held in ahead]
