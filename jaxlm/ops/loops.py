"""Loops in the form that suits the platform."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxlm.kernels.sizes import sizes


def scan_time(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any, reverse: bool = False) -> Any:
    """`jax.lax.scan` over time steps."""
    return jax.lax.scan(step, state, inputs, reverse=reverse, unroll=sizes().unroll)


def repeat_at_least(needed: Int[Array, ""], most: int, turn: Callable[[Array, Any], Any], carry: Any) -> Any:
    """Apply `turn(index, carry)` for the first `needed` indices of `most`. Any later turn must do no harm.

    Without open loops, one branch picks the shortest loop that is enough, from `most` turns, half as many, and so on.
    """
    if sizes().open_loops:
        return jax.lax.fori_loop(0, needed, turn, carry)
    counts = sorted({-(-most // 2**halvings) for halvings in range(most.bit_length() + 1)})
    loops = [functools.partial(jax.lax.fori_loop, 0, count, turn) for count in counts]
    return jax.lax.switch(jnp.sum(needed > jnp.array(counts)), loops, carry)


def fading_sums(first: Array, added: Array, kept: Array) -> Array:
    """Every sₜ = addedₜ + keptₜ · sₜ₋₁, with time on the first axis."""
    return jax.lax.platform_dependent(first, added, kept, cpu=_in_turn, default=_as_tree)


def _in_turn(first: Array, added: Array, kept: Array) -> Array:
    return jax.lax.scan(lambda c, now: (now[0] + now[1] * c,) * 2, first, (added, kept))[1]


def _as_tree(first: Array, added: Array, kept: Array) -> Array:
    """The same in log(time) rounds, for an accelerator: two steps in a row make one step of the same form."""
    added, kept = jax.lax.associative_scan(lambda a, b: (b[0] + b[1] * a[0], a[1] * b[1]), (added, kept))
    return added + kept * first
