"""The neural cache (Grave, Joulin and Usunier, 2017)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def cache_probs(
    features: Float[Array, "tokens dim"],
    targets: Int[Array, " tokens"],
    history: int,
    window: Int[Array, ""] | int,
    theta: Float[Array, ""] | float,
) -> Float[Array, " new"]:
    """For each position from `history` on, the cache's probability of its target, or -1 if the
    cache is empty.

    The cache is the `window` positions before, and never the position itself. It gives each the
    weight softmax(θ·hₜ·hᵢ), and a word the weight of the positions that it followed. Negative
    targets mark empty positions.
    """
    ago = jnp.arange(history, len(targets))[:, None] - jnp.arange(len(targets))
    visible = (ago > 0) & (ago <= window) & (targets >= 0)
    weights = jax.nn.softmax(theta * (features[history:] @ features.T), where=visible)
    return jnp.where(
        visible.any(axis=1), jnp.sum(weights, axis=1, where=targets[history:, None] == targets), -1
    )
