"""Concat pooling (Howard and Ruder, 2018) and batch normalisation (Ioffe and Szegedy, 2015), both
blind to padding.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.ops.constants import VARIANCE_FLOOR
from jaxlm.ops.shapes import as_batch, as_rows, check_shapes

__all__ = ["concat_pool"]

FEWEST_ROWS = 4  # A smaller batch says too little about the mean and variance.


def concat_pool(
    features: Float[Array, "*batch time dim"],
    lengths: Int[Array, "*batch"],
    bidirectional: bool = False,
) -> Float[Array, "*batch 3*dim"]:
    """The last value, the maximum and the mean, of `features` of (*batch, time, dim).

    The half that is read backwards has its last value at the start.
    """
    batch = check_shapes(features=(features, "*batch time dim"), lengths=(lengths, "*batch"))
    features = as_rows(features, batch)
    lengths = as_rows(lengths, batch)
    real = (jnp.arange(features.shape[1]) < lengths[:, None])[..., None]
    last = features[jnp.arange(len(features)), jnp.maximum(lengths - 1, 0)]
    if bidirectional:
        half = features.shape[2] // 2
        last = jnp.hstack([last[:, :half], features[:, 0, half:]])
    largest = jnp.where(real[:, 0], jnp.where(real, features, -jnp.inf).max(axis=1), 0)
    mean = jnp.where(real, features, 0).sum(axis=1) / jnp.maximum(lengths, 1)[:, None]
    return as_batch(jnp.hstack([last, largest, mean]), batch)


class Moments(NamedTuple):
    """Sums over some rows, which can be added to those of other rows."""

    rows: Float[Array, ""]
    total: Float[Array, " dim"]
    # Of the distances from the batch's mean, scaled to estimate the variance unbiased.
    squares: Float[Array, " dim"]


def standardise(
    x: Float[Array, "batch dim"], mean: Array, variance: Array
) -> Float[Array, "batch dim"]:
    return (x - mean) * jax.lax.rsqrt(variance + VARIANCE_FLOOR)


def batch_norm(
    x: Float[Array, "batch dim"],
    real: Bool[Array, " batch"],
    mean: Array,
    variance: Array,
    axis_name: str | None,
) -> tuple[Float[Array, "batch dim"], Moments]:
    """Standardise by the real rows of every device along `axis_name`, or if too few by the given
    statistics.
    """

    def everywhere(value: Array) -> Array:
        return value if axis_name is None else jax.lax.psum(value, axis_name)

    weights = real.astype(x.dtype)
    rows = everywhere(weights.sum())
    total = (weights[:, None] * x).sum(axis=0)
    batch_mean = everywhere(total) / jnp.maximum(rows, 1)
    squares = (weights[:, None] * jnp.square(x - batch_mean)).sum(axis=0)
    enough = rows >= FEWEST_ROWS
    mean = jnp.where(enough, batch_mean, mean)
    variance = jnp.where(enough, everywhere(squares) / jnp.maximum(rows, 1), variance)
    unbiased_squares = enough * squares * rows / jnp.maximum(rows - 1, 1)
    moments = Moments(enough * weights.sum(), enough * total, unbiased_squares)
    return standardise(x, mean, variance), moments
