"""Training steps for a task whose batch touches only a few rows of its large tables."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from jaxlm.kernels.policy import Policy
from jaxlm.store.progress import State
from jaxlm.training import step as steps
from jaxlm.training.devices import AXIS
from jaxlm.training.step import BatchShard, StepInputs, StepMetrics, TrainStep
from jaxlm.training.task import Batch, Sampling, Stage, Task, Tree


class Touched(NamedTuple):
    ids: Int[Array, "batch n"]  # A row may occur any number of times.
    uses: Float[Array, "batch n"]  # How many examples each occurrence stands for.


class RowTask(Task, Protocol):
    """It carries no state, and its tables are top-level parameters."""

    sparse: bool  # Update the touched rows alone. Only for `is_plain_sgd`.
    # A row with more uses than this in a batch has its gradient scaled down to match. 0 for never.
    max_repeats: float
    whole: Sequence[str]  # The tables of which every step uses every row.

    def touched(self, batch: Batch) -> dict[str, Touched]: ...

    def rows(self, params: Tree, name: str, ids: Array) -> Array:
        """Some rows of a touched table. They may be made from several parameters."""

    def added(self, params: Tree, name: str, touched: Touched, changes: Array) -> Tree:
        """The parameters with a change to each of those rows. No row has uses twice."""

    def row_loss(self, rows: Tree, batch: Batch) -> dict[str, Array]:
        """The sums of `loss`, given the touched rows and the tables in `whole`."""


def is_plain_sgd(optim: ConfigDict) -> bool:
    """Whether a row with no gradient stays as it is."""
    extras = optim.function, optim.options, optim.momentum, optim.weight_decay
    return optim.name == "sgd" and optim.average == "off" and not any(extras)


def _merged(
    size: int, touched: Touched, gradients: Array, max_repeats: float
) -> tuple[Touched, Float[Array, "n dim"]]:
    """Move each row's uses and gradient to its first occurrence, and leave zeros at the others."""
    count = len(touched.ids)
    first = jnp.full(size, count).at[touched.ids].min(jnp.arange(count))[touched.ids]
    summed, uses = (jax.ops.segment_sum(x, first, count) for x in (gradients, touched.uses))
    damping = max_repeats / jnp.maximum(uses, max_repeats) if max_repeats else jnp.ones(count)
    return Touched(touched.ids, uses * damping), summed * damping[:, None]


def make_row_step(stage: Stage, accumulation: int, precision: str) -> TrainStep:
    """Devices exchange only the touched rows, and clipping and the finite check see no others."""
    task = cast(RowTask, stage.task)

    def row_step(
        state: State, carry: Tree, shard: BatchShard, inputs: StepInputs
    ) -> tuple[State, Tree, StepMetrics]:
        counts = jax.lax.psum(task.counts(shard.batch), AXIS)
        touched = task.touched(shard.batch)
        whole = {name: state.params[name] for name in task.whole}

        def objective(params: Tree, batch: Batch) -> tuple[Array, Tree]:
            sums = task.row_loss(steps.in_precision(params, precision), batch)
            return steps.minimised(task, sums, counts), sums

        def gradient(rows: Tree, shard: BatchShard) -> tuple[Tree, Tree, Tree]:
            found, sums = jax.grad(objective, has_aux=True)(whole | rows, shard.batch)
            return {name: found[name] for name in whole}, sums, {name: found[name] for name in rows}

        rows = {name: task.rows(state.params, name, some.ids) for name, some in touched.items()}
        gradients, sums, by_row = steps.accumulate(gradient, accumulation, whole, rows, shard)
        gradients, sums = jax.lax.psum((gradients, sums), AXIS)
        touched, by_row = jax.tree.map(
            lambda x: jax.lax.all_gather(x.reshape(-1, *x.shape[2:]), AXIS, tiled=True),
            (touched, by_row),
        )
        for name in by_row:
            touched[name], gradients[name] = _merged(
                len(state.params[name]), touched[name], by_row[name], task.max_repeats
            )
        gradients, norm = steps.clipped(gradients, stage.optim.clip)
        metrics = steps.step_metrics(shard, sums, counts, norm)

        def changed(params: Tree, changes: Tree) -> Tree:
            params = params | {name: params[name] + changes[name] for name in whole}
            for name, some in touched.items():
                params = task.added(params, name, some, changes[name])
            return params

        if task.sparse:
            changes = jax.tree.map(
                lambda leaf: jnp.where(metrics.finite, -inputs.rate * leaf, 0), gradients
            )
            return state._replace(params=changed(state.params, changes)), carry, metrics
        dense = changed(jax.tree.map(jnp.zeros_like, state.params), gradients)
        updated = steps.updated(stage, state, dense, inputs)
        return steps.if_finite(metrics, updated, state), carry, metrics

    return row_step


