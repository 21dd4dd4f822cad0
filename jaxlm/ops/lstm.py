"""An LSTM layer (Hochreiter and Schmidhuber, 1997) with PyTorch's weight layout and gate order i,
f, g, o.

Only the hidden-to-hidden product is inside the time loop, in both directions. Inside the loop,
arrays are laid out as (units, batch): XLA's CPU product is up to twice as fast when the large,
unchanging matrix is its left operand.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.kernels import cudnn, fused
from jaxlm.kernels.policy import use_cudnn, use_kernel
from jaxlm.ops.arrays import linear, product, scan_time, time_mask
from jaxlm.ops.shapes import as_batch, as_narrow_as, as_rows, check_shapes

__all__ = ["lstm"]

State = tuple[Float[Array, "*batch units"], Float[Array, "*batch units"]]
_Pair = tuple[Array, Array]


def lstm(
    x: Float[Array, "time *batch dim"],
    state: State,
    input_weight: Float[Array, "4*units dim"],
    hidden_weight: Float[Array, "4*units units"],
    bias: Float[Array, " 4*units"],
    lengths: Int[Array, "*batch"] | None = None,
    scales: Float[Array, "time *batch units"] | None = None,
) -> tuple[Float[Array, "time *batch units"], State]:
    """Run an LSTM layer over a padded batch.

    Args:
        x: The inputs, as (time, *batch, dim).
        state: The first (h, c), each (*batch, units).
        input_weight: From an input to the gates i, f, g and o.
        hidden_weight: From h to the same gates.
        bias: Added to them.
        lengths: Each row's real steps. Its state does not advance past them.
        scales: They multiply the h that each step reads, as a Mogrifier's gate does.

    Returns:
        Every output, and the last (h, c).

    Raises:
        ValueError: The shapes do not fit each other.
    """
    batch = check_shapes(
        x=(x, "time *batch dim"),
        h=(state[0], "*batch units"),
        c=(state[1], "*batch units"),
        input_weight=(input_weight, "4*units dim"),
        hidden_weight=(hidden_weight, "4*units units"),
        bias=(bias, "4*units"),
        lengths=(lengths, "*batch"),
        scales=(scales, "time *batch units"),
    )
    x = as_rows(x, batch, axis=1)
    state = as_rows(tuple(state), batch)
    lengths = as_rows(lengths, batch)
    scales = as_rows(scales, batch, axis=1)
    if scales is None and use_cudnn(x, hidden_weight):
        results = cudnn.lstm(x, state, input_weight, hidden_weight, bias, time_mask(x, lengths))
    else:
        inputs = linear(x, input_weight)
        results = projected_lstm(inputs, state, hidden_weight, bias, lengths, scales)
    outputs, last = as_narrow_as((results[0], tuple(results[1])), (x, state))
    return as_batch(outputs, batch, axis=1), as_batch(last, batch)


def projected_lstm(
    inputs: Float[Array, "time batch 4*units"],
    state: State,
    hidden_weight: Array,
    bias: Array,
    lengths: Array | None,
    scales: Float[Array, "time batch units"] | None = None,
) -> tuple[Float[Array, "time batch units"], State]:
    """The same, given the inputs' product with their weight."""
    real = time_mask(inputs, lengths)
    if use_kernel("lstm", inputs, hidden_weight):
        reach = real.sum(axis=0, dtype=jnp.int32)
        h, c, bias = map(jnp.float32, (*state, bias))
        return fused.recur(inputs, h, c, hidden_weight, bias, reach, scales)
    inputs += bias
    h, c = (part.T.astype(inputs.dtype) for part in state)
    if scales is not None:
        scales = scales.swapaxes(1, 2).astype(inputs.dtype)
    outputs, (h, c) = _recur(inputs.swapaxes(1, 2), (h, c), hidden_weight, real, scales)
    return outputs.swapaxes(1, 2), (h.T, c.T)


def lstm_cell(summed: Float[Array, "... 4*units"], c: Float[Array, "... units"]) -> _Pair:
    """One step's new (h, c), from the sums that feed its gates."""
    i, f, g, o = _gates(summed, axis=-1)
    c = f * c + i * g
    return o * jnp.tanh(c), c


def _gates(summed: Array, axis: int = 0) -> tuple[Array, Array, Array, Array]:
    i, f, g, o = jnp.split(summed, 4, axis)
    return _sigmoid(i), _sigmoid(f), jnp.tanh(g), _sigmoid(o)


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def _scaled(x: Array, scales: Array | None) -> Array:
    return x if scales is None else x * scales


def _forward(
    inputs: Float[Array, "time 4*units batch"],
    state: _Pair,
    weight: Array,
    real: Bool[Array, "time batch"],
    scales: Float[Array, "time units batch"] | None,
) -> tuple[tuple[Array, _Pair], tuple[Any, ...]]:
    def step(state: _Pair, now: tuple[Array, ...]) -> tuple[_Pair, Any]:
        h, c = state
        projected, live, scale = now
        summed = projected + product("gu,ub->gb", weight, _scaled(h, scale))
        i, f, g, o = _gates(summed)
        new_c = jnp.where(live, f * c + i * g, c)
        new_h = jnp.where(live, o * jnp.tanh(new_c), h)
        return (new_h, new_c), (new_h, c, summed)

    last, (outputs, cells, summed) = scan_time(step, state, (inputs, real, scales))
    return (outputs, last), (state[0], outputs, cells, summed, weight, real, scales)


def _backward(
    saved: tuple[Array, ...], cotangents: tuple[Array, _Pair]
) -> tuple[Array, _Pair, Array, None, Array | None]:
    """The loop yields only the gates' gradients; the weight's gradient is one product after it."""
    first, outputs, cells, summed, weight, real, scales = saved
    d_outputs, d_last = cotangents
    transposed = jax.lax.optimization_barrier(weight.T)

    def step(d_state: _Pair, now: tuple[Array, ...]) -> tuple[_Pair, Any]:
        d_output, c, summed, live, scale = now
        d_h = d_state[0] + d_output
        d_c = d_state[1]
        i, f, g, o = _gates(summed)
        squashed = jnp.tanh(f * c + i * g)
        d_live_h = jnp.where(live, d_h, 0)
        d_cell = jnp.where(live, d_c, 0) + d_live_h * o * (1 - squashed**2)
        d_i = d_cell * g * i * (1 - i)
        d_f = d_cell * c * f * (1 - f)
        d_summed = jnp.concatenate(
            [d_i, d_f, d_cell * i * (1 - g**2), d_live_h * squashed * o * (1 - o)]
        )
        d_read = product("ug,gb->ub", transposed, d_summed)
        d_h = jnp.where(live, _scaled(d_read, scale), d_h)
        d_c = jnp.where(live, d_cell * f, d_c)
        return (d_h, d_c), (d_summed, None if scale is None else d_read)

    by_step = d_outputs, cells, summed, real, scales
    d_first, (d_summed, d_read) = scan_time(step, d_last, by_step, reverse=True)
    previous = jnp.concatenate([first[None], outputs[:-1]])
    d_weight = product("tgb,tub->gu", d_summed.astype(weight.dtype), _scaled(previous, scales))
    d_scales = None if scales is None else d_read * previous
    return d_summed, d_first, d_weight.astype(weight.dtype), None, d_scales


@jax.custom_vjp
def _recur(
    inputs: Array, state: _Pair, weight: Array, real: Array, scales: Array | None
) -> tuple[Array, _Pair]:
    return _forward(inputs, state, weight, real, scales)[0]


_recur.defvjp(_forward, _backward)
