"""A language model's weights under PyTorch's names, and as fastai and awd-lstm-lm save them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import FileError, UsageError
from jaxlm.formats.pickles import Inert, Tensor, unreadable

_LAYER = re.compile(r"rnns\.(\d+)\.(?:.*\.)?((?:weight|bias)(?:_[ih]h_l0)?)(_reverse)?(_raw)?$")
_CELLS = {4: "lstm", 3: "gru"}


def state_dict(params: Mapping[str, Any], cells: Sequence[Any]) -> dict[str, np.ndarray]:
    """For a module with `embedding`, a list `rnns` of one-layer `nn.LSTM`s or `nn.GRU`s, and a
    linear `decoder`.
    """
    embedding = params["embedding"]
    tensors = {
        "embedding.weight": embedding,
        "decoder.weight": params.get("softmax_weight", embedding),
        "decoder.bias": params.get("softmax_bias", np.zeros(len(embedding))),
    }
    if "cluster_weight" in params:
        tensors |= {
            "clusters.weight": params["cluster_weight"],
            "clusters.bias": params["cluster_bias"],
        }
    projector = params.get("projector")
    if projector:
        tensors |= {"projection.weight": projector["weight"], "norm.weight": projector["scale"]}
    tensors |= {f"context.{name}": value for name, value in params.get("context_layer", {}).items()}
    for depth, cell in enumerate(cells):
        tensors |= {
            f"rnns.{depth}.{name}": x
            for name, x in cell.torch_weights(params[f"layer_{depth}"]).items()
        }
    return {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}


class Imported(NamedTuple):
    """Another tool's weights, under our names."""

    params: dict[str, Any]
    settings: dict[str, Any]  # The `model.*` keys that they need.
    has_softmax: bool


def _attributes(found: Any) -> dict[Any, Any]:
    found = found.state if isinstance(found, Inert) else found
    return found if isinstance(found, dict) else {}


def _leaves(found: Any, name: str, seen: set[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each tensor by its name in a state dictionary, and a softmax's `splits`.

    Optimizers are left out.
    """
    if isinstance(found, Tensor) or name.endswith("splits"):
        yield name, found
    elif id(found) not in seen and depth < 40:
        attributes = _attributes(found)
        # A parameter has its tensor first, in one of these.
        if isinstance(found, Inert) and not attributes:
            parts = [*found.arguments, *(found.state if isinstance(found.state, tuple) else ())]
            yield from [(name, part) for part in parts if isinstance(part, Tensor)][:1]
            return
        seen.add(id(found))
        children = (
            [("", item) for item in found]
            if isinstance(found, list | tuple)
            else attributes.items()
        )
        for key, child in children:
            if isinstance(key, str) and "param_groups" not in attributes and key != "opt":
                inner = name if key in ("", "_modules", "_parameters") else f"{name}.{key}"
                yield from _leaves(child, inner, seen, depth + 1)


def read_weights(name: str, found: Any) -> Imported:
    """From a state dictionary, one saved with its optimizer, a whole model, or [model, criterion,
    optimizer].
    """
    try:
        return _convert(name, dict(_leaves(found, "", set())))
    except UsageError:
        raise
    except Exception as error:
        raise unreadable(name, error) from None


def _convert(name: str, leaves: dict[str, Any]) -> Imported:
    def named(ending: str) -> Any:
        leaf = next((leaf for key, leaf in leaves.items() if key.endswith(f".{ending}")), None)
        return leaf.array() if isinstance(leaf, Tensor) else leaf

    layers: dict[int, dict[str, np.ndarray]] = {}
    # The other copy has had dropout applied.
    for key in sorted(leaves, key=lambda key: key.endswith("_raw")):
        match = _LAYER.search(key)
        if match:
            if match[3]:
                raise FileError(name, "is a bidirectional encoder; import a one-way language model")
            layers.setdefault(int(match[1]), {})[match[2]] = leaves[key].array()
    embedding = named("encoder.weight")
    if embedding is None or not layers:
        raise FileError(
            name, "holds no AWD-LSTM; give a language model saved by fastai or awd-lstm-lm"
        )
    params: dict[str, Any] = {"embedding": embedding}
    for depth in range(len(layers)):
        cell, params[f"layer_{depth}"] = _layer(layers[depth])
    weight = named("decoder.weight")
    bias = named("decoder.bias")
    if weight is not None and not np.array_equal(weight, embedding):
        params["softmax_weight"] = weight
    if bias is not None:
        params["softmax_bias"] = bias
    cutoffs = (named("splits") or [])[1:-1]
    if cutoffs:  # awd-lstm-lm counts its clusters from the last row.
        params |= {
            "cluster_weight": named("tail_vectors")[::-1],
            "cluster_bias": named("tail_bias")[::-1],
        }
    settings = {"cell": cell, "layers": len(layers), "embedding_size": embedding.shape[1]}
    settings |= {"hidden_size": len(params["layer_0"]["bias"]) // (4 if cell == "lstm" else 3)}
    settings |= {"tie_weights": "softmax_weight" not in params, "output_bias": bias is not None}
    return Imported(
        params, settings | {"adaptive_cutoffs": ",".join(map(str, cutoffs))}, weight is not None
    )


def _layer(theirs: dict[str, np.ndarray]) -> tuple[str, dict[str, np.ndarray]]:
    if "weight" in theirs:
        return "qrnn", {"weight": theirs["weight"], "bias": theirs["bias"]}
    ours = {"input_weight": theirs["weight_ih_l0"], "hidden_weight": theirs["weight_hh_l0"]}
    cell = _CELLS[len(ours["hidden_weight"]) // ours["hidden_weight"].shape[1]]
    if cell == "gru":
        return cell, ours | {"bias": theirs["bias_ih_l0"], "hidden_bias": theirs["bias_hh_l0"]}
    return cell, ours | {"bias": theirs["bias_ih_l0"] + theirs["bias_hh_l0"]}


def read_words(name: str, found: Any) -> list[str]:
    """From a list, one of fastai's list or vocabulary objects, or awd-lstm-lm's corpus."""
    for key in ("dictionary", "idx2word", "itos", "items"):
        found = _attributes(found).get(key, found)
    found = found.items if isinstance(found, Inert) else found
    is_list = isinstance(found, list | tuple) and found
    if not is_list or not all(isinstance(word, str) for word in found):
        raise FileError(
            name, "holds no word list; give fastai's itos .pkl file, or awd-lstm-lm's corpus.*.data"
        )
    return list(found)
