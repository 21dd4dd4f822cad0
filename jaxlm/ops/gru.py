"""A GRU layer (Cho et al., 2014) in PyTorch's form: gate order r, z, n, with the reset gate after
the product.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlm.ops.arrays import linear, product, scan_time, time_mask
from jaxlm.ops.shapes import as_batch, as_narrow_as, as_rows, check_shapes

__all__ = ["gru"]


def gru(
    x: Float[Array, "time *batch dim"],
    state: Float[Array, "*batch units"],
    input_weight: Float[Array, "3*units dim"],
    hidden_weight: Float[Array, "3*units units"],
    bias: Float[Array, " 3*units"],
    hidden_bias: Float[Array, " 3*units"],
    lengths: Int[Array, "*batch"] | None = None,
) -> tuple[Float[Array, "time *batch units"], Float[Array, "*batch units"]]:
    """Return every output and the last one, for `x` of (time, *batch, dim).

    The state does not advance past a row's length.
    """
    batch = check_shapes(
        x=(x, "time *batch dim"),
        state=(state, "*batch units"),
        input_weight=(input_weight, "3*units dim"),
        hidden_weight=(hidden_weight, "3*units units"),
        bias=(bias, "3*units"),
        hidden_bias=(hidden_bias, "3*units"),
        lengths=(lengths, "*batch"),
    )
    x = as_rows(x, batch, axis=1)
    state = as_rows(state, batch)
    lengths = as_rows(lengths, batch)

    def step(h: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        projected, live = now
        x_r, x_z, x_n = jnp.split(projected, 3)
        h_r, h_z, h_n = jnp.split(product("gu,ub->gb", hidden_weight, h) + hidden_bias[:, None], 3)
        keep = jax.nn.sigmoid(x_z + h_z)
        candidate = jnp.tanh(x_n + jax.nn.sigmoid(x_r + h_r) * h_n)
        h = jnp.where(live, keep * h + (1 - keep) * candidate, h)
        return h, h

    inputs = linear(x, input_weight) + bias
    last, outputs = scan_time(
        step, state.T.astype(inputs.dtype), (inputs.swapaxes(1, 2), time_mask(x, lengths))
    )
    outputs, last = as_narrow_as((outputs.swapaxes(1, 2), last.T), (x, state))
    return as_batch(outputs, batch, axis=1), as_batch(last, batch)
