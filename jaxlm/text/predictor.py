"""All that is asked of a language model, whoever runs it, and reading many lines through one."""

import abc
import functools
import heapq
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxlm.text.corpus.vocabulary import Vocabulary

# The most in a step through shared beginnings.
_SHARED_ROWS = 128
_SHARED_LOGITS = 2**23
_LINES_TO_SHARE = 512  # For fewer, compiling that step costs more than it saves.


class Predictor(abc.ABC):
    """A state is some arrays whose first axis is the batch.

    Any array may be JAX's, which `np.asarray` converts.
    """

    # (rows, window), down to one row. A batch is read a window at a time, so a few shapes serve
    # lines of any length.
    shapes: tuple[tuple[int, int], ...]

    def __init__(self, vocabulary: Vocabulary, stream: bool, backwards: bool) -> None:
        self.vocabulary = vocabulary
        self.stream = stream
        self.backwards = backwards
        # In a stream, a line follows the end of another.
        self.start = vocabulary.end if stream else vocabulary.start

    @abc.abstractmethod
    def initial_state(self, rows: int) -> Any:
        """The state before any input."""

    @abc.abstractmethod
    def advance(self, state: Any, tokens: np.ndarray) -> tuple[Any, Any]:
        """Read one token in each row.

        Returns the next token's (batch, vocab) log-probabilities, and the new state.
        """

    @abc.abstractmethod
    def read(
        self,
        state: Any,
        inputs: np.ndarray,
        targets: np.ndarray,
        lengths: np.ndarray,
        workload: int = 0,
    ) -> tuple[Any, Any]:
        """Read each row up to its length.

        Returns the targets' (batch, time) log-probabilities, and the new state. `workload` is the
        number of tokens that the caller has to read in all, if it knows.
        """

    @abc.abstractmethod
    def map_state(self, function: Callable[..., Any], *states: Any) -> Any:
        """The state that `function` makes, array by array, from these."""

    def rows_of(self, state: Any, rows: Any) -> Any:
        """Rows may repeat or be dropped."""
        return self.map_state(lambda part: part[rows], state)

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A line in the order that it is read, between its start and end.

        All but the last are the inputs.
        """
        return np.concatenate(
            [[self.start], ids[::-1] if self.backwards else ids, [self.vocabulary.end]]
        ).astype(np.int32)


def read_in_sequence(
    network: Predictor, lines: Sequence[np.ndarray], state: Any
) -> tuple[list[np.ndarray], Any]:
    """One after another, from `state`.

    Returns each line's log-probabilities, and the last state.
    """
    joined = np.concatenate([_paired(line) for line in lines], axis=1)
    (log_probs,), state = _read_rows(
        network, [joined], (1, network.shapes[-1][1]), state, np.zeros(1, np.int64)
    )
    ends = np.cumsum([len(line) - 1 for line in lines[:-1]], dtype=np.int64)
    return np.split(log_probs, ends), state


def read_independently(
    network: Predictor, lines: Sequence[np.ndarray], batch_size: int | None
) -> list[np.ndarray]:
    """Each from the initial state.

    Lines go into the widest batch that they would fill well. The longest may need a narrower one.
    """
    openings, states, nodes = _read_beginnings(network, lines, batch_size)
    rests = [line[len(opening) :] for line, opening in zip(lines, openings, strict=True)]
    results = [np.array(opening) for opening in openings]
    lengths = np.array([len(rest) - 1 for rest in rests])
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    shapes = [(min(count, batch_size or count), window) for count, window in network.shapes]
    if batch_size and batch_size > shapes[0][0]:
        shapes.insert(0, (batch_size, shapes[0][1]))
    workload = int(lengths.sum())
    for rows, window in shapes:
        from_here = np.cumsum(lengths[order][::-1])[::-1]
        least_fill = 0.7 if rows > 200 else 0.2  # A narrow batch is slow even when full.
        fits = from_here >= least_fill * rows * lengths[order]
        first = fits.argmax() if fits.any() else len(order)
        order, chosen = np.split(order, [first])
        if chosen.size:
            pairs = [_paired(rests[index]) for index in chosen]
            found = _read_rows(network, pairs, (rows, window), states, nodes[chosen], workload)[0]
            for index, log_probs in zip(chosen, found, strict=True):
                results[index] = np.append(results[index], log_probs)
    return results


def _read_beginnings(
    network: Predictor, lines: Sequence[np.ndarray], batch_size: int | None
) -> tuple[list[list[float]], Any, np.ndarray]:
    """Read each distinct beginning once, for as long as that halves the work, as it long does in
    n-best lists.

    Returns each line's log-probabilities so far, the states that were reached, and each line's row
    of those.
    """
    openings: list[list[float]] = [[] for _ in lines]
    states = network.map_state(np.asarray, network.initial_state(1))
    nodes = np.zeros(len(lines), np.int64)
    most_rows = max(
        min(_SHARED_ROWS, batch_size or _SHARED_ROWS, _SHARED_LOGITS // len(network.vocabulary)), 1
    )
    live = np.arange(len(lines))
    depth = 0
    while len(live) >= (_LINES_TO_SHARE if depth else 2):
        tokens, targets = np.array([lines[index][depth : depth + 2] for index in live.tolist()]).T
        steps, taken = np.unique(
            np.column_stack([nodes[live], tokens]), axis=0, return_inverse=True
        )
        if depth and 2 * len(steps) > len(live):
            break
        rows = most_rows if depth else 1
        reached = []
        taken = taken.ravel()
        found = np.zeros(len(live))
        for start in range(0, len(steps), rows):
            parents, inputs = np.resize(steps[start : start + rows], (rows, 2)).T
            log_probs, state = network.advance(network.rows_of(states, parents), inputs)
            here = taken // rows == start // rows
            found[here] = np.asarray(log_probs)[taken[here] - start, targets[here]]
            reached.append(network.map_state(np.asarray, state))
        for index, log_prob in zip(live, found, strict=True):
            openings[index].append(log_prob)
        states = network.map_state(lambda *parts: np.concatenate(parts), *reached)
        nodes[live] = taken
        depth = depth + 1
        live = live[[len(lines[index]) > depth + 1 for index in live.tolist()]]
    return openings, states, nodes


def _paired(line: np.ndarray) -> np.ndarray:
    return np.stack([line[:-1], line[1:]])


def _laid_out(windows: Sequence[int], rows: int) -> tuple[np.ndarray, int]:
    """Each line's row and first window, taking the row that is free soonest; and the height."""
    free = [(0, row) for row in range(rows)]
    places = []
    for count in windows:
        first, row = free[0]
        heapq.heapreplace(free, (first + count, row))
        places.append((row, first))
    return np.array(places), max(free)[0]


