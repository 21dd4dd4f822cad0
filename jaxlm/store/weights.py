"""Weights as nested dictionaries of arrays, and reading them without JAX."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxlm.forks import was_forked_from_tensorstore
from jaxlm.store.progress import Tree

_DICTIONARY_KEY = 2  # Orbax's number for that kind of key.


def flattened(weights: Tree, prefix: str = "") -> dict[str, Any]:
    """Each array by its path, such as `layer_0/bias`, in the order of the keys."""
    flat: dict[str, Any] = {}
    for name, value in sorted(weights.items(), key=lambda item: str(item[0])):
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{name}/")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def nested(flat: Mapping[str, Any]) -> Tree:
    weights: Tree = {}
    for path, value in flat.items():
        *parents, name = path.split("/")
        branch = weights
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return weights


def mapped(function: Callable[[Any], Any], weights: Tree) -> Tree:
    if not isinstance(weights, Mapping):
        return function(weights)
    return {name: mapped(function, value) for name, value in weights.items()}


def in_float32(weights: Tree) -> Tree:
    """As NumPy's arrays."""
    return mapped(lambda array: np.asarray(array, np.float32), weights)


def read_plain(folder: Path) -> Tree | None:
    """What Orbax wrote there. It is None unless that is only dictionaries of NumPy's arrays."""
    if was_forked_from_tensorstore():  # It would abort here, so a new process does the reading.
        command = [sys.executable, "-P", "-m", __name__, str(folder)]
        paths = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        found = subprocess.run(command, stdout=subprocess.PIPE, env=paths, check=True).stdout
        return nested(safetensors.numpy.load(found)) or None
    import tensorstore

    base = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}
    flat = {}
    for entry in json.loads((folder / "_METADATA").read_bytes())["tree_metadata"].values():
        keys = [str(part["key"]) for part in entry["key_metadata"]]
        kinds = {part["key_type"] for part in entry["key_metadata"]}
        is_array = entry["value_metadata"]["value_type"] == "np.ndarray"
        if not is_array or kinds != {_DICTIONARY_KEY} or "/" in "".join(keys):
            return None
        stored = tensorstore.open({"driver": "zarr", "kvstore": base | {"path": ".".join(keys)}})
        flat["/".join(keys)] = stored.result().read().result()
    return nested(flat)


if __name__ == "__main__":
    arrays = flattened(read_plain(Path(sys.argv[1])) or {})
    sys.stdout.buffer.write(safetensors.numpy.save(arrays))
