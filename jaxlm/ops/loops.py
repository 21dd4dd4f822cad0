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