def _decayed(stage: Stage, name: str, rows: Array, rate: Array, steps: Array) -> Array:
    """Each row after its own number of steps of weight decay."""
    optim = stage.optim
    decays = optim.decoupled_decay and (rows.ndim > 1 or optim.decay_biases)
    if not decays or not stage.trainable(name):
        return rows
    kept = jnp.exp(-rate * stage.rate_factor(name) * optim.weight_decay * steps)
    return rows * kept.reshape(-1, *[1] * (rows.ndim - 1))


def make_step(stage: Stage, accumulation: int, precision: str, kernels: Policy) -> TrainStep:
    """The usual step, on a copy of the rows that it needs if the task is `Sampling`.

    The optimizer's state goes with its rows, so for the others its time stands still. Under Adam,
    a row that is drawn once in n steps then moves 1/√n as far as in the usual step. To keep the
    balance between the two, it gets √n steps of weight decay. Under SGD it gets n.
    """
    task = stage.task
    if not isinstance(task, Sampling) or not task.tables or stage.make_step:
        return steps.make_train_step(stage, accumulation, precision, kernels)
    with_subset = dataclasses.replace(stage, fixed=[*stage.fixed, "subset"])
    usual_step = steps.make_train_step(with_subset, accumulation, precision, kernels)

    def subset_step(
        state: State, carry: Tree, shard: BatchShard, inputs: StepInputs
    ) -> tuple[State, Tree, StepMetrics]:
        subset = task.subset(
            shard.batch, inputs.key, lambda x: jax.lax.all_gather(x, AXIS, tiled=True)
        )
        rows = len(state.params[task.tables[0]])

        def is_by_row(path: Any, leaf: Array) -> bool:
            names = {getattr(part, "key", None) for part in path}
            return leaf.shape[:1] == (rows,) and not names.isdisjoint(task.tables)

        def taken(path: Any, leaf: Array) -> Array:
            return leaf.at[subset.ids].get(mode="clip") if is_by_row(path, leaf) else leaf

        def put_back(path: Any, leaf: Array, new: Array) -> Array:
            if not is_by_row(path, leaf):
                return new
            return leaf.at[subset.ids].set(
                new, mode="drop", unique_indices=True, indices_are_sorted=True
            )

        whole = state.params, state.optimizer
        params, optimizer = jax.tree.map_with_path(taken, whole)
        small = State(params | {"subset": subset.about}, optimizer, None)
        small, carry, metrics = usual_step(small, carry, shard._replace(batch=subset.batch), inputs)
        del small.params["subset"]
        owed = subset.weights if stage.optim.name == "sgd" else jnp.sqrt(subset.weights)
        missed = (owed - 1) * metrics.finite
        for name in small.params.keys() & task.tables:
            small.params[name] = _decayed(stage, name, small.params[name], inputs.rate, missed)
        params, optimizer = jax.tree.map_with_path(put_back, whole, (small.params, small.optimizer))
        average = steps.averaged(state.average, params, inputs.mix * metrics.finite)
        return State(params, optimizer, average), carry, metrics

    return subset_step
