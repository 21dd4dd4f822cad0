"""The training and evaluation steps, as one device runs them on its share of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxlm.kernels.platforms import products_in
from jaxlm.kernels.policy import Policy, applied
from jaxlm.store.progress import State
from jaxlm.training.devices import AXIS
from jaxlm.training.optimizers import make_optimizer
from jaxlm.training.task import Batch, Stage, Task, Tracking, Tree


class BatchShard(NamedTuple):
    """Some rows of a batch."""

    batch: Batch
    rows: Any  # Each row's place in the whole batch.
    request: Any  # For each row, what its host asks of the others: see `loop.Request`.


class StepInputs(NamedTuple):
    """The numbers that the host decides for one step."""

    seed: Any
    step: Any
    rate: Any
    momentum: Any
    mix: Any  # The new parameters' share of the average.
    constants: Any = None  # The task's, if it has any.

    @property
    def key(self) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), self.step)


class StepMetrics(NamedTuple):
    """What one step tells the host."""

    sums: dict[str, Any]
    counts: dict[str, Any]
    gradient_norm: Any = 0.0
    finite: Any = True
    request: Any = 0


TrainStep = Callable[[State, Tree, BatchShard, StepInputs], tuple[State, Tree, StepMetrics]]


def _learnt(stage: Stage, params: Tree) -> Tree:
    if not (stage.fixed and params):
        return params
    return {name: x for name, x in params.items() if name not in stage.fixed}


def initial_state(stage: Stage, params: Tree) -> State:
    optimizer = make_optimizer(stage.optim, stage.optim.learning_rate, stage.optim.momentum)
    average = None if stage.optim.average == "off" else params
    return State(params, optimizer.init(_learnt(stage, params)), average)


def make_train_step(stage: Stage, accumulation: int, precision: str, kernels: Policy) -> TrainStep:
    """The function (state, carry, shard, inputs) -> (state, carry, metrics), unless the stage makes
    its own.
    """
    dtype = "bfloat16" if precision == "bfloat16" else "float32"
    if stage.make_step is not None:
        return products_in(precision)(stage.make_step(stage, accumulation, dtype))
    dtype = "float32" if kernels.bfloat16 else dtype  # The kernels then do the rounding.

    @products_in(precision)
    def train_step(
        state: State, carry: Tree, shard: BatchShard, inputs: StepInputs
    ) -> tuple[State, Tree, StepMetrics]:
        constants = inputs.constants or {}
        counts = jax.lax.psum(stage.task.counts(shard.batch | constants), AXIS)
        fixed = {name: state.params[name] for name in stage.fixed}
        state = State(_learnt(stage, state.params), state.optimizer, _learnt(stage, state.average))

        def whole(params: Tree) -> Tree:
            return params | fixed if fixed and params else params

        def objective(params: Tree, carry: Tree, shard: BatchShard) -> tuple[Array, Tree]:
            params = _by_path(
                lambda path, x: x if stage.trainable(path) else jax.lax.stop_gradient(x), params
            )
            params = whole(in_precision(params, dtype))
            batch = shard.batch | constants
            sums, carry = stage.task.loss(params, carry, batch, inputs.key, shard.rows)
            return minimised(stage.task, sums, counts), (sums, carry)

        def gradient(carry: Tree, shard: BatchShard) -> tuple[Tree, Tree, Tree]:
            with applied(kernels):
                gradients, (sums, carry) = jax.grad(objective, has_aux=True)(
                    state.params, carry, shard
                )
            return gradients, sums, carry

        gradients, sums, carried = accumulate(gradient, accumulation, state.params, carry, shard)
        if jax.lax.axis_size(AXIS) > 1:  # On one device, the sum would still be a copy.
            gradients, sums = jax.lax.psum((gradients, sums), AXIS)
        gradients, norm = clipped(gradients, stage.optim.clip)
        new = state
        if isinstance(stage.task, Tracking):
            new = state._replace(params=stage.task.track(state.params, sums.pop("tracked")))
        metrics = step_metrics(shard, sums, counts, norm)
        new = updated(stage, new, gradients, inputs)
        state, carry = if_finite(metrics, (new, carried), (state, carry))
        return State(whole(state.params), state.optimizer, whole(state.average)), carry, metrics

    return train_step


def _by_path(change: Callable[[str, Array], Array], tree: Tree) -> Tree:
    return jax.tree.map_with_path(
        lambda at, x: change(jax.tree_util.keystr(at, simple=True, separator="/"), x), tree
    )


def in_precision(params: Tree, precision: str) -> Tree:
    """The parameters, cast for the products."""
    if precision == "float32":
        return params
    return jax.tree.map(lambda param: param.astype(precision), params)


def minimised(task: Task, sums: dict[str, Array], counts: dict[str, Array]) -> Array:
    """The objective: each of the task's terms over its global count."""
    return jnp.sum(jnp.stack([sums[term] / jnp.maximum(counts[term], 1) for term in task.terms]))


