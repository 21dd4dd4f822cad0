"""A BERT or RoBERTa encoder's weights, as Hugging Face stores them, as an ONNX graph with int8
products.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm.onnx.graph import INT64, RUNTIME, Graph, integers, number

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa counts positions from after its padding id."""
    return 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1


def bert_graph(weights: Mapping[str, np.ndarray], config: Mapping[str, Any]) -> bytes:
    """From `ids` of (batch, time), with no padding, and `positions` of (time,), to each token's
    `features`.
    """
    g = Graph(int8=True)
    heads = config["num_attention_heads"]
    scale = number((config["hidden_size"] / heads) ** -0.5)

    def linear(x: str, name: str) -> str:
        return g.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def normalised(x: str, added: str, name: str) -> str:
        affine = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        epsilon = config["layer_norm_eps"]
        return g("LayerNormalization", g("Add", x, added), *affine, epsilon=epsilon)

    def by_head(x: str, name: str, order: list[int]) -> str:
        return g("Transpose", g("Reshape", linear(x, name), integers(0, 0, heads, -1)), perm=order)

    places = weights["embeddings.position_embeddings.weight"][first_position(config) :]
    places = places + weights["embeddings.token_type_embeddings.weight"][0]
    words = g("Gather", weights["embeddings.word_embeddings.weight"], g.input("ids", None, INT64))
    x = normalised(words, g("Gather", places, g.input("positions", None, INT64)), "embeddings")
    for depth in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{depth}"
        query = by_head(x, f"{layer}.attention.self.query", [0, 2, 1, 3])
        key = by_head(x, f"{layer}.attention.self.key", [0, 2, 3, 1])
        value = by_head(x, f"{layer}.attention.self.value", [0, 2, 1, 3])
        shares = g("Softmax", g("Mul", g("MatMul", query, key), scale), axis=-1)
        attended = g("Transpose", g("MatMul", shares, value), perm=[0, 2, 1, 3])
        attended = g("Reshape", attended, integers(0, 0, -1))
        attended = linear(attended, f"{layer}.attention.output.dense")
        x = normalised(x, attended, f"{layer}.attention.output")
        widened = g("Gelu", linear(x, f"{layer}.intermediate.dense"), domain=RUNTIME)
        x = normalised(x, linear(widened, f"{layer}.output.dense"), f"{layer}.output")
    g.output("features", x, None)
    return g.finished("encoder", opset=17)
