"""What the trainer asks of a task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.store.progress import Metrics, Tree

Batch = dict[str, Any]
_UNSET: Any = tuple(["loss", 1])  # Known by its identity, so it must not be a constant that Python would share.


class Batches(Protocol):
    """One pass over a split. Any batch can be read without reading those before it."""

    shapes: np.ndarray  # Each batch's (rows, padded length).
    rate_scales: np.ndarray  # What to multiply the learning rate by, for each batch.

    @property
    def tokens(self) -> np.ndarray:
        """Each batch's real tokens."""

    def read(self, index: int, rows: range) -> Batch:
        """Some rows of a batch, as NumPy arrays with the rows first. A row of zeros must count as padding."""


class Task(Protocol):
    terms: Sequence[str]  # The sums that are minimised, each divided by its own count, or by 1 if that is 0.
    splits: Sequence[str]  # "valid", and "test" if there is one.
    memory_keys: Sequence[str]  # The config keys to lower when a step does not fit.

    def init(self, key: Array) -> Tree:
        """The initial parameters, as nested dictionaries."""

    def initial_carry(self, rows: int) -> Tree:
        """What is carried from batch to batch, at the start of a pass: arrays with the rows first, or ()."""

    def train_batches(self, epoch: int) -> Batches:
        """These must depend on nothing but the config, the data and `epoch`."""

    def eval_batches(self, split: str) -> Batches: ...

    def counts(self, batch: Batch) -> dict[str, Array]:
        """What each of the sums is to be divided by."""

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        """Sums over the given rows, "loss" among them, and the new carry. A pure function.

        `key` is None in evaluation, and otherwise the same for every part of a batch. `rows` holds each row's place in
        the whole batch, for masks that must not depend on how it was split.
        """

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        """The figures to report, "loss" among them."""


@runtime_checkable
class Judged(Protocol):
    """A task with figures that are not sums over rows, such as BLEU."""

    def judge(self, weights: Tree, batches: Any, between: Callable[[], None]) -> Metrics:
        """More figures for one of its `eval_batches`, the same on every host. Call `between` now and then."""


@runtime_checkable
class Tracking(Protocol):
    """A task with parameters that follow the data and not the gradient, such as batch-norm's running statistics."""

    def track(self, params: Tree, tracked: Tree) -> Tree:
        """The parameters after a step. `tracked` is the whole batch's total of the loss's sum "tracked", a tree."""


def public(metrics: Metrics) -> Metrics:
    """A figure whose name starts with an underscore is kept only in the checkpoint, for the task's own use."""
    return {name: value for name, value in metrics.items() if not name.startswith("_")}


@dataclass(frozen=True)
class Stage:
    """A stretch of training. It starts from the best weights of the stage before.

    Stages with the same task object compete for the best checkpoint, so a stage that does harm is not the result.
    """

    name: str
    task: Task
    optim: ConfigDict
    epochs: int
    max_steps: int | None = None
    best_by: tuple[str, int] = _UNSET  # A validation figure, and 1 if lower is better or -1 if higher is.
    trainable: Callable[[str], bool] = lambda path: True  # Given a path such as "layer_0/bias".
    rate_factor: Callable[[str], float] = lambda path: 1.0  # Multiplies that parameter's learning rate.
    start: Callable[[Tree], Tree] = lambda best: best  # From the stage before's best weights to this one's first.
    make_step: Callable[["Stage", int, str], Any] | None = None  # In place of `step.make_train_step`.
    fixed: Sequence[str] = ()  # Top-level parameters that never change, and so cost the optimizer nothing.


@dataclass(frozen=True)
class Plan:
    """A run, ready to train."""

    stages: Sequence[Stage]
    fingerprint: str  # Changes whenever the training or validation data does.
    save: Callable[[Path], None] = lambda folder: None  # Writes what loading needs besides config and weights.
    notes: Sequence[str] = ()  # Said before training.
    initial_params: Callable[[], Tree] | None = None  # In place of the first task's `init`.
    embeddings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Each such parameter's word for each row.


def ranked_alike(plan: Plan, best_by: tuple[str, int]) -> Plan:
    """Give all the stages of a task one figure: the first that any names, or else for the last task `best_by`."""
    named = {id(stage.task): stage.best_by for stage in reversed(plan.stages) if stage.best_by is not _UNSET}
    figures = {id(plan.stages[-1].task): best_by} | named
    return replace(plan, stages=[replace(s, best_by=figures.get(id(s.task), _UNSET)) for s in plan.stages])