def clipped(gradients: Tree, limit: float) -> tuple[Tree, Array]:
    """Also returns the global norm from before."""
    norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradients)))
    if limit:
        scale = jnp.minimum(1, limit / (norm + 1e-6))
        gradients = jax.tree.map(lambda leaf: leaf * scale, gradients)
    return gradients, norm


def updated(stage: Stage, state: State, gradients: Tree, inputs: StepInputs) -> State:
    """The state after the optimizer's step, and after any averaging."""
    optimizer = make_optimizer(stage.optim, inputs.rate, inputs.momentum)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)

    def at_own_rate(path: str, change: Array) -> Array:
        return change * stage.rate_factor(path) if stage.trainable(path) else jnp.zeros_like(change)

    updates = _by_path(at_own_rate, updates)
    params = optax.apply_updates(state.params, updates)
    return State(params, optimizer_state, averaged(state.average, params, inputs.mix))


def averaged(average: Tree | None, params: Tree, mix: Array) -> Tree | None:
    def mixed(old: Array, new: Array) -> Array:
        return jnp.where(mix < 1, old + mix * (new - old), new)

    return None if average is None else jax.tree.map(mixed, average, params)


def step_metrics(
    shard: BatchShard, sums: dict[str, Array], counts: dict[str, Array], norm: Array
) -> StepMetrics:
    finite = jnp.isfinite(norm + sum(sums.values()))
    return StepMetrics(sums, counts, norm, finite, jax.lax.pmax(shard.request.max(), AXIS))


def if_finite(metrics: StepMetrics, new: Tree, old: Tree) -> Tree:
    """The new tree, unless the step is to be skipped."""
    return jax.tree.map(lambda a, b: jnp.where(metrics.finite, a, b).astype(b.dtype), new, old)


def accumulate(
    gradient: Callable[[Tree, BatchShard], tuple[Tree, Tree, Tree]],
    parts: int,
    params: Tree,
    carry: Tree,
    shard: BatchShard,
) -> tuple[Tree, Tree, Tree]:
    """Add up gradients and sums over `parts` groups of rows, one group at a time."""
    if parts == 1:
        return gradient(carry, shard)

    def add(total: Tree, part: tuple[Tree, BatchShard]) -> tuple[Tree, Tree]:
        gradients, sums, carry = gradient(*part)
        return jax.tree.map(jnp.add, total, gradients), (sums, carry)

    groups = jax.tree.map(lambda x: x.reshape(parts, len(x) // parts, *x.shape[1:]), (carry, shard))
    total, (sums, carried) = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), groups)
    sums = jax.tree.map(lambda x: x.sum(axis=0), sums)
    return total, sums, jax.tree.map(lambda new, old: new.reshape(old.shape), carried, carry)


def make_eval_step(task: Task) -> Callable[..., tuple[None, Tree, StepMetrics]]:
    @products_in("float32")
    def eval_step(
        weights: Tree, carry: Tree, shard: BatchShard, constants: Batch | None
    ) -> tuple[None, Tree, StepMetrics]:
        batch = shard.batch | (constants or {})
        sums, carry = task.loss(weights, carry, batch, None, shard.rows)
        return None, carry, StepMetrics(*jax.lax.psum((sums, task.counts(batch)), AXIS))

    return eval_step
