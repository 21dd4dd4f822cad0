"""The systems, each of which joins text, a model and a loss; and what it takes to write another."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxlm.tasks.common.system import System
    from jaxlm.training.runner import evaluate_once
    from jaxlm.training.task import Plan, Rows, Stage, Task

__all__ = ["Plan", "Rows", "Stage", "System", "Task", "evaluate_once"]
_HOMES = {
    "System": "tasks.common.system",
    "evaluate_once": "training.runner",
}


def __getattr__(name: str) -> Any:
    """Each is imported when it is asked for, since a portable model runs without JAX."""
    if name in __all__:
        return getattr(importlib.import_module(f"jaxlm.{_HOMES.get(name, 'training.task')}"), name)
    raise AttributeError(f"module 'jaxlm.tasks' has no attribute {name!r}")