def _restarted(is_fresh: np.ndarray, carried: Any, first: Any) -> Any:
    """It takes JAX's arrays too, and leaves them on their device."""
    is_fresh = is_fresh.reshape(-1, *[1] * (carried.ndim - 1))
    return carried * ~is_fresh + first * is_fresh


def _read_rows(
    network: Predictor,
    lines: Sequence[np.ndarray],
    shape: tuple[int, int],
    states: Any,
    nodes: np.ndarray,
    workload: int = 0,
) -> tuple[list[np.ndarray], Any]:
    """Each line is (inputs, targets) stacked, and starts from its node's row of `states`.

    A row of the batch takes another line in the window after one ends. Returns the targets'
    log-probabilities, and the last state.
    """
    rows, window = shape
    sizes = [line.shape[1] for line in lines]
    places, height = _laid_out([-(-size // window) for size in sizes], rows)
    spans = [
        np.s_[row, first * window : first * window + size]
        for (row, first), size in zip(places.tolist(), sizes, strict=True)
    ]
    inputs, targets, is_real = np.zeros((3, rows, height * window), np.int32)
    for span, line in zip(spans, lines, strict=True):
        inputs[span], targets[span] = line
        is_real[span] = 1
    lengths = is_real.reshape(rows, height, window).sum(axis=2, dtype=np.int32)
    starting = np.full((rows, height), -1)
    starting[*places.T] = nodes
    state = network.rows_of(states, starting[:, 0].clip(min=0))
    parts = []
    for turn in range(height):
        is_fresh = starting[:, turn] >= 0
        if turn and is_fresh.any():
            first = network.rows_of(states, starting[:, turn].clip(min=0))
            state = network.map_state(functools.partial(_restarted, is_fresh), state, first)
        now = np.s_[:, turn * window : (turn + 1) * window]
        part, state = network.read(state, inputs[now], targets[now], lengths[:, turn], workload)
        parts.append(part)
    log_probs = np.concatenate(parts, axis=1, dtype=np.float64)
    return [log_probs[span] for span in spans], state
