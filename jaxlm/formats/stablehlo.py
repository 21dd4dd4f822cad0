"""A model's step as StableHLO, in the container that `jax.export.deserialize` reads."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def to_stablehlo(step: Callable[[Any, Any], tuple[Any, Any]], state: Any) -> bytes:
    """From `step(state, tokens)`, the function (tokens, *state) -> (log_probs, *state) for any batch size."""
    leaves, form = jax.tree.flatten(state)

    def flat_step(tokens: Any, *flat: Any) -> tuple[Any, ...]:
        log_probs, carried = step(jax.tree.unflatten(form, flat), tokens)
        return log_probs, *jax.tree.leaves(carried)

    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
    export = jax.export.export(jax.jit(flat_step), platforms=("cpu", "cuda", "rocm", "tpu"))
    return bytes(export(jax.ShapeDtypeStruct((batch,), jnp.int32), *shapes).serialize())
