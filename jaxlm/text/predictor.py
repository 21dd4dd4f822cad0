"""All that is asked of a language model, whoever runs it, and reading many lines through one."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxlm.text.batching.padding import padded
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
    rows = [_paired(line) for line in lines]
    (joined,), state = _read_rows(
        network, [np.concatenate(rows, axis=1)], network.shapes[-1], state
    )
    return np.split(joined, np.cumsum([row.shape[1] for row in rows[:-1]], dtype=np.int64)), state


def read_independently(
    network: Predictor, lines: Sequence[np.ndarray], batch_size: int | None
) -> list[np.ndarray]:
    """Each from the initial state.

    The longest go first, in the widest batch that would be about a quarter full.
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
    while order.size:
        shape = next(
            s for s in shapes if 4 * lengths[order[: s[0]]].sum() >= s[0] * lengths[order[0]]
        )
        chosen = order[: shape[0]]
        order = order[shape[0] :]
        state = network.rows_of(states, np.resize(nodes[chosen], shape[0]))
        found, _ = _read_rows(
            network, [_paired(rests[index]) for index in chosen], shape, state, workload
        )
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


def _read_rows(
    network: Predictor,
    rows: Sequence[np.ndarray],
    shape: tuple[int, int],
    state: Any,
    workload: int = 0,
) -> tuple[list[np.ndarray], Any]:
    """Each row is (inputs, targets) stacked.

    Returns the targets' log-probabilities, and the new state.
    """
    count, window = shape
    width = -(-max(row.shape[1] for row in rows) // window) * window
    (all_inputs, lengths), (all_targets, _) = (
        padded([row[side] for row in rows], (count, width)) for side in (0, 1)
    )
    parts = []
    for start in range(0, width, window):
        inputs = all_inputs[:, start : start + window]
        targets = all_targets[:, start : start + window]
        left = np.clip(lengths - start, 0, window)
        part, state = network.read(state, inputs, targets, left, workload)
        parts.append(part)
    log_probs = np.concatenate(parts, axis=1, dtype=np.float64)
    return [log_probs[index, : row.shape[1]] for index, row in enumerate(rows)], state
