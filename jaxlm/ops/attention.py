"""Additive (Bahdanau et al., 2015) and dot (Luong et al., 2015) attention, for several queries of each source."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class Memory(NamedTuple):
    values: Float[Array, "batch source dim"]
    keys: Float[Array, "batch source key"]  # The values, already projected for comparison with a query.
    real: Bool[Array, "batch source"]


def attend(
    memory: Memory, queries: Float[Array, "batch beam key"], vector: Float[Array, " key"] | None = None
) -> tuple[Float[Array, "batch beam dim"], Float[Array, "batch beam source"]]:
    """The context and the weights. The score is vector · tanh(key + query), or without a vector key · query."""
    if vector is None:
        scores = jnp.einsum("bsk,bqk->bqs", memory.keys, queries)
    else:
        scores = jnp.tanh(memory.keys[:, None] + queries[:, :, None]) @ vector.astype(queries.dtype)
    weights = jax.nn.softmax(jnp.where(memory.real[:, None], scores, -1e30))
    return jnp.einsum("bqs,bsd->bqd", weights, memory.values), weights
