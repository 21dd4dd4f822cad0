"""The one place that chooses the products' precision, and batch, chunk and unroll sizes.

Unasked, a GPU would round the operands of a float32 product to TF32, and a TPU to bfloat16.
The sizes change speed, memory and rounding only. A CPU's are measured, and suit its cache.
An accelerator's aim at few, large launches, and have not been timed.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax

_JAX_NAMES = {"float32": "highest", "tensorfloat32": "high", "bfloat16": "default"}


@contextlib.contextmanager
def products_in(precision: str) -> Iterator[None]:
    """Trace every product, those of a user's own model too, in this `train.precision`.

    It can decorate a function.
    """
    with jax.default_matmul_precision(_JAX_NAMES[precision]):
        yield


def asked_precision() -> str:
    """JAX's name for the precision in force, which for an op that is used alone is true float32."""
    return jax.config.jax_default_matmul_precision or _JAX_NAMES["float32"]  # type: ignore[attr-defined]


class Sizes(NamedTuple):
    chunk_logits: int  # The softmax holds about this many at a time,
    # but at least this many tokens' worth, or reading the weight again would cost the most.
    chunk_tokens: int
    unroll: int  # Time steps in each turn of a recurrence's loop.
    # Whether a loop's length may depend on the data. A GPU's host would have to ask at every turn.
    open_loops: bool
    scoring_shape: tuple[int, int]  # The (rows, window) in which a language model scores.
    classified_texts: int  # In a batch.


_CPU = Sizes(
    chunk_logits=2**22,
    chunk_tokens=256,
    unroll=1,
    open_loops=True,
    scoring_shape=(256, 4),
    classified_texts=64,
)
_ACCELERATOR = Sizes(
    chunk_logits=2**26,
    chunk_tokens=256,
    unroll=5,
    open_loops=False,
    scoring_shape=(1024, 32),
    classified_texts=256,
)
SIZES = {"cpu": _CPU, "gpu": _ACCELERATOR, "tpu": _ACCELERATOR}


def sizes() -> Sizes:
    """For the platform that JAX computes on, which `jax.default_device` can change."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return SIZES.get(getattr(chosen, "platform", chosen) or jax.default_backend(), _ACCELERATOR)
