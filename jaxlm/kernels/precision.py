"""How exact a product of float32 arrays is. Unasked, a GPU would round its operands to TF32, and a TPU to bfloat16."""

import contextlib
from collections.abc import Iterator

import jax

_JAX_NAMES = {"float32": "highest", "tensorfloat32": "high", "bfloat16": "default"}


@contextlib.contextmanager
def products_in(precision: str) -> Iterator[None]:
    """Trace every product, those of a user's own model too, in this `train.precision`. It can decorate a function."""
    with jax.default_matmul_precision(_JAX_NAMES[precision]):
        yield


def asked_precision() -> str:
    """JAX's name for the precision in force, which for an op that is used alone is true float32."""
    return jax.config.jax_default_matmul_precision or _JAX_NAMES["float32"]  # type: ignore[attr-defined]
