"""The parts of the onnx library that write graphs. It is in an extra, so it is imported only when one is used."""

import importlib
from typing import Any

from jaxlm.errors import need_extra


class _Part:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> Any:
        if member.startswith("_"):
            raise AttributeError(member)
        need_extra("onnx", "writing an ONNX graph", "onnx")
        return getattr(getattr(importlib.import_module("onnx"), self._name), member)


TensorProto, helper, numpy_helper = _Part("TensorProto"), _Part("helper"), _Part("numpy_helper")
