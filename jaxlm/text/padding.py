"""Padding lines into arrays, and choosing a few shapes for lines that arrive after training."""

from collections.abc import Iterator, Sequence

import numpy as np

GROUP_LINES = 2048  # Lines are read this many at a time.
_NARROWEST, _FULL_ROWS_TO = 16, 32


def by_length(lengths: np.ndarray, batch_size: int) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """Each batch's lines and (rows, width), longest first. Widths are powers of two; wide batches have few rows."""
    order = np.argsort(-lengths, kind="stable")
    while order.size:
        width = max(1 << int(lengths[order[0]] - 1).bit_length(), _NARROWEST)
        rows = max(batch_size * _FULL_ROWS_TO // max(width, _FULL_ROWS_TO), 1) if len(lengths) > 2 else 1
        yield order[:rows], (rows, width)
        order = order[rows:]


def padded(lines: Sequence[np.ndarray], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The ids and the lengths. Spare rows have length 0."""
    ids, lengths = np.zeros(shape, np.int32), np.zeros(shape[0], np.int32)
    for row, line in enumerate(lines):
        ids[row, : len(line)], lengths[row] = line, len(line)
    return ids, lengths
