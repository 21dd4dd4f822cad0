"""The systems, each of which joins text, a model and a loss; and what it takes to write another."""

from jaxlm.tasks.common.system import System
from jaxlm.training.rows import Rows
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Plan, Stage, Task

__all__ = ["Plan", "Rows", "Stage", "System", "Task", "evaluate_once"]
