"""All that is asked of a language model, whoever runs it, and reading many lines through one."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.text.corpus.vocabulary import Vocabulary

LINES_TO_SHARE = 512  # For fewer, a step through shared beginnings costs more than it saves.

State = tuple[np.ndarray, ...]  # The first axis of each array is the batch.


def rows_of(state: State, rows: Any) -> State:
    """Rows may repeat or be dropped."""
    return tuple(part[rows] for part in state)


def joined(states: Sequence[State]) -> State:
    """The rows of each, one after another."""
    return tuple(map(np.concatenate, zip(*states, strict=True)))


def start_id(config: ConfigDict, vocabulary: Vocabulary) -> int:
    """In a stream, a line follows the end of another."""
    return vocabulary.end if config.task == "awd" else vocabulary.start


class Predictor(abc.ABC):
    """A language model's backend. It takes and gives NumPy's arrays, of any shape."""

    rows: int  # The most lines that it reads together.
    first_state: State  # One row of the state before any input.

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.stream = config.task == "awd"
        self.backwards = config.data.backwards
        self.start = start_id(config, vocabulary)

    @abc.abstractmethod
    def advance(self, state: State, tokens: np.ndarray) -> tuple[np.ndarray, State]:
        """Read one token in each row.

        Returns the next token's (batch, vocab) log-probabilities, and the new state.
        """

    @abc.abstractmethod
    def read(
        self, state: State, inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, State]:
        """Read each row up to its length, which is at least 1.

        Returns the log-probability of each real target, row after row, and the new state.
        """

    @abc.abstractmethod
    def window_length(self, rows: int) -> int:
        """The most tokens that `read` is to be given in each of so many rows."""

    def initial_state(self, rows: int) -> State:
        """The state before any input."""
        return rows_of(self.first_state, np.zeros(rows, int))

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A line in the order that it is read, between its start and end.

        All but the last are the inputs.
        """
        line = np.empty(len(ids) + 2, np.int32)
        line[0] = self.start
        line[1:-1] = ids[::-1] if self.backwards else ids
        line[-1] = self.vocabulary.end
        return line


def read_in_sequence(
    network: Predictor, lines: Sequence[np.ndarray], state: State
) -> tuple[list[np.ndarray], State]:
    """One after another, from `state`.

    Returns each line's log-probabilities, and the last state.
    """
    reading = _Reading(network, lines)
    state = reading.read_rows(reading.starts[:1], reading.ends[-1:], state)
    return reading.by_line(), state


def read_side_by_side(
    network: Predictor, columns: Sequence[np.ndarray], state: State
) -> tuple[np.ndarray, State]:
    """Each from its own row of `state`. The longest come first.

    Returns all the log-probabilities, and a state whose first rows follow the longest.
    """
    reading = _Reading(network, columns)
    state = reading.read_rows(reading.starts, reading.ends, state)
    return reading.log_probs, state


def read_independently(
    network: Predictor, lines: Sequence[np.ndarray], batch_size: int | None
) -> list[np.ndarray]:
    """Each from the initial state, in a batch with lines of like length."""
    if not lines:
        return []
    rows = min(batch_size or network.rows, network.rows)
    reading = _Reading(network, lines)
    places, states, nodes = reading.read_beginnings(rows)
    left = reading.ends - places
    order = np.argsort(-left, kind="stable")[: np.count_nonzero(left)]
    for first in range(0, len(order), rows):
        chosen = order[first : first + rows]
        reading.read_rows(places[chosen], reading.ends[chosen], rows_of(states, nodes[chosen]))
    return reading.by_line()


class _Reading:
    """Framed lines, laid end to end, with room for each target's log-probability."""

    def __init__(self, network: Predictor, lines: Sequence[np.ndarray]) -> None:
        self.network = network
        self.inputs = np.concatenate([line[:-1] for line in lines], dtype=np.int64)
        self.targets = np.concatenate([line[1:] for line in lines], dtype=np.int64)
        self.log_probs = np.zeros(len(self.targets))
        sizes = np.fromiter(map(len, lines), np.int64) - 1
        self.ends = sizes.cumsum()
        self.starts = self.ends - sizes

    def by_line(self) -> list[np.ndarray]:
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [self.log_probs[start:end] for start, end in spans]

    def read_rows(self, places: np.ndarray, ends: np.ndarray, state: State) -> State:
        """Read from each place to its end, a window at a time. The longest comes first.

        A row is dropped once it has ended. Returns the state after the last window.
        """
        while live := int(np.count_nonzero(places < ends)):
            places = places[:live]
            ends = ends[:live]
            left = ends - places
            # At least half of the rows fill the window, so little of it is padding.
            steps = np.arange(min(self.network.window_length(live), left[(live - 1) // 2]))
            window = places[:, None] + steps
            inputs = self.inputs.take(window, mode="clip")
            targets = self.targets.take(window, mode="clip")
            lengths = np.minimum(left, len(steps))
            found, state = self.network.read(rows_of(state, slice(live)), inputs, targets, lengths)
            self.log_probs[window[steps < lengths[:, None]]] = found
            places = places + lengths
        return state

    def read_beginnings(self, most_rows: int) -> tuple[np.ndarray, State, np.ndarray]:
        """Read each distinct beginning once, for as long as that halves the work, as it long does
        in n-best lists.

        Returns each line's next place, the states that were reached, and each line's row of those.
        """
        words = len(self.network.vocabulary)
        places = self.starts.copy()
        states = self.network.initial_state(1)
        nodes = np.zeros(len(places), np.int64)
        live = np.arange(len(places))
        while len(live) >= LINES_TO_SHARE:
            now = places[live]
            beginnings = nodes[live] * words + self.targets[now]
            _, leaders, taken = np.unique(beginnings, return_index=True, return_inverse=True)
            if 2 * len(leaders) > len(live):
                break
            reached = []
            for first in range(0, len(leaders), most_rows):
                chosen = live[leaders[first : first + most_rows]]
                state = rows_of(states, nodes[chosen])
                reached.append(self.read_rows(places[chosen], places[chosen] + 1, state))
            self.log_probs[now] = self.log_probs[now[leaders]][taken]
            states = joined(reached)
            nodes[live] = taken
            places[live] += 1
            live = live[places[live] < self.ends[live]]
        return places, states, nodes
