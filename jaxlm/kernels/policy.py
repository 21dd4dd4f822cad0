"""The one place that decides whether an op runs in a C kernel, or in cuDNN."""

import functools
import os
import shutil
from typing import Any, NamedTuple

import jax
import loky

from jaxlm.kernels.build import build, compiler

# Those that this process may use, within its container's limit.
cores = functools.cache(loky.cpu_count)


class Policy(NamedTuple):
    """A run passes its own to the trainer.

    Ops are public and take only arrays, so they see it through `applied`.
    """

    off: str = ""  # Why no C kernel is used, if none is.
    bfloat16: bool = False  # The kernels round their products' operands.
    # Multiplications. Under this, building a kernel costs more than it can save.
    least_work: int = 10**7
    fewest_rows: int = 48  # Likewise for packing the weight.
    # LSTM layers run in cuDNN. `ops.cudnn_trial` sets this, once it has tried it.
    cudnn: bool = False

    def __str__(self) -> str:
        if self.cudnn:
            return (
                "Kernels: cuDNN for the LSTM layers in training. "
                "It matched jaxlm's on a small input."
            )
        rounded = ", in bfloat16" * self.bfloat16
        return (
            f"Kernels: plain JAX, as {self.off}."
            if self.off
            else f"Kernels: C for large matrix products{rounded}."
        )

    @property
    def macros(self) -> dict[str, int]:
        return {"THREADS": min(cores(), 16), "BFLOAT16": int(self.bfloat16)}


# Inside `with applied(policy):`, that policy is traced, and keys JAX's caches.
applied = jax.make_user_context(None)


def choose(wanted: bool = True, precision: str = "float32") -> Policy:
    """The policy for this machine, given `parallel.kernel` and `train.precision`."""
    on_one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    has_compiler = shutil.which(compiler()[0])
    obstacles = {
        "parallel.kernel is false": not wanted,
        "JAXLM_KERNELS is 0": os.environ.get("JAXLM_KERNELS") == "0",
        "the C kernels are for one CPU device": not on_one_cpu,
        "there is no C compiler (cc, or $CC); with one, this would be faster": not has_compiler,
    }
    off = next((reason for reason, holds in obstacles.items() if holds), "")
    return Policy(
        off,
        not off
        and precision in ("bfloat16", "auto")
        and build("matmul", True, **Policy(bfloat16=True).macros),
    )


def current() -> Policy:
    """The policy that is being applied, or else this machine's default."""
    return applied.value or choose()


def use_cudnn(x: Any, weight: Any) -> bool:
    return (
        applied.value is not None and applied.value.cudnn and x.dtype == weight.dtype == "float32"
    )


def use_kernel(kernel: str, x: Any, weight: Any) -> bool:
    """Whether a kernel is to take the product of these two arrays or shapes.

    If so, it has been built.
    """
    if not (
        x.dtype == weight.dtype == "float32" and all(isinstance(size, int) for size in x.shape)
    ):
        # A size is not a number in a function that is being exported for any batch size.
        return False
    policy = current()
    rows = x.size // max(x.shape[-1], 1)
    large = rows >= policy.fewest_rows and rows * weight.size >= policy.least_work
    return large and not policy.off and build(kernel, **policy.macros)
