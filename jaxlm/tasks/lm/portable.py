"""What `jaxlm.load` returns for a language model's portable export."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from jaxlm.onnx.portable import GRAPH, Session
from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.tasks.lm.verbs import LanguageModelVerbs
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.vocabulary import Vocabulary

_MOST_LOGITS = 2**23  # In one run of the graph, which bounds its memory.
_FEWEST_TOKENS = 64  # Unless that would leave the products too small to be quick.

State = tuple[np.ndarray, ...]


class OnnxPredictor(Predictor):
    shapes = ((64, 12), (1, 64))

    def __init__(self, session: Session, vocabulary: Vocabulary, stream: bool, backwards: bool) -> None:
        super().__init__(vocabulary, stream, backwards)
        self._session = session

    def initial_state(self, rows: int) -> State:
        return tuple(np.zeros((rows, self._session.inputs[name][1]), np.float32) for name in self._session.state)

    def advance(self, state: State, tokens: np.ndarray) -> tuple[np.ndarray, State]:
        ids, ones = tokens[:, None], np.ones_like(tokens)
        log_probs, *new = self._session(["log_probs"], state, ids=ids, targets=ids, lengths=ones)
        return log_probs, tuple(new)

    def read(
        self, state: State, inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray, workload: int = 0
    ) -> tuple[np.ndarray, State]:
        """Any shape will do here, so the rows and columns that are all padding are left out."""
        log_probs, state = np.zeros(inputs.shape, np.float32), self.map_state(np.copy, state)
        live, time = np.flatnonzero(lengths), int(lengths.max())
        runs = -(-len(live) * time // max(_MOST_LOGITS // len(self.vocabulary), _FEWEST_TOKENS))
        for rows in np.array_split(live, min(runs, len(live))) if runs else ():
            given = {"ids": inputs[rows, :time], "targets": targets[rows, :time], "lengths": lengths[rows]}
            found, *new = self._session(["target_log_probs"], self.rows_of(state, rows), **given)
            row, column = np.nonzero(np.arange(time) < lengths[rows, None])
            log_probs[rows[row], column] = found
            for whole, part in zip(state, new, strict=True):
                whole[rows] = part
        return log_probs, state

    def map_state(self, function: Callable[..., Any], *states: State) -> State:
        return tuple(map(function, *states))


class PortableLanguageModel(LanguageModelVerbs):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        codec, stream = Codec.load(folder), config.task == "awd"
        super().__init__(
            config, codec, OnnxPredictor(Session(folder / GRAPH), codec.vocabulary, stream, config.data.backwards)
        )

    def step(self, state: State, tokens: ArrayLike) -> tuple[np.ndarray, State]:
        """Read one token in each row, and return the next token's log-probabilities and the new state."""
        return self._network.advance(state, np.asarray(tokens))

    def reorder(self, state: State, rows: ArrayLike) -> State:
        """The state whose row i is the old row `rows[i]`, as a beam needs. Rows may repeat or be dropped."""
        return self._network.rows_of(state, np.asarray(rows))
