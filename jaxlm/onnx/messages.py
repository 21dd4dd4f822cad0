"""The protobuf messages that an ONNX file is made of."""

import importlib.machinery
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

Shape = Sequence[int | str | None] | None
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9}
FLOAT = _TYPES["float32"]
INT32 = _TYPES["int32"]
INT64 = _TYPES["int64"]
BOOL = _TYPES["bool"]


def _schema() -> Any:
    """Only this module of `onnx`. The whole package takes as long to import as a model to load."""
    package: Any = importlib.util.find_spec("onnx")
    folders = package.submodule_search_locations
    spec: Any = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", folders)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


schema = _schema()


def attribute(name: str, value: Any) -> Any:
    """A number, a list of whole numbers, or a graph."""
    if isinstance(value, int):
        return schema.AttributeProto(name=name, type="INT", i=value)
    if isinstance(value, float):
        return schema.AttributeProto(name=name, type="FLOAT", f=value)
    if isinstance(value, list | tuple):
        return schema.AttributeProto(name=name, type="INTS", ints=value)
    return schema.AttributeProto(name=name, type="GRAPH", g=value)


def declared(name: str, kind: int, shape: Shape) -> Any:
    """An input or an output. A size is a number, a name, or None if it is not known."""
    tensor: dict[str, Any] = {"elem_type": kind}
    if shape is not None:
        sizes = [{"dim_param" if isinstance(size, str) else "dim_value": size} for size in shape]
        tensor["shape"] = {"dim": sizes}
    return schema.ValueInfoProto(name=name, type={"tensor_type": tensor})


def add_constant(graph: Any, array: np.ndarray, name: str) -> None:
    kind = _TYPES[array.dtype.name]
    graph.initializer.add(name=name, dims=array.shape, data_type=kind, raw_data=array.tobytes())
