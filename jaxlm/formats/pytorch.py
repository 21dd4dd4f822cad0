"""A language model's weights under PyTorch's names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def state_dict(params: Mapping[str, Any], cells: Sequence[Any]) -> dict[str, np.ndarray]:
    """For a module with `embedding`, a list `rnns` of one-layer `nn.LSTM`s or `nn.GRU`s, and a linear `decoder`."""
    embedding = params["embedding"]
    tensors = {
        "embedding.weight": embedding,
        "decoder.weight": params.get("softmax_weight", embedding),
        "decoder.bias": params.get("softmax_bias", np.zeros(len(embedding))),
    }
    if "cluster_weight" in params:
        tensors |= {"clusters.weight": params["cluster_weight"], "clusters.bias": params["cluster_bias"]}
    if projector := params.get("projector"):
        tensors |= {"projection.weight": projector["weight"], "norm.weight": projector["scale"]}
    tensors |= {f"context.{name}": value for name, value in params.get("context_layer", {}).items()}
    for depth, cell in enumerate(cells):
        tensors |= {f"rnns.{depth}.{name}": x for name, x in cell.torch_weights(params[f"layer_{depth}"]).items()}
    return {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}
