"""A BERT, RoBERTa or MPNet encoder's weights, as Hugging Face stores them, as an ONNX graph."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm.onnx.graph import RUNTIME, Graph, integers, number, rounded
from jaxlm.onnx.messages import INT64

MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert", "mpnet")
MOST_TOKENS = 256
# Other spellings of the weights' names: a task's prefix, TensorFlow's and MPNet's.
_RENAMED = {
    r"^(bert|roberta|mpnet)\.": "",
    r"LayerNorm\.gamma": "LayerNorm.weight",
    r"LayerNorm\.beta": "LayerNorm.bias",
    r"attn\.q\.": "self.query.",
    r"attn\.k\.": "self.key.",
    r"attn\.v\.": "self.value.",
    r"attn\.o\.": "output.dense.",
    r"attention\.LayerNorm": "attention.output.LayerNorm",
}


def _usual_name(name: str) -> str:
    for pattern, usual in _RENAMED.items():
        name = re.sub(pattern, usual, name)
    return name


def _distance_buckets() -> np.ndarray:
    """MPNet's (query, key) table: each way, one for each of 8 near tokens and 8 for the others."""
    offsets = np.arange(MOST_TOKENS) - np.arange(MOST_TOKENS)[:, None]
    distances = abs(offsets)
    far = np.minimum(8 + 2 * np.log2(np.maximum(distances, 8) / 8), 15).astype(int)
    return 16 * (offsets > 0) + np.where(distances < 8, distances, far)


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa and MPNet count positions from after the padding id."""
    return config["pad_token_id"] + 1 if config.get("model_type") in MODEL_TYPES[1:] else 0


def bert_graph(stored: Mapping[str, np.ndarray], config: Mapping[str, Any], int8: bool) -> bytes:
    """From `ids` of (batch, time), with no padding, and `positions` of (time,), to each token's
    `features`.
    """
    g = Graph(int8)
    weights = {_usual_name(name): x.astype(np.float32) for name, x in stored.items()}
    heads = config["num_attention_heads"]
    scale = number((config["hidden_size"] / heads) ** -0.5)

    def linear(x: str, name: str) -> str:
        weight = weights[f"{name}.weight"]
        bias = weights[f"{name}.bias"]
        if not g.int8:
            return g.linear(x, weight, bias)
        # One scale for the whole batch takes fewer passes, and stored students were taught so.
        values, scales = rounded(weight)
        return g("DynamicQuantizeMatMul", x, values.T, scales, "", bias, domain=RUNTIME)

    def normalised(x: str, added: str, name: str) -> str:
        affine = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        epsilon = config["layer_norm_eps"]
        return g("LayerNormalization", g("Add", x, added), *affine, epsilon=epsilon)

    def by_head(x: str, name: str, order: list[int]) -> str:
        return g("Transpose", g("Reshape", linear(x, name), integers(0, 0, heads, -1)), perm=order)

    places = weights["embeddings.position_embeddings.weight"][first_position(config) :]
    positions = g.input("positions", None, INT64)
    by_distance = None
    if config["model_type"] == "mpnet":
        table = weights["encoder.relative_attention_bias.weight"].T[:, _distance_buckets()]
        by_distance = g("Gather", g("Gather", table, positions, axis=1), positions, axis=2)
    else:
        places = places + weights["embeddings.token_type_embeddings.weight"][0]
    words = g("Gather", weights["embeddings.word_embeddings.weight"], g.input("ids", None, INT64))
    x = normalised(words, g("Gather", places, positions), "embeddings")
    for depth in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{depth}"
        query = by_head(x, f"{layer}.attention.self.query", [0, 2, 1, 3])
        key = by_head(x, f"{layer}.attention.self.key", [0, 2, 3, 1])
        value = by_head(x, f"{layer}.attention.self.value", [0, 2, 1, 3])
        scores = g("Mul", g("MatMul", query, key), scale)
        shares = g("Softmax", g("Add", scores, by_distance) if by_distance else scores, axis=-1)
        attended = g("Transpose", g("MatMul", shares, value), perm=[0, 2, 1, 3])
        attended = g("Reshape", attended, integers(0, 0, -1))
        attended = linear(attended, f"{layer}.attention.output.dense")
        x = normalised(x, attended, f"{layer}.attention.output")
        widened = g("Gelu", linear(x, f"{layer}.intermediate.dense"), domain=RUNTIME)
        x = normalised(x, linear(widened, f"{layer}.output.dense"), f"{layer}.output")
    g.output("features", x, None)
    return g.finished("encoder", opset=17)
