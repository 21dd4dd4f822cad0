"""Batches for a task whose examples fit in memory."""

from collections.abc import Mapping

import numpy as np

from jaxlm.training.task import Batch


class Rows:
    """One pass over arrays of (examples, length), in order or shuffled by a seed. Zeros fill the last batch."""

    def __init__(self, arrays: Mapping[str, np.ndarray], batch_size: int, seed: tuple[int, ...] | None = None) -> None:
        self.arrays, self.batch_size = arrays, batch_size
        count, length = max((array.reshape(len(array), -1).shape for array in arrays.values()), key=lambda s: s[1])
        self.order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
        self.tokens = np.diff([*range(0, count, batch_size), count]) * length
        self.shapes = np.tile([batch_size, length], (len(self.tokens), 1))
        self.rate_scales = np.ones(len(self.tokens))

    def read(self, index: int, rows: range) -> Batch:
        chosen = self.order[index * self.batch_size :][rows.start : rows.stop]
        spare = [(0, len(rows) - len(chosen))]
        return {name: np.pad(x[chosen], spare + [(0, 0)] * (x.ndim - 1)) for name, x in self.arrays.items()}
