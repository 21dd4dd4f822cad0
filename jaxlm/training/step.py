"""The training and evaluation steps, as one device runs them on its share of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxlm.training.devices import AXIS
from jaxlm.training.optimizers import make_optimizer
from jaxlm.training.task import Batch, Stage, Task, Tree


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


class Report(NamedTuple):
    sums: dict[str, Any]
    counts: dict[str, Any]
    gradient_norm: Any = 0.0
    finite: Any = True
    request: Any = 0


def initial_state(stage: Stage, params: Tree) -> State:
    optimizer = make_optimizer(stage.optim, stage.optim.learning_rate, stage.optim.momentum)
    return State(params, optimizer.init(params), None if stage.optim.average == "off" else params)


def make_train_step(stage: Stage, accumulation: int, precision: str) -> Callable[..., tuple[State, Tree, Report]]:
    """The function (state, carry, share, control) -> (state, carry, report), unless the stage brings its own."""
    task = stage.task

    def on_frozen(change: Callable[[Array], Array], tree: Tree) -> Tree:
        def visit(path: Any, leaf: Array) -> Array:
            return leaf if stage.trainable(jax.tree_util.keystr(path, simple=True, separator="/")) else change(leaf)

        return jax.tree.map_with_path(visit, tree)

    def train_step(state: State, carry: Tree, share: Share, control: Control) -> tuple[State, Tree, Report]:
        key = jax.random.fold_in(jax.random.key(control.seed, impl="threefry2x32"), control.step)
        counts = jax.lax.psum(task.counts(share.batch), AXIS)

        def objective(params: Tree, carry: Tree, share: Share) -> tuple[Array, Tree]:
            params = on_frozen(jax.lax.stop_gradient, params)
            if precision != "float32":
                params = jax.tree.map(lambda param: param.astype(precision), params)
            sums, carry = task.loss(params, carry, share.batch, key, share.rows)
            return jnp.sum(jnp.stack([sums[term] / jnp.maximum(counts[term], 1) for term in task.terms])), (sums, carry)

        def gradient(carry: Tree, share: Share) -> tuple[Tree, Tree, Tree]:
            gradients, (sums, carry) = jax.grad(objective, has_aux=True)(state.params, carry, share)
            return gradients, sums, carry

        gradients, sums, carried = _accumulate(gradient, accumulation, state.params, carry, share)
        gradients, sums = jax.lax.psum((gradients, sums), AXIS)
        norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradients)))
        if stage.optim.clip:
            scale = jnp.minimum(1, stage.optim.clip / (norm + 1e-6))
            gradients = jax.tree.map(lambda leaf: leaf * scale, gradients)

        optimizer = make_optimizer(stage.optim, control.rate, control.momentum)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, on_frozen(jnp.zeros_like, updates))
        average = state.average
        if average is not None:
            average = jax.tree.map(
                lambda a, p: jnp.where(control.mix < 1, a + control.mix * (p - a), p), average, params
            )

        finite = jnp.isfinite(norm + sum(sums.values()))
        state, carried = jax.tree.map(
            lambda new, old: jnp.where(finite, new, old).astype(old.dtype),
            (State(params, optimizer_state, average), carried),
            (state, carry),
        )
        return state, carried, Report(sums, counts, norm, finite, jax.lax.pmax(share.request.max(), AXIS))

    return stage.step or train_step


def _accumulate(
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
    return total, jax.tree.map(jnp.sum, sums), jax.tree.map(lambda new, old: new.reshape(old.shape), carried, carry)


def make_eval_step(task: Task) -> Callable[..., tuple[None, Tree, Report]]:
    def eval_step(weights: Tree, carry: Tree, share: Share, control: None) -> tuple[None, Tree, Report]:
        sums, carry = task.loss(weights, carry, share.batch, None, share.rows)
        return None, carry, Report(*jax.lax.psum((sums, task.counts(share.batch)), AXIS))

    return eval_step
