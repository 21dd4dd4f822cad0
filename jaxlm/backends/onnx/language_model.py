"""A language model in onnxruntime."""

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.onnx.session import OpenGraph
from jaxlm.store.export_folder import GRAPH
from jaxlm.store.progress import Tree
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.predictor import Predictor, State

_MOST_LOGITS = 2**21  # In one run of the graph, so that they stay in the cache.
_FEWEST_TOKENS = 64  # Unless that would leave the products too small to be quick.
MOST_TOKENS = 1024  # With more, the sums that feed the gates would not stay in the cache.
_MOST_ROWS = 128


class OnnxPredictor(Predictor):
    graphs = (GRAPH,)

    @staticmethod
    def build(name: str, config: ConfigDict, params: Tree, int8: bool) -> bytes:
        # An export has its graph already, and starts sooner without these.
        from jaxlm.onnx.encoder import Stack
        from jaxlm.onnx.language_model import LanguageModelGraph

        stack = Stack.of(config.model, params)
        return LanguageModelGraph(params, stack, config.model.adaptive_cutoffs, int8).sequences()

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, open_graph: OpenGraph) -> None:
        super().__init__(config, vocabulary)
        self._session = open_graph(GRAPH)
        inputs = self._session.inputs
        widths = [inputs[name][1] for name in self._session.state]
        self.first_state = tuple(np.zeros((1, width), np.float32) for width in widths)
        self._tokens = MOST_TOKENS
        if "distributions" not in inputs:  # With that, a token has few logits.
            self._tokens = min(max(_MOST_LOGITS // len(vocabulary), _FEWEST_TOKENS), MOST_TOKENS)
        self.rows = min(self._tokens // 2, _MOST_ROWS)

    def window_length(self, rows: int) -> int:
        return max(self._tokens // rows, 1)

    def advance(self, state: State, tokens: np.ndarray) -> tuple[np.ndarray, State]:
        ids = tokens[:, None]
        ones = np.ones_like(tokens)
        log_probs, *new = self._session(["log_probs"], state, ids=ids, targets=ids, lengths=ones)
        return log_probs, tuple(new)

    def read(
        self, state: State, inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, State]:
        given = {"ids": inputs, "targets": targets, "lengths": lengths, "distributions": [0]}
        log_probs, *new = self._session(["target_log_probs"], state, **given)
        return log_probs, tuple(new)
