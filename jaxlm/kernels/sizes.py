"""The one place that chooses batch, chunk and unroll sizes by platform. They change speed, memory and rounding only.

A CPU's are measured, and suit its cache. An accelerator's aim at few, large launches, and have not been timed.
"""

from typing import NamedTuple

import jax


class Sizes(NamedTuple):
    chunk_logits: int  # The softmax holds about this many at a time,
    chunk_tokens: int  # but at least this many tokens' worth, or reading the weight again would cost the most.
    unroll: int  # Time steps in each turn of a recurrence's loop.
    open_loops: bool  # Whether a loop's length may depend on the data. A GPU's host would have to ask at every turn.
    scoring_shapes: tuple[tuple[int, int], ...]  # The (rows, window) in which a language model scores, down to one row.
    classified_texts: int  # In a batch.
    hypotheses: int  # A beam search advances at most this many at a time.


_CPU = Sizes(
    chunk_logits=2**22,
    chunk_tokens=256,
    unroll=1,
    open_loops=True,
    scoring_shapes=((768, 2), (192, 4), (16, 8), (1, 32)),
    classified_texts=64,
    hypotheses=250,
)
_ACCELERATOR = Sizes(
    chunk_logits=2**26,
    chunk_tokens=256,
    unroll=5,
    open_loops=False,
    scoring_shapes=((1024, 16), (128, 16), (16, 32), (1, 64)),
    classified_texts=256,
    hypotheses=2**16,
)
SIZES = {"cpu": _CPU, "gpu": _ACCELERATOR, "tpu": _ACCELERATOR}


def sizes() -> Sizes:
    """For the platform that JAX computes on, which `jax.default_device` can change."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return SIZES.get(getattr(chosen, "platform", chosen) or jax.default_backend(), _ACCELERATOR)
