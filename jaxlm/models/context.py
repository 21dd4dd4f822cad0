"""A context layer, after Mikolov et al. (2015): fading sums of the embeddings that have been read.

Under a tied softmax, adding such a sum to the features favours the recent words, and words like them. An LSTM takes
many epochs to learn that for itself.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.models.cells import uniform
from jaxlm.ops.arrays import linear, rms_normalised, time_mask
from jaxlm.ops.loops import fading_sums

DECAYS = np.array([0.8, 0.97, 0.997], np.float32)  # What each sum keeps at each token, before training.


class Context(nn.Module):
    """Each sum has one gate for writing a token and one for being read. Each unit has its own decay and scale."""

    @nn.compact
    def __call__(
        self,
        embedded: Float[Array, "time batch dim"],
        outputs: Float[Array, "time batch units"],
        lengths: Int[Array, " batch"],
        state: Float[Array, "batch sums*dim"],
    ) -> tuple[Float[Array, "time batch dim"], Float[Array, "batch sums*dim"]]:
        """What to add to the features, and the new state. The gates see the last recurrent layer's `outputs`."""
        count, width = len(DECAYS), embedded.shape[2]
        weight = self.param("weight", uniform(0.01), (2 * count, outputs.shape[2]))
        bias = self.param("bias", nn.initializers.zeros, (2 * count,))
        # These two are flat, so that weight decay does not take them for matrices.
        decay = self.param("decay", lambda key: jnp.repeat(jax.scipy.special.logit(DECAYS), width))
        scale = self.param("scale", nn.initializers.constant(0.09), (count * width,))

        read, write = jnp.split(jax.nn.sigmoid(linear(outputs, weight) + bias)[..., None], 2, axis=2)
        real = time_mask(embedded, lengths)[..., None, None]
        kept = jnp.where(real, jax.nn.sigmoid(decay.astype(write.dtype)).reshape(count, width), 1)
        first = state.reshape(-1, count, width).astype(write.dtype)
        sums = fading_sums(first, real * write * embedded[:, :, None], kept)
        recalled = read * rms_normalised(sums) * scale.reshape(count, width)
        return recalled.sum(axis=2), sums[-1].reshape(state.shape)
