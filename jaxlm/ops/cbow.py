"""Continuous bag of words, and skip-gram (Mikolov et al., 2013).

A row holds `length` middle words, with `window` more at each end that serve only as context.
`before` and `after` say how far each middle word's context reaches; where both are zero, the
position is padding.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlm.ops.arrays import product
from jaxlm.ops.shapes import check_shapes

Reach = Int[Array, "batch length"]


def _weights(
    before: Reach, after: Reach, window: int, mean: bool
) -> dict[int, Float[Array, "batch length"]]:
    """For each offset from the start of a window, what the word there counts for."""
    share = 1 / jnp.maximum(before + after, 1) if mean else 1.0
    distances = range(1, window + 1)
    reached = {-k: before >= k for k in distances} | {k: after >= k for k in distances}
    return {window + k: jnp.where(inside, share, 0) for k, inside in reached.items()}


def contexts(
    vectors: Float[Array, "batch length+2*window dim"], before: Reach, after: Reach, mean: bool
) -> Float[Array, "batch length dim"]:
    """The sum or mean of the vectors around each middle word."""
    length = before.shape[1]
    weights = _weights(before, after, (vectors.shape[1] - length) // 2, mean)
    first, *others = (
        weight[..., None] * vectors[:, at : at + length] for at, weight in weights.items()
    )
    return sum(others, first)


def context_uses(
    before: Reach, after: Reach, window: int, mean: bool
) -> Float[Array, "batch length+2*window"]:
    """What each word counts for in all the contexts together."""
    weights = _weights(before, after, window, mean)
    first, *others = (
        jnp.pad(weight, [(0, 0), (at, 2 * window - at)]) for at, weight in weights.items()
    )
    return sum(others, first)


def negative_sampling(
    context: Float[Array, "batch length dim"],
    targets: Float[Array, "batch length dim"],
    negatives: Float[Array, "batch groups count dim"],
) -> Float[Array, "batch length"]:
    """Each position's logistic loss at telling its word from noise.

    Each run of positions shares its negatives.
    """
    check_shapes(
        context=(context, "rows length dim"),
        targets=(targets, "rows length dim"),
        negatives=(negatives, "rows groups count dim"),
    )
    right = jax.nn.softplus(-jnp.sum(context * targets, axis=-1))
    return right + _noise_losses(context, negatives)


def skip_gram(
    middle: Float[Array, "batch length dim"],
    outputs: Float[Array, "batch length+2*window dim"],
    negatives: Float[Array, "batch groups count dim"],
    before: Reach,
    after: Reach,
    noise_weight: float,
) -> Float[Array, "batch length"]:
    """The mean of each middle word's losses at telling the words around it from noise.

    All of those face the same negatives, each of which counts for `noise_weight`.
    """
    length = before.shape[1]
    weights = _weights(before, after, (outputs.shape[1] - length) // 2, mean=True)
    wrong = noise_weight * _noise_losses(middle, negatives)
    losses = jnp.zeros(before.shape)
    for at, weight in weights.items():
        scores = jnp.sum(middle * outputs[:, at : at + length], axis=-1)
        losses += weight * (jax.nn.softplus(-scores) + wrong)
    return losses


def _noise_losses(
    hidden: Float[Array, "batch length dim"], negatives: Float[Array, "batch groups count dim"]
) -> Float[Array, "batch length"]:
    grouped = hidden.reshape(*negatives.shape[:2], -1, hidden.shape[-1]).astype(negatives.dtype)
    scores = product("bgsd,bgkd->bgsk", grouped, negatives)
    return jax.nn.softplus(scores).sum(axis=-1).reshape(hidden.shape[:2])
