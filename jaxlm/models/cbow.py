"""The CBOW model's two tables."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.models.cells import uniform
from jaxlm.ops.cbow import negative_sampling
from jaxlm.ops.shapes import as_batch, as_rows, check_shapes, look_up


class CBOW(nn.Module):
    """`embedding` holds the word vectors.

    A word's score is its row of `output` times the context's vector. Call it with the ids of each
    context, (*batch, words); of its target, (*batch); and of its negatives, (*batch, count). It
    gives each example's loss. `real` marks the context's words that are not padding.
    """

    vocab_size: int
    embedding_size: int = 100
    mean: bool = True
    input_std: float = 0.01
    output_range: float = 0.0

    def setup(self) -> None:
        shape = self.vocab_size, self.embedding_size
        self.embedding = self.param("embedding", nn.initializers.normal(self.input_std), shape)
        self.output = self.param(
            "output", uniform(self.output_range) if self.output_range else nn.zeros, shape
        )

    def __call__(
        self,
        context: Int[Array, "*batch words"],
        targets: Int[Array, "*batch"],
        negatives: Int[Array, "*batch count"],
        real: Bool[Array, "*batch words"] | None = None,
    ) -> Float[Array, "*batch"]:
        batch = check_shapes(
            context=(context, "*batch words"),
            targets=(targets, "*batch"),
            negatives=(negatives, "*batch count"),
            real=(real, "*batch words"),
        )
        real = jnp.ones(context.shape, bool) if real is None else real
        total = jnp.sum(look_up(self.embedding, context) * real[..., None], axis=-2)
        vectors = total / jnp.maximum(real.sum(axis=-1, keepdims=True), 1) if self.mean else total
        outputs = look_up(self.output, targets), look_up(self.output, negatives)
        rows = as_rows((vectors, *outputs), batch)
        losses = negative_sampling(*(array[None] for array in rows))
        return as_batch(losses[0], batch)
