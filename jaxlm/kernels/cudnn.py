"""An LSTM layer in cuDNN, through `jax.experimental.rnn`.

It takes float32 only, and has never run on a real card.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlm.kernels.platforms import asked_precision


def lstm(
    x: Float[Array, "time batch dim"],
    state: tuple[Array, Array],
    input_weight: Float[Array, "4*units dim"],
    hidden_weight: Float[Array, "4*units units"],
    bias: Float[Array, " 4*units"],
    real: Bool[Array, "time batch"],
) -> tuple[Float[Array, "time batch units"], tuple[Array, Array]]:
    """The same as `ops.lstm.lstm`, padding included.

    A dropped weight needs nothing special: it is packed afresh.
    """
    from jax.experimental import rnn

    lengths = real.sum(axis=0, dtype=jnp.int32)
    inside = real[..., None]
    packed = jnp.concatenate(
        [input_weight.ravel(), hidden_weight.ravel(), bias, jnp.zeros_like(bias)]
    )
    # The mask also clears whatever cuDNN leaves in padding's gradient.
    rows = jnp.where(inside, x, 0).swapaxes(0, 1)
    h, c = (jnp.asarray(part, jnp.float32) for part in state)
    one_layer = x.shape[2], hidden_weight.shape[1], 1, 0.0, False  # No dropout, and one direction.
    # cuDNN refuses an empty row, so that takes one step, which is thrown away.
    outputs, new_h, new_c = rnn.lstm(
        rows, h[None], c[None], packed, lengths.clip(1), *one_layer, asked_precision()
    )
    h = jnp.where(inside[0], new_h[0], h)
    c = jnp.where(inside[0], new_c[0], c)
    return jnp.where(inside, outputs.swapaxes(0, 1), h), (h, c)
