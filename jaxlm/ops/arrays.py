"""Products and loops that the layers share, in the form that suits the platform."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.kernels import fused
from jaxlm.kernels.platforms import asked_precision, sizes
from jaxlm.kernels.policy import use_kernel
from jaxlm.ops.constants import RMS_FLOOR


def product(spec: str, a: Array, b: Array) -> Array:
    """An einsum of `a` and `b` in the precision of `a`, summed in float32 or better."""
    wide = jnp.promote_types(a.dtype, jnp.float32)
    return jnp.einsum(
        spec, a, b.astype(a.dtype), precision=asked_precision(), preferred_element_type=wide
    )


def linear(x: Float[Array, "... dim"], weight: Float[Array, "out dim"]) -> Float[Array, "... out"]:
    """x @ weight.T as one flat matrix product, in the precision of the weight."""
    flat = x.reshape(-1, x.shape[-1]).astype(weight.dtype)
    out = (
        fused.linear(flat, weight)
        if use_kernel("matmul", flat, weight)
        else product("nd,od->no", flat, weight)
    )
    return out.reshape(*x.shape[:-1], weight.shape[0])


def weight_gradient(
    d_out: Float[Array, "... out"], x: Float[Array, "... dim"]
) -> Float[Array, "out dim"]:
    """The gradient of `linear` for its weight, in the precision of x."""
    d_out = d_out.reshape(-1, d_out.shape[-1]).astype(x.dtype)
    x = x.reshape(-1, x.shape[-1])
    if use_kernel("matmul", x, jax.ShapeDtypeStruct((d_out.shape[1], x.shape[1]), x.dtype)):
        return fused.matmul(d_out, x, transpose_a=True)
    return product("no,nd->od", d_out, x).astype(x.dtype)


def rms_normalised(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + RMS_FLOOR)


def time_mask(
    x: Float[Array, "time batch dim"], lengths: Int[Array, " batch"] | None
) -> Bool[Array, "time batch"]:
    """True at each row's real positions."""
    return (
        jnp.ones(x.shape[:2], bool)
        if lengths is None
        else jnp.arange(x.shape[0])[:, None] < lengths
    )


def reverse_rows(
    x: Float[Array, "time batch dim"], lengths: Int[Array, " batch"]
) -> Float[Array, "time batch dim"]:
    """Reverse each row's real positions, and leave its padding at the end."""
    time = jnp.arange(x.shape[0])[:, None]
    return jnp.take_along_axis(
        x, jnp.where(time < lengths, lengths - 1 - time, time)[..., None], axis=0
    )


def scan_time(
    step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any, reverse: bool = False
) -> Any:
    """`jax.lax.scan` over time steps."""
    return jax.lax.scan(step, state, inputs, reverse=reverse, unroll=sizes().unroll)


def repeat_at_least(
    needed: Int[Array, ""], most: int, turn: Callable[[Array, Any], Any], carry: Any
) -> Any:
    """Apply `turn(index, carry)` for the first `needed` indices of `most`.

    Any later turn must do no harm. Without open loops, one branch picks the shortest loop that is
    enough, from `most` turns, half as many, and so on.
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
    """The same in log(time) rounds, for an accelerator: two steps in a row make one step of the
    same form.
    """
    added, kept = jax.lax.associative_scan(
        lambda a, b: (b[0] + b[1] * a[0], a[1] * b[1]), (added, kept)
    )
    return added + kept * first
