"""An optional CPU kernel for CBOW's whole step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxlm.kernels.build import target
from jaxlm.kernels.operands import check_operands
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

    Build it first. It refuses an id outside the tables, and a reach outside the window.
    """
    check_operands(
        "CBOW",
        inputs=(inputs, "float32 vocab dim"),
        outputs=(outputs, "float32 vocab dim"),
        ids=(ids, "int32 batch width"),
        before=(before, "int32 batch length"),
        after=(after, "int32 batch length"),
        negatives=(negatives, "int32 batch groups count"),
    )
    margins = ids.shape[1] - before.shape[1]
    if margins < 2 or margins % 2 or before.shape[1] % negatives.shape[1]:
        raise ValueError(
            f"the CBOW kernel needs equal windows on both sides of a row, and groups that divide it; "
            f"the ids are {ids.shape}, the reaches {before.shape} and the negatives {negatives.shape}"
        )
    settings = jnp.array([rate, mean, max_repeats, clip, scale, min(cores(), _MOST_THREADS)], jnp.float32)
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (inputs.shape, outputs.shape, (2,))]
    call = jax.ffi.ffi_call(target("cbow_step", DIM=inputs.shape[1]), results, input_output_aliases={0: 0, 1: 1})
    inputs, outputs, report = call(inputs, outputs, ids, before, after, negatives, settings)
    return inputs, outputs, report[0], report[1]
