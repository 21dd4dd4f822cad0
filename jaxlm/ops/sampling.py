"""Drawing the next token."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


def truncate(logits: Float[Array, " vocab"], top_k: int | None, top_p: float | None) -> Float[Array, " vocab"]:
    """Keep the `top_k` likeliest tokens, and of those the fewest that hold `top_p` (Holtzman et al., 2020)."""
    if top_k is None and top_p is None:
        return logits
    values, ids = jax.lax.top_k(logits, min(top_k or len(logits), len(logits)))
    if top_p is not None:
        probabilities = jax.nn.softmax(values)
        values = jnp.where(jnp.cumsum(probabilities) - probabilities < top_p, values, -jnp.inf)
    return jnp.full_like(logits, -jnp.inf).at[ids].set(values)


def sample(
    key: PRNGKeyArray, logits: Float[Array, " vocab"], temperature: float, top_k: int | None, top_p: float | None
) -> Int[Array, ""]:
    """A temperature of 0 takes the likeliest token."""
    if temperature == 0:
        return jnp.argmax(logits)
    return jax.random.categorical(key, truncate((logits - logits.max()) / temperature, top_k, top_p))
