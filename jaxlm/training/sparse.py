"""A training step for a task whose batch touches only a few rows of its large tables."""

from typing import NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from jaxlm.store.progress import State
from jaxlm.training import step as steps
from jaxlm.training.devices import AXIS
from jaxlm.training.step import BatchShard, StepInputs, StepMetrics, TrainStep
from jaxlm.training.task import Batch, Stage, Task, Tree


class Touched(NamedTuple):
    ids: Int[Array, "batch n"]  # A row may occur any number of times.
    uses: Float[Array, "batch n"]  # How many examples each occurrence stands for.


class RowTask(Task, Protocol):
    """It carries no state, and its tables are top-level parameters."""

    sparse: bool  # Update the touched rows alone. Only for `is_plain_sgd`.
    # A row with more uses than this in a batch has its gradient scaled down to match. 0 for never.
    max_repeats: float

    def touched(self, batch: Batch) -> dict[str, Touched]: ...

    def row_loss(self, params: Tree, batch: Batch) -> dict[str, Array]:
        """The sums of `loss`, given parameters in which each touched table is replaced by
        `table[ids]`.
        """


def is_plain_sgd(optim: ConfigDict) -> bool:
    """Whether a row with no gradient stays as it is."""
    extras = optim.function, optim.options, optim.momentum, optim.weight_decay
    return optim.name == "sgd" and optim.average == "off" and not any(extras)


def _merged(
    size: int, touched: Touched, gradients: Array, max_repeats: float
) -> Float[Array, "n dim"]:
    """Move each row's whole gradient to its first occurrence, and leave zeros at the others."""
    count = len(touched.ids)
    first = jnp.full(size, count).at[touched.ids].min(jnp.arange(count))[touched.ids]
    summed, uses = (jax.ops.segment_sum(x, first, count) for x in (gradients, touched.uses))
    return (
        summed * (max_repeats / jnp.maximum(uses, max_repeats))[:, None] if max_repeats else summed
    )


def make_row_step(stage: Stage, accumulation: int, precision: str) -> TrainStep:
    """Devices exchange only the touched rows, and clipping and the finite check see no others."""
    task = cast(RowTask, stage.task)

    def row_step(
        state: State, carry: Tree, shard: BatchShard, inputs: StepInputs
    ) -> tuple[State, Tree, StepMetrics]:
        counts = jax.lax.psum(task.counts(shard.batch), AXIS)
        touched = task.touched(shard.batch)
        whole = {name: param for name, param in state.params.items() if name not in touched}

        def objective(params: Tree, batch: Batch) -> tuple[Array, Tree]:
            sums = task.row_loss(steps.in_precision(params, precision), batch)
            return steps.minimised(task, sums, counts), sums

        def gradient(rows: Tree, shard: BatchShard) -> tuple[Tree, Tree, Tree]:
            found, sums = jax.grad(objective, has_aux=True)(whole | rows, shard.batch)
            return {name: found[name] for name in whole}, sums, {name: found[name] for name in rows}

        rows = {name: state.params[name][some.ids] for name, some in touched.items()}
        gradients, sums, by_row = steps.accumulate(gradient, accumulation, whole, rows, shard)
        gradients, sums = jax.lax.psum((gradients, sums), AXIS)
        touched, by_row = jax.tree.map(
            lambda x: jax.lax.all_gather(x.reshape(-1, *x.shape[2:]), AXIS, tiled=True),
            (touched, by_row),
        )
        for name, some in touched.items():
            gradients[name] = _merged(len(state.params[name]), some, by_row[name], task.max_repeats)
        gradients, norm = steps.clipped(gradients, stage.optim.clip)
        metrics = steps.step_metrics(shard, sums, counts, norm)

        if task.sparse:
            changes = jax.tree.map(
                lambda leaf: jnp.where(metrics.finite, -inputs.rate * leaf, 0), gradients
            )
            params = {name: whole[name] + changes[name] for name in whole}
            params |= {
                name: state.params[name].at[some.ids].add(changes[name])
                for name, some in touched.items()
            }
            return state._replace(params=params), carry, metrics
        for name, some in touched.items():
            gradients[name] = jnp.zeros_like(state.params[name]).at[some.ids].add(gradients[name])
        return (
            steps.if_finite(metrics, steps.updated(stage, state, gradients, inputs), state),
            carry,
            metrics,
        )

    return row_step
