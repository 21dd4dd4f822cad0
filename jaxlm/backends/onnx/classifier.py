"""A classifier in onnxruntime."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.onnx.session import OpenGraph
from jaxlm.onnx.classifier import classifier_graph, student_graph
from jaxlm.onnx.encoder import Stack
from jaxlm.onnx.graph import Weights
from jaxlm.store.export_folder import GRAPH
from jaxlm.text.batching.padding import padded
from jaxlm.text.corpus.vocabulary import Vocabulary


class OnnxClassifier:
    graphs = (GRAPH,)
    rows = 64

    @staticmethod
    def build(name: str, config: ConfigDict, params: Weights, int8: bool) -> bytes:
        stack = Stack.of(config.model, params)
        if config.train.teacher:
            return student_graph(params, stack, int8)
        positions = None if config.model.bidirectional else config.model.positions
        return classifier_graph(params, stack, positions, int8)

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, open_graph: OpenGraph) -> None:
        self._session = open_graph(GRAPH)

    def logits(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        ids, lengths = padded(lines, (len(lines), max(map(len, lines))))
        return self._session(["logits"], ids=ids, lengths=lengths)[0]
