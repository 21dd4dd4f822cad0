"""A softmax layer's likeliest few tokens, which are all that a beam search needs of it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.ops import fused
from jaxlm.ops.arrays import linear

Choices = tuple[Int[Array, "rows count+1"], Float[Array, "rows count+1"]]


def best_then(scores: Float[Array, "rows vocab"], allowed: Bool[Array, " vocab"], count: int, last: int) -> Choices:
    """The best `count` tokens that are allowed, and then the token `last`; and their scores."""
    best, tokens = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), count)
    return jnp.pad(tokens, [(0, 0), (0, 1)], constant_values=last), jnp.column_stack([best, scores[:, last]])


def likeliest(
    x: Float[Array, "rows dim"],
    weight: Float[Array, "vocab dim"],
    bias: Float[Array, " vocab"],
    wanted: Bool[Array, " rows"],
    allowed: Bool[Array, " vocab"],
    count: int,
    last: int,
) -> Choices:
    """`best_then` of the log-probabilities. In a row that is not `wanted`, only the last token is sure to be right."""
    if not fused.suits("softmax", x, weight):
        return best_then(jax.nn.log_softmax(linear(x, weight) + bias), allowed, count, last)
    order, lasts = jnp.argsort(~wanted), jnp.full(len(x), last)  # The others go last, where they are skipped.
    losses, best, tokens = fused.softmax_best(x[order], weight, bias, lasts, wanted[order], allowed, count)
    back = jnp.argsort(order)
    return jnp.column_stack([tokens, lasts])[back], jnp.column_stack([best, -losses])[back]
