"""What the modules share in how they are called."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxlm.ops.dropout import Noise
from jaxlm.ops.shapes import Shape, as_rows, check_shapes


def drawn_noise(module: nn.Module, train: bool | None, rows: int) -> Noise | None:
    """From Flax's `dropout` stream. Unless `train` says, that is used if it was given."""
    is_training = module.has_rng("dropout") if train is None else train
    return Noise(module.make_rng("dropout"), jnp.arange(rows)) if is_training else None


def id_rows(
    ids: Int[Array, "*batch time"], lengths: Int[Array, "*batch"] | None
) -> tuple[Int[Array, "rows time"], Int[Array, " rows"], Shape]:
    """With one batch axis, and the axes that it stands for. With no lengths, nothing is padding."""
    batch = check_shapes(ids=(ids, "*batch time"), lengths=(lengths, "*batch"))
    if lengths is None:
        lengths = jnp.full(batch, ids.shape[-1])
    return as_rows(ids, batch), as_rows(lengths, batch), batch
