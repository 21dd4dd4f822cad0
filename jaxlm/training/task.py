"""What the trainer asks of a task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from ml_collections import ConfigDict

from jaxlm.store.progress import Metrics, Tree, Validation

if TYPE_CHECKING:  # A plan with no stages runs without JAX.
    from jaxtyping import Array

Batch = dict[str, Any]
Watcher = Callable[[Metrics], Any]  # Gets a validation record, and returns True to stop.
# Known by its identity, so it must not be a constant that Python would share.
_UNSET: Any = tuple(["loss", 1])


class Batches(Protocol):
    """One pass over a split. Any batch can be read without reading those before it.

    For evaluation it may also have `fixed_sums`, which depend on the data alone, and which the
    task's `summarise` is given among the others.
    """

    shapes: np.ndarray  # Each batch's (rows, padded length).
    rate_scales: np.ndarray  # What to multiply the learning rate by, for each batch.

    @property
    def tokens(self) -> np.ndarray:
        """Each batch's real tokens."""

    def read(self, index: int, rows: range) -> Batch:
        """Some rows of a batch, as NumPy arrays with the rows first.

        A row of zeros must count as padding.
        """


class Task(Protocol):
    # The sums that are minimised, each divided by its own count, or by 1 if that is 0.
    terms: Sequence[str]
    splits: Sequence[str]  # "valid", and "test" if there is one.
    memory_keys: Sequence[str]  # The config keys to lower when a step does not fit.

    def init(self, key: Array) -> Tree:
        """The initial parameters, as nested dictionaries."""

    def initial_carry(self, rows: int) -> Tree:
        """What is carried from batch to batch, at the start of a pass: arrays with the rows first,
        or ().
        """

    def train_batches(self, epoch: int) -> Batches:
        """These must depend on nothing but the config, the data and `epoch`."""

    def eval_batches(self, split: str) -> Batches: ...

    def counts(self, batch: Batch) -> dict[str, Array]:
        """What each of the sums is to be divided by."""

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        """Sums over the given rows, "loss" among them, and the new carry. A pure function.

        `key` is None in evaluation, and otherwise the same for every part of a batch. `rows` holds
        each row's place in the whole batch, for masks that must not depend on how it was split.
        """

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        """The figures to report, "loss" among them."""


@runtime_checkable
class HasWholeSplitMetrics(Protocol):
    """A task with figures that are not sums over rows, such as BLEU."""

    def whole_split_metrics(
        self, weights: Tree, batches: Any, between: Callable[[], None]
    ) -> Metrics:
        """More figures for one of its `eval_batches`, the same on every host.

        Call `between` now and then.
        """


@runtime_checkable
class Tracking(Protocol):
    """A task with parameters that follow the data and not the gradient, such as batch-norm's
    running statistics.
    """

    def track(self, params: Tree, tracked: Tree) -> Tree:
        """The parameters after a step.

        `tracked` is the whole batch's total of the loss's sum "tracked", a tree.
        """


def constants_of(task: Task) -> Batch:
    """A task may have `constants`: arrays that join each batch whole.

    They are then not compiled into the step, which so serves other data of the same shapes.
    """
    return getattr(task, "constants", {})


class Subset(NamedTuple):
    """The rows of a task's tables that one step sees."""

    ids: Array  # Rising, and the same on every device. Any past the tables' end are padding.
    weights: Array  # For each row, one over its chance of being among them.
    batch: Batch  # With places among those rows in place of ids.
    about: Tree  # The loss finds this among its parameters, as "subset".


@runtime_checkable
class Sampling(Protocol):
    """A task whose training loss needs only some rows of its large tables."""

    tables: Sequence[str]  # Top-level parameters with the same rows. If empty, all is as usual.

    def subset(self, batch: Batch, key: Array, joined: Callable[[Array], Array]) -> Subset:
        """`joined` gives the rows that all the devices have of one of the batch's arrays."""


