"""All that the verbs ask of a language model, whether JAX or onnxruntime runs it."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlm.text.corpus.vocabulary import Vocabulary


class Predictor(abc.ABC):
    """A state is some arrays whose first axis is the batch. Any array may be JAX's, which `np.asarray` converts."""

    # (rows, window), down to one row. A batch is read a window at a time, so a few shapes serve lines of any length.
    shapes: tuple[tuple[int, int], ...]

    def __init__(self, vocabulary: Vocabulary, stream: bool, backwards: bool) -> None:
        self.vocabulary, self.stream, self.backwards = vocabulary, stream, backwards
        self.start = vocabulary.end if stream else vocabulary.start  # In a stream, a line follows the end of another.

    @abc.abstractmethod
    def initial_state(self, rows: int) -> Any:
        """The state before any input."""

    @abc.abstractmethod
    def advance(self, state: Any, tokens: np.ndarray) -> tuple[Any, Any]:
        """Read one token in each row. Returns the next token's (batch, vocab) log-probabilities, and the new state."""

    @abc.abstractmethod
    def read(
        self, state: Any, inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray, workload: int = 0
    ) -> tuple[Any, Any]:
        """Read each row up to its length. Returns the targets' (batch, time) log-probabilities, and the new state.

        `workload` is the number of tokens that the caller has to read in all, if it knows.
        """

    @abc.abstractmethod
    def map_state(self, function: Callable[..., Any], *states: Any) -> Any:
        """The state that `function` makes, array by array, from these."""

    def rows_of(self, state: Any, rows: Any) -> Any:
        """Rows may repeat or be dropped."""
        return self.map_state(lambda part: part[rows], state)

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A line in the order that it is read, between its start and end. All but the last are the inputs."""
        return np.concatenate([[self.start], ids[::-1] if self.backwards else ids, [self.vocabulary.end]]).astype(
            np.int32
        )
