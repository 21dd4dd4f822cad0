"""An optional CPU kernel for CBOW's whole step. It is built in a moment when first wanted, if there is a C compiler."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxlm.ops.cbow import Reach

_TARGET = "jaxlm_cbow_step_{}"
_FLAGS = ("-O2", "-fno-math-errno", "-shared", "-fPIC", "-pthread")
Table = Float[Array, "vocab dim"]


@functools.cache
def available(dim: int) -> bool:
    """Build and register the kernel for one width. It is not kept, so it always suits this processor and this JAX."""
    compiler, source = shlex.split(os.environ.get("CC") or "cc"), Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = os.path.join(folder, "cbow.so")
        command = [*compiler, *_FLAGS, f"-DDIM={dim}", "-I", jax.ffi.include_dir(), str(source), "-o", library, "-lm"]
        for tuning in (["-march=native"], []):
            try:
                subprocess.run([*command, *tuning], check=True, capture_output=True)
                handler = ctypes.CDLL(library).cbow_step
            except (OSError, subprocess.CalledProcessError):
                continue
            jax.ffi.register_ffi_target(_TARGET.format(dim), jax.ffi.pycapsule(handler), platform="cpu")
            return True
    return False


def sgd_step(
    inputs: Table,
    outputs: Table,
    ids: Int[Array, "batch length+2*window"],
    before: Reach,
    after: Reach,
    negatives: Int[Array, "batch groups count"],
    *,
    rate: ArrayLike,
    mean: bool,
    max_repeats: float,
    clip: float,
    scale: ArrayLike,
) -> tuple[Table, Table, Array, Array]:
    """Descend `scale` times the summed loss. Returns both tables, that sum, and the gradient's norm.

    Call `available` first. The ids and reaches must be in range: the kernel does not check them.
    """
    settings = jnp.array([rate, mean, max_repeats, clip, scale], jnp.float32)
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (inputs.shape, outputs.shape, (2,))]
    call = jax.ffi.ffi_call(_TARGET.format(inputs.shape[1]), results, input_output_aliases={0: 0, 1: 1})
    inputs, outputs, report = call(inputs, outputs, ids, before, after, negatives, settings)
    return inputs, outputs, report[0], report[1]
