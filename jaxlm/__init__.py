"""Small recurrent text models in JAX and Flax. JAX itself is imported only when something needs it."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxlm.config import get_config
from jaxlm.errors import JaxlmError, UsageError

if TYPE_CHECKING:
    from jaxlm.tasks.runs import load, train

__all__ = ["JaxlmError", "UsageError", "get_config", "load", "train"]


def __getattr__(name: str) -> Any:
    if name in ("load", "train"):
        return getattr(importlib.import_module("jaxlm.tasks.runs"), name)
    raise AttributeError(f"module 'jaxlm' has no attribute {name!r}")
