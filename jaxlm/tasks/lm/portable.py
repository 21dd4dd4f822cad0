"""A language model's portable export, as onnxruntime runs it. Nothing here imports JAX."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from jaxlm.errors import UsageError
from jaxlm.onnx.portable import GRAPH, Session
from jaxlm.tasks.lm.methods import LanguageModelMethods, checked_places
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.predictor import Predictor

_MOST_LOGITS = 2**23  # In one run of the graph, which bounds its memory.
_FEWEST_TOKENS = 64  # Unless that would leave the products too small to be quick.

State = tuple[np.ndarray, ...]


class OnnxPredictor(Predictor):
    shapes: tuple[tuple[int, int], ...] = ((64, 12), (1, 64))

    def __init__(
        self, session: Session, vocabulary: Vocabulary, stream: bool, backwards: bool
    ) -> None:
        super().__init__(vocabulary, stream, backwards)
        self._session = session
        if "distributions" in session.inputs:  # Then a token has few logits.
            self.shapes = ((256, 8), *self.shapes)
            self._most_tokens = 2048
        else:
            self._most_tokens = max(_MOST_LOGITS // len(vocabulary), _FEWEST_TOKENS)

    def initial_state(self, rows: int) -> State:
        return tuple(
            np.zeros((rows, self._session.inputs[name][1]), np.float32)
            for name in self._session.state
        )

    def advance(self, state: State, tokens: np.ndarray) -> tuple[np.ndarray, State]:
        ids = tokens[:, None]
        ones = np.ones_like(tokens)
        log_probs, *new = self._session(["log_probs"], state, ids=ids, targets=ids, lengths=ones)
        return log_probs, tuple(new)

    def read(
        self,
        state: State,
        inputs: np.ndarray,
        targets: np.ndarray,
        lengths: np.ndarray,
        workload: int = 0,
    ) -> tuple[np.ndarray, State]:
        """Any shape will do here, so the rows and columns that are all padding are left out."""
        log_probs = np.zeros(inputs.shape, np.float32)
        state = self.map_state(np.copy, state)
        live = np.flatnonzero(lengths)
        time = int(lengths.max())
        runs = -(-len(live) * time // self._most_tokens)
        for rows in np.array_split(live, min(runs, len(live))) if runs else ():
            given = {
                "ids": inputs[rows, :time],
                "targets": targets[rows, :time],
                "lengths": lengths[rows],
                "distributions": [0],
            }
            found, *new = self._session(["target_log_probs"], self.rows_of(state, rows), **given)
            row, column = np.nonzero(np.arange(time) < lengths[rows, None])
            log_probs[rows[row], column] = found
            for whole, part in zip(state, new, strict=True):
                whole[rows] = part
        return log_probs, state

    def map_state(self, function: Callable[..., Any], *states: State) -> State:
        return tuple(map(function, *states))


class PortableLanguageModel(LanguageModelMethods):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        processor = TextProcessor.load(folder)
        stream = config.task == "awd"
        super().__init__(
            config,
            folder,
            processor,
            OnnxPredictor(
                Session(folder / GRAPH), processor.vocabulary, stream, config.data.backwards
            ),
        )

    def eval(
        self,
        *texts: Any,
        pairs: Any = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> dict[str, Any]:
        """Measure the accuracy on minimal pairs.

        Args:
            *texts: These are refused, since a perplexity needs the run folder.
            pairs: A file or folder, a list of them, or a data frame.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: The good and the bad column, with a comma between them.

        Returns:
            What `jaxlm eval --pairs` prints.

        Raises:
            UsageError: There are no pairs, or they cannot be read.
        """
        if pairs is None or texts:
            raise UsageError("an export can eval only --pairs; use score, or the run folder")
        return self._judge_pairs(pairs, format, text_column)

    def step(self, state: State, tokens: ArrayLike) -> tuple[np.ndarray, State]:
        """Read one token in each row.

        Args:
            state: What `initial_state`, `reorder` or the last step gave.
            tokens: An id for each row.

        Returns:
            The next token's log-probabilities, as (rows, vocabulary), and the new state.

        Raises:
            UsageError: An id is outside the vocabulary, or there is not one for each row.
        """
        ids = checked_places(tokens, len(self.tokens), "ids")
        if len(ids) != len(state[0]):
            raise UsageError(f"the state has {len(state[0])} rows; give one id for each")
        return self._network.advance(state, ids)

    def reorder(self, state: State, rows: ArrayLike) -> State:
        """Choose rows of a state, as a beam needs.

        Args:
            state: What `initial_state` or `step` gave.
            rows: For each new row, the old one. Rows may repeat or be dropped.

        Returns:
            The new state.

        Raises:
            UsageError: The state has no such row.
        """
        return self._network.rows_of(state, checked_places(rows, len(state[0]), "rows"))
