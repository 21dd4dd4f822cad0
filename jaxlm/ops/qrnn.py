"""A quasi-recurrent layer (Bradbury et al., 2017), with gate order z, f, o."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlm.kernels import fused
from jaxlm.kernels.policy import use_kernel
from jaxlm.ops.arrays import fading_sums, linear, time_mask
from jaxlm.ops.shapes import as_batch, as_narrow_as, as_rows, check_shapes

__all__ = ["pair_with_previous", "qrnn"]


def pair_with_previous(
    x: Float[Array, "time batch dim"],
    previous: Float[Array, "batch dim"],
    lengths: Int[Array, " batch"],
) -> tuple[Float[Array, "time batch 2*dim"], Float[Array, "batch dim"]]:
    """Join each input to the one before it (a window of 2), and return each row's last real input
    to carry on.
    """
    history = jnp.concatenate([previous[None], x])
    return jnp.concatenate([x, history[:-1]], axis=-1), history[lengths, jnp.arange(x.shape[1])]


def qrnn(
    x: Float[Array, "time *batch dim"],
    cell: Float[Array, "*batch units"],
    weight: Float[Array, "3*units dim"],
    bias: Float[Array, " 3*units"],
    lengths: Int[Array, "*batch"] | None = None,
    update: Array | float = 1.0,
) -> tuple[Float[Array, "time *batch units"], Float[Array, "*batch units"]]:
    """Return every output and the last cell, where c = f·z + (1 - f)·c₋₁ and h = o·c.

    `x` is (time, *batch, dim). `update` multiplies f: a zoneout mask in training, and that mask's
    mean otherwise. The cell does not advance past a row's length.
    """
    is_mask = jnp.ndim(update) > 0
    batch = check_shapes(
        x=(x, "time *batch dim"),
        cell=(cell, "*batch units"),
        weight=(weight, "3*units dim"),
        bias=(bias, "3*units"),
        lengths=(lengths, "*batch"),
        update=(update if is_mask else None, "time *batch units"),
    )
    x = as_rows(x, batch, axis=1)
    cell = as_rows(cell, batch)
    update = as_rows(update, batch, axis=1) if is_mask else update
    results = _pooled(x, cell, weight, bias, as_rows(lengths, batch), update)
    outputs, last = as_narrow_as(tuple(results), (x, cell))
    return as_batch(outputs, batch, axis=1), as_batch(last, batch)


def _pooled(
    x: Array, cell: Array, weight: Array, bias: Array, lengths: Array | None, update: Array | float
) -> tuple[Array, Array]:
    real = time_mask(x, lengths)
    if isinstance(update, float | int) and update == 1 and use_kernel("qrnn", x, weight):
        return fused.pool(
            linear(x, weight),
            jnp.float32(cell),
            jnp.float32(bias),
            real.sum(axis=0, dtype=jnp.int32),
        )
    z, f, o = jnp.split(linear(x, weight) + bias, 3, axis=-1)
    f = jax.nn.sigmoid(f) * update * real[..., None]
    cells = fading_sums(cell.astype(f.dtype), f * jnp.tanh(z), 1 - f)
    return jax.nn.sigmoid(o) * cells, cells[-1]
