"""The training and evaluation steps, as one device runs them on its share of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxlm.ops import fused
from jaxlm.training.devices import AXIS
from jaxlm.training.optimizers import make_optimizer
from jaxlm.training.task import Batch, Stage, Task, Tracking, Tree


class State(NamedTuple):
    params: Tree
    optimizer: Tree
    average: Tree | None  # Equal to the parameters until averaging starts; None if it never will.

    @property
    def weights(self) -> Tree:
        """The weights to evaluate."""
        return self.params if self.average is None else self.average


class Share(NamedTuple):
    """Some rows of a batch."""

    batch: Batch
    rows: Any  # Each row's place in the whole batch.
    request: Any  # For each row, what its host asks of the others: see `requests.Request`.


class Control(NamedTuple):
    """The numbers that the host decides for one step."""

    seed: Any
    step: Any
    rate: Any
    momentum: Any
    mix: Any  # The new parameters' share of the average.

    @property
    def key(self) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed, impl="threefry2x32"), self.step)


class Report(NamedTuple):
    sums: dict[str, Any]
    counts: dict[str, Any]
    gradient_norm: Any = 0.0
    finite: Any = True
    request: Any = 0


TrainStep = Callable[[State, Tree, Share, Control], tuple[State, Tree, Report]]


def initial_state(stage: Stage, params: Tree) -> State:
    optimizer = make_optimizer(stage.optim, stage.optim.learning_rate, stage.optim.momentum)
    return State(params, optimizer.init(params), None if stage.optim.average == "off" else params)


def make_train_step(stage: Stage, accumulation: int, precision: str) -> TrainStep:
    """The function (state, carry, share, control) -> (state, carry, report), unless the stage makes its own."""
    if stage.make_step is not None:
        return stage.make_step(stage, accumulation, precision)
    kernels_narrow = precision == "bfloat16" and fused.can_narrow()
    precision = "float32" if kernels_narrow else precision

    def train_step(state: State, carry: Tree, share: Share, control: Control) -> tuple[State, Tree, Report]:
        counts = jax.lax.psum(stage.task.counts(share.batch), AXIS)

        def objective(params: Tree, carry: Tree, share: Share) -> tuple[Array, Tree]:
            params = _by_path(lambda path, x: x if stage.trainable(path) else jax.lax.stop_gradient(x), params)
            sums, carry = stage.task.loss(narrowed(params, precision), carry, share.batch, control.key, share.rows)
            return minimised(stage.task, sums, counts), (sums, carry)

        def gradient(carry: Tree, share: Share) -> tuple[Tree, Tree, Tree]:
            with fused.narrow(kernels_narrow):
                gradients, (sums, carry) = jax.grad(objective, has_aux=True)(state.params, carry, share)
            return gradients, sums, carry

        gradients, sums, carried = accumulate(gradient, accumulation, state.params, carry, share)
        if jax.lax.axis_size(AXIS) > 1:  # On one device, the sum would still be a copy.
            gradients, sums = jax.lax.psum((gradients, sums), AXIS)
        gradients, norm = clipped(gradients, stage.optim.clip)
        new = state
        if isinstance(stage.task, Tracking):
            new = state._replace(params=stage.task.track(state.params, sums.pop("tracked")))
        report = make_report(share, sums, counts, norm)
        state, carry = if_finite(report, (updated(stage, new, gradients, control), carried), (state, carry))
        return state, carry, report

    return train_step


def _by_path(change: Callable[[str, Array], Array], tree: Tree) -> Tree:
    return jax.tree.map_with_path(lambda at, x: change(jax.tree_util.keystr(at, simple=True, separator="/"), x), tree)


def narrowed(params: Tree, precision: str) -> Tree:
    return params if precision == "float32" else jax.tree.map(lambda param: param.astype(precision), params)


def minimised(task: Task, sums: dict[str, Array], counts: dict[str, Array]) -> Array:
    return jnp.sum(jnp.stack([sums[term] / jnp.maximum(counts[term], 1) for term in task.terms]))


def clipped(gradients: Tree, limit: float) -> tuple[Tree, Array]:
    """Also returns the global norm from before."""
    norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradients)))
    if limit:
        scale = jnp.minimum(1, limit / (norm + 1e-6))
        gradients = jax.tree.map(lambda leaf: leaf * scale, gradients)
    return gradients, norm


def updated(stage: Stage, state: State, gradients: Tree, control: Control) -> State:
    optimizer = make_optimizer(stage.optim, control.rate, control.momentum)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
    updates = _by_path(
        lambda path, x: x * stage.rate_factor(path) if stage.trainable(path) else jnp.zeros_like(x), updates
    )
    params = optax.apply_updates(state.params, updates)
    average = state.average
    if average is not None:
        average = jax.tree.map(lambda a, p: jnp.where(control.mix < 1, a + control.mix * (p - a), p), average, params)
    return State(params, optimizer_state, average)


def make_report(share: Share, sums: dict[str, Array], counts: dict[str, Array], norm: Array) -> Report:
    finite = jnp.isfinite(norm + sum(sums.values()))
    return Report(sums, counts, norm, finite, jax.lax.pmax(share.request.max(), AXIS))


def if_finite(report: Report, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(report.finite, a, b).astype(b.dtype), new, old)


def accumulate(
    gradient: Callable[[Tree, Share], tuple[Tree, Tree, Tree]], parts: int, params: Tree, carry: Tree, share: Share
) -> tuple[Tree, Tree, Tree]:
    """Add up gradients and sums over `parts` groups of rows, one group at a time."""
    if parts == 1:
        return gradient(carry, share)

    def add(total: Tree, part: tuple[Tree, Share]) -> tuple[Tree, Tree]:
        gradients, sums, carry = gradient(*part)
        return jax.tree.map(jnp.add, total, gradients), (sums, carry)

    groups = jax.tree.map(lambda x: x.reshape(parts, len(x) // parts, *x.shape[1:]), (carry, share))
    total, (sums, carried) = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), groups)
    sums = jax.tree.map(lambda x: x.sum(axis=0), sums)
    return total, sums, jax.tree.map(lambda new, old: new.reshape(old.shape), carried, carry)


def make_eval_step(task: Task) -> Callable[..., tuple[None, Tree, Report]]:
    def eval_step(weights: Tree, carry: Tree, share: Share, control: None) -> tuple[None, Tree, Report]:
        sums, carry = task.loss(weights, carry, share.batch, None, share.rows)
        return None, carry, Report(*jax.lax.psum((sums, task.counts(share.batch)), AXIS))

    return eval_step
