"""A language model's weights under PyTorch's names, as safetensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_LAYER_NAMES = {
    "input_weight": "weight_ih_l0",
    "hidden_weight": "weight_hh_l0",
    "hidden_bias": "bias_hh_l0",
    "weight": "linear.weight",
}


def state_dict(params: Mapping[str, Any]) -> dict[str, np.ndarray]:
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
    for key, layer in params.items():
        if key.startswith("layer_"):
            names = _LAYER_NAMES | {"bias": "linear.bias" if "weight" in layer else "bias_ih_l0"}
            if "hidden_weight" in layer:  # PyTorch's LSTM has two biases that are only ever added together.
                layer = {"hidden_bias": np.zeros_like(layer["bias"]), **layer}
            tensors |= {f"rnns.{key.removeprefix('layer_')}.{names[name]}": value for name, value in layer.items()}
    return {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}


def to_safetensors(params: Mapping[str, Any], metadata: Mapping[str, str]) -> bytes:
    from safetensors.numpy import save

    return save(state_dict(params), {"format": "pt", **metadata})
