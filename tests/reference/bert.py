"""BERT's encoder (Devlin et al., 2019), on weights named as Hugging Face stores them."""

import numpy as np
from scipy import special


def features(weights, config, ids, first_position):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T.astype(np.float64) + weights[f"{name}.bias"]

    def normalised(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(
            x.var(axis=1, keepdims=True) + config["layer_norm_eps"]
        )
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": first_position + np.arange(len(ids)), "token_type": 0}
    x = sum(
        weights[f"embeddings.{table}_embeddings.weight"][row].astype(np.float64)
        for table, row in rows.items()
    )
    x = normalised(x, "embeddings")
    for layer in (f"encoder.layer.{depth}" for depth in range(config["num_hidden_layers"])):
        parts = (linear(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value"))
        heads = zip(
            *(np.split(part, config["num_attention_heads"], axis=1) for part in parts), strict=True
        )
        attended = np.hstack(
            [special.softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v for q, k, v in heads]
        )
        x = normalised(
            x + linear(attended, f"{layer}.attention.output.dense"), f"{layer}.attention.output"
        )
        wide = linear(x, f"{layer}.intermediate.dense")
        x = normalised(
            x + linear(wide * special.ndtr(wide), f"{layer}.output.dense"), f"{layer}.output"
        )
    return x
