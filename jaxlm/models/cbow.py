"""The CBOW model's two tables."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float, Int

from jaxlm.models.cells import uniform
from jaxlm.ops.cbow import Reach, contexts


class CBOW(nn.Module):
    """`embedding` holds the word vectors.

    A word's score is its row of `output` times the context's vector.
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
        self, ids: Int[Array, "batch length+2*window"], before: Reach, after: Reach
    ) -> Float[Array, "batch length dim"]:
        return contexts(jax.numpy.asarray(self.embedding)[ids], before, after, self.mean)
