"""A small classifier that learns a sentence encoder's vectors as well as the labels."""

from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlm.models.classifier import Block
from jaxlm.models.encoder import Encoder
from jaxlm.ops.dropout import Noise
from jaxlm.ops.pooling import concat_pool

CORRECTION = 0.1  # Keeps the first sentence vectors near the mean of the token vectors, which is a good start.


class Student(nn.Module):
    """A sentence's vector is a weighted mean of its tokens' vectors, plus a correction from the encoder."""

    encoder: Encoder  # Bidirectional, and its embedding is the teacher's vector for each token alone.
    classes: int
    dropout: float

    def setup(self) -> None:
        nn.share_scope(self, self.encoder)
        self.gate = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)
        self.correction = Block(self.encoder.embedding_size, self.dropout, False, None)
        self.head = [Block(self.classes, 0.0, False, None), Block(self.classes, self.dropout, False, None)]

    def __call__(
        self, batch: Mapping[str, Array], noise: Noise | None = None
    ) -> tuple[Float[Array, "batch classes"], Float[Array, "batch dim"]]:
        """The logits, and each text's vector at unit length."""
        ids, lengths, real = batch["ids"], batch["lengths"], batch["lengths"] > 0
        draws = [None] * 3 if noise is None else noise.split(3)
        features = self.encoder(ids, lengths, self.encoder.initial_state(len(ids)), draws[0]).features
        inside = (jnp.arange(ids.shape[1]) < lengths[:, None])[..., None]
        shares = nn.softmax(jnp.where(inside, self.gate(features), -1e30), axis=1)
        mean = jnp.sum(shares * jnp.asarray(self.encoder.embedding)[ids], axis=1) / features.shape[2] ** 0.5
        pooled = concat_pool(features, lengths, bidirectional=True)
        vector = mean + CORRECTION * self.correction(pooled, real, draws[1])[0]
        vector /= jnp.sqrt(jnp.sum(vector**2, axis=1, keepdims=True) + 1e-12)
        return self.head[0](vector, real, None)[0] + self.head[1](pooled, real, draws[2])[0], vector
