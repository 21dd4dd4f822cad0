"""What a language model expects next, at each place in some lines.

Where a piece carries the space before it, a word is over only once the next piece starts another.
So a word's probability includes that event, and leaves out the same event at its own start
(Pimentel and Meister, 2024; Oh and Schuler, 2024).
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.text.averaging import mean_of
from jaxlm.text.predictor import Predictor, rows_of

_ROWS = 64  # Lines in a batch.
_TOGETHER = 256  # Lines that are read when one of them is asked for.


class Expected(NamedTuple):
    """Each array has a value before each of a line's tokens, and before its end."""

    boundaries: np.ndarray  # The log-probability that a word is over; 0 where none is.
    entropies: np.ndarray  # Of the next token, in bits.


def _read_batch(
    network: Predictor, starts: np.ndarray | None, lines: Sequence[np.ndarray], state: Any
) -> tuple[list[Expected], Any]:
    """There is a line for each row of the state, the longest first."""
    sizes = np.array([len(line) - 1 for line in lines])
    inputs = np.stack([np.resize(line, sizes.max() + 1) for line in lines])
    boundaries, entropies = np.zeros((2, *inputs.shape))
    start_weights = None if starts is None else starts.astype(np.float32)
    for time in range(sizes.max()):
        live = slice(np.count_nonzero(sizes > time))
        log_probs, state = network.advance(rows_of(state, live), inputs[live, time])
        for row, own in enumerate(log_probs):  # One row at a time stays in the cache.
            own = np.maximum(own, -80)
            probabilities = np.exp(own)
            entropies[row, time] = probabilities @ own / -math.log(2)
            if start_weights is not None and time and start_weights[inputs[row, time + 1]]:
                boundaries[row, time] = math.log(probabilities @ start_weights)
    found = [
        Expected(boundaries[row, :size], entropies[row, :size]) for row, size in enumerate(sizes)
    ]
    return found, state


def read_expectations(
    network: Predictor, starts: np.ndarray | None, lines: Sequence[np.ndarray], state: Any = None
) -> list[Expected]:
    """Each framed line is read alone; or, from a `state`, one after another."""
    found: dict[int, Expected] = {}
    if state is not None:
        for index, line in enumerate(lines):
            (found[index],), state = _read_batch(network, starts, [line], state)
        return list(found.values())
    order = sorted(range(len(lines)), key=lambda index: -len(lines[index]))
    for first in range(0, len(order), _ROWS):
        chosen = order[first : first + _ROWS]
        batch = [lines[index] for index in chosen]
        expected, _ = _read_batch(network, starts, batch, network.initial_state(len(batch)))
        found.update(zip(chosen, expected, strict=True))
    return [found[index] for index in range(len(lines))]


class Boundaries:
    """One line's. They take a second reading, so they wait to be asked for.

    A pickle has the values, and not the model.
    """

    def __init__(self, read: Callable[[], list[np.ndarray]], index: int) -> None:
        self._read = read
        self._index = index

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._read()[self._index]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)


def boundaries_of(
    networks: Sequence[Predictor],
    starts: np.ndarray | None,
    lines: list[np.ndarray],
    states: list[Any],
) -> Iterator[Boundaries]:
    """For each framed line, the networks' mean; or nothing, if there are no word `starts`.

    Each network has a state, or all have None.
    """
    if starts is None:
        return

    def read(some: list[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(networks, states, strict=True)
        each = [read_expectations(network, starts, some, state) for network, state in pairs]
        return [mean_of([one.boundaries for one in line]) for line in zip(*each, strict=True)]

    together = _TOGETHER if states[0] is None else len(lines)
    for first in range(0, len(lines), together):
        some = lines[first : first + together]
        read_once = functools.cache(functools.partial(read, some))
        yield from (Boundaries(read_once, index) for index in range(len(some)))