def public(metrics: Metrics) -> Metrics:
    """A figure whose name starts with an underscore is kept only in the checkpoint, for the task's
    own use.
    """
    return {name: value for name, value in metrics.items() if not name.startswith("_")}


@dataclass(frozen=True)
class Stage:
    """A stretch of training. It starts from the best weights of the stage before.

    Stages with the same task object compete for the best checkpoint, so a stage that does harm is
    not the result.
    """

    name: str
    task: Task
    optim: ConfigDict
    epochs: int
    max_steps: int | None = None
    # A validation figure, and 1 if lower is better or -1 if higher is.
    best_by: tuple[str, int] = _UNSET
    trainable: Callable[[str], bool] = lambda path: True  # Given a path such as "layer_0/bias".
    # Multiplies that parameter's learning rate.
    rate_factor: Callable[[str], float] = lambda path: 1.0
    # From the stage before's best weights to this one's first.
    start: Callable[[Tree], Tree] = lambda best: best
    # In place of `step.make_train_step`.
    make_step: Callable[["Stage", int, str], Any] | None = None
    # Top-level parameters that never change, and so cost the optimizer nothing.
    fixed: Sequence[str] = ()


@dataclass(frozen=True)
class Plan:
    """A run, ready to train.

    Attributes:
        stages: What to train, in order.
        fingerprint: Changes whenever the training or validation data does.
        save: Writes into a folder what loading needs besides the config and the weights.
        notes: Said before training.
        initial_params: In place of the first task's `init`.
        embeddings: For each such parameter, the word of each row.
        objection: Why this run is not worth starting. One that has begun still resumes.
        embedding_scales: Where a row must be a multiple of its word's vector, that multiple.
        validate: For a plan with no stages, whose model is fitted already: its validation figures.
        conclude: From the last task's validations, best first, to more entries for the result.
    """

    stages: Sequence[Stage]
    fingerprint: str
    save: Callable[[Path], None] = lambda folder: None
    notes: Sequence[str] = ()
    initial_params: Callable[[], Tree] | None = None
    embeddings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    objection: str | None = None
    embedding_scales: Mapping[str, np.ndarray] = field(default_factory=dict)
    validate: Callable[[], Metrics] = dict
    conclude: Callable[[Sequence[Validation]], Metrics] = lambda validations: {}


def ranked_alike(plan: Plan, best_by: tuple[str, int]) -> Plan:
    """Give all the stages of a task one figure: the first that any names, or else for the last task
    `best_by`.
    """
    by_task = {id(stage.task): best_by for stage in plan.stages[-1:]}
    for stage in reversed(plan.stages):
        if stage.best_by is not _UNSET:
            by_task[id(stage.task)] = stage.best_by
    stages = [replace(stage, best_by=by_task.get(id(stage.task), _UNSET)) for stage in plan.stages]
    return replace(plan, stages=stages)


class Rows:
    """One pass over examples that fit in memory. Zeros fill the last batch.

    Args:
        arrays: By name, each with a row for every example.
        batch_size: The rows in a batch.
        seed: Shuffles the examples, as (seed, epoch) would. Without it they keep their order.
    """

    def __init__(
        self, arrays: Mapping[str, np.ndarray], batch_size: int, seed: tuple[int, ...] | None = None
    ) -> None:
        self.arrays = arrays
        self.batch_size = batch_size
        flat_shapes = [array.reshape(len(array), -1).shape for array in arrays.values()]
        count, length = max(flat_shapes, key=lambda shape: shape[1])
        self.order = (
            np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
        )
        self.tokens = np.diff([*range(0, count, batch_size), count]) * length
        self.shapes = np.tile([batch_size, length], (len(self.tokens), 1))
        self.rate_scales = np.ones(len(self.tokens))

    def read(self, index: int, rows: range) -> Batch:
        chosen = self.order[index * self.batch_size :][rows.start : rows.stop]
        spare = [(0, len(rows) - len(chosen))]
        return {
            name: np.pad(x[chosen], spare + [(0, 0)] * (x.ndim - 1))
            for name, x in self.arrays.items()
        }
