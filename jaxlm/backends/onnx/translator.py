"""A translator in onnxruntime."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.onnx.session import OpenGraph
from jaxlm.inference.translator.beam import Hypotheses, Next
from jaxlm.onnx.graph import Weights
from jaxlm.onnx.translator import Layout, decoder_graph, encoder_graph
from jaxlm.store.export_folder import DECODER, ENCODER
from jaxlm.text.batching.padding import padded
from jaxlm.text.corpus.vocabulary import Vocabulary


class _State(NamedTuple):
    memory: dict[str, np.ndarray]  # What the decoder attends to. It is empty without attention.
    layers: list[np.ndarray]


class OnnxTranslator:
    graphs = (ENCODER, DECODER)
    hypotheses = 320

    @staticmethod
    def build(name: str, config: ConfigDict, params: Weights, int8: bool) -> bytes:
        graph = encoder_graph if name == ENCODER else decoder_graph
        return graph(params, Layout.of(config.model), int8)

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, open_graph: OpenGraph) -> None:
        self._encoder = open_graph(ENCODER)
        self._decoder = open_graph(DECODER)

    def encode(self, sources: Sequence[np.ndarray], beam: int) -> _State:
        ids, lengths = padded(sources, (len(sources), max(map(len, sources))))
        names = self._encoder.outputs
        memory = dict(zip(names, self._encoder(names, ids=ids, lengths=lengths), strict=True))
        layers = [memory.pop(name) for name in self._decoder.state]
        return _State(memory, layers)

    def step(self, state: _State, given: Hypotheses, count: int | None) -> Next:
        """Hypotheses with one origin share its largest product."""
        kept, parents = np.unique(given.origins, return_inverse=True)
        wanted = ["log_probs", "best_tokens", *(["attention"] if state.memory else [])]
        inputs = {"tokens": given.tokens, "parents": parents, "lines": given.lines}
        layers = [part[kept] for part in state.layers]
        said = self._decoder(wanted, layers, count=[count or 1], **inputs, **state.memory)
        every, tokens, *seen = said[: len(wanted)]
        if count is None:
            tokens = np.indices(every.shape)[1]
        rows = np.arange(len(every))
        attention = seen[0] if seen else every[:, :0]
        state = state._replace(layers=said[len(wanted) :])
        return Next(
            tokens, every[rows[:, None], tokens], every[rows, given.asked], attention, state
        )
