"""A BERT or RoBERTa encoder's weights, as Hugging Face stores them, as an ONNX graph with int8 products."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm.formats.onnx_layers import RUNTIME, rounded
from jaxlm.formats.onnx_library import TensorProto, helper
from jaxlm.formats.onnx_step import Graph

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa counts positions from after its padding id."""
    return 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1


def bert_graph(weights: Mapping[str, np.ndarray], config: Mapping[str, Any]) -> bytes:
    """From `ids` of (batch, time), with no padding, and `positions` of (time,), to each token's `features`."""
    g, heads, size = Graph(), config["num_attention_heads"], config["hidden_size"]

    def linear(x: str, name: str) -> str:
        values, scales = rounded(weights[f"{name}.weight"])
        return g("DynamicQuantizeMatMul", x, values.T, scales, "", weights[f"{name}.bias"], domain=RUNTIME)

    def normalised(x: str, added: str, name: str) -> str:
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return g("LayerNormalization", g("Add", x, added), scale, shift, epsilon=config["layer_norm_eps"])

    def by_head(x: str, name: str, order: list[int]) -> str:
        return g("Transpose", g("Reshape", linear(x, name), np.array([0, 0, heads, -1])), perm=order)

    places = weights["embeddings.position_embeddings.weight"] + weights["embeddings.token_type_embeddings.weight"][0]
    words = g("Gather", weights["embeddings.word_embeddings.weight"], "ids")
    x = normalised(words, g("Gather", places[first_position(config) :], "positions"), "embeddings")
    for layer in (f"encoder.layer.{depth}" for depth in range(config["num_hidden_layers"])):
        query, value = (by_head(x, f"{layer}.attention.self.{part}", [0, 2, 1, 3]) for part in ("query", "value"))
        scores = g("MatMul", query, by_head(x, f"{layer}.attention.self.key", [0, 2, 3, 1]))
        shares = g("Softmax", g("Mul", scores, np.array((size / heads) ** -0.5, np.float32)), axis=-1)
        attended = g("Reshape", g("Transpose", g("MatMul", shares, value), perm=[0, 2, 1, 3]), np.array([0, 0, -1]))
        x = normalised(x, linear(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        widened = g("Gelu", linear(x, f"{layer}.intermediate.dense"), domain=RUNTIME)
        x = normalised(x, linear(widened, f"{layer}.output.dense"), f"{layer}.output")
    g("Identity", x, name="features")
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, None) for name in ("ids", "positions")]
    outputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, None)]
    return g.model("encoder", inputs, outputs, {"": 17, RUNTIME: 1}, 8).SerializeToString()
