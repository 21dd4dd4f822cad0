"""An optional CPU kernel for CBOW's whole step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxlm.kernels.build import target
from jaxlm.kernels.policy import cores

_MOST_THREADS = 4  # With more, they would only wait for the reader.
Table = Float[Array, "vocab dim"]


def sgd_step(
    inputs: Table,
    outputs: Table,
    ids: Int[Array, "batch length+2*window"],
    before: Int[Array, "batch length"],
    after: Int[Array, "batch length"],
    negatives: Int[Array, "batch groups count"],
    *,
    rate: ArrayLike,
    mean: bool,
    max_repeats: float,
    clip: float,
    scale: ArrayLike,
) -> tuple[Table, Table, Array, Array]:
    """Descend `scale` times the summed loss. Returns both tables, that sum, and the gradient's norm.

    Build it first. The ids and reaches must be in range: the kernel does not check them.
    """
    settings = jnp.array([rate, mean, max_repeats, clip, scale, min(cores(), _MOST_THREADS)], jnp.float32)
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (inputs.shape, outputs.shape, (2,))]
    call = jax.ffi.ffi_call(target("cbow_step", DIM=inputs.shape[1]), results, input_output_aliases={0: 0, 1: 1})
    inputs, outputs, report = call(inputs, outputs, ids, before, after, negatives, settings)
    return inputs, outputs, report[0], report[1]
