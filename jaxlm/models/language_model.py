"""Language models: what the tasks ask of one, and the AWD model."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlm.models.cells import uniform
from jaxlm.models.encoder import Encoded, Encoder
from jaxlm.ops.dropout import Noise
from jaxlm.ops.shapes import as_batch, as_rows, check_shapes, widened
from jaxlm.ops.softmax import Softmax


class LanguageModel(nn.Module):
    """Subclass this to plug in a model of your own.

    Its fields are filled from the `model.*` keys of the same name. Write `initial_state` and
    `__call__`. As it stands, the features are taken to be the logits; a model with a separate
    output layer also overrides `log_probs`.
    """

    vocab_size: int

    @nn.nowrap
    def initial_state(self, rows: int) -> Any:
        """The state before any text: arrays whose first axis has `rows` entries."""
        return ()

    def __call__(
        self,
        ids: Int[Array, "batch time"],
        lengths: Int[Array, " batch"],
        state: Any,
        noise: Noise | None = None,
    ) -> Encoded:
        """Read a padded batch.

        Args:
            ids: The tokens.
            lengths: Each row's real tokens. The state must not advance past them.
            state: What `initial_state` or the last call gave.
            noise: The randomness for dropout, or None outside training.

        Returns:
            The features and the new state.
        """
        raise NotImplementedError(
            "a language model must define __call__(ids, lengths, state, noise)"
        )

    def log_probs(self, features: Float[Array, "*batch dim"]) -> Float[Array, "*batch vocab"]:
        return jax.nn.log_softmax(features.astype(jnp.float32))

    def target_log_probs(
        self, features: Float[Array, "*batch dim"], targets: Int[Array, "*batch"]
    ) -> Float[Array, "*batch"]:
        batch = check_shapes(features=(features, "*batch dim"), targets=(targets, "*batch"))
        found = as_batch(self._target_log_probs(*as_rows((features, targets), batch)), batch)
        return jnp.where(targets < self.vocab_size, found, jnp.nan)

    def cross_entropy(
        self,
        features: Float[Array, "*batch dim"],
        targets: Int[Array, "*batch"],
        counted: Float[Array, "*batch"] | None = None,
    ) -> Float[Array, ""]:
        """The sum of the targets' losses, each times any entry in `counted`."""
        batch = check_shapes(
            features=(features, "*batch dim"),
            targets=(targets, "*batch"),
            counted=(counted, "*batch"),
        )
        counted = jnp.ones(batch) if counted is None else widened(counted)
        total = self._cross_entropy(*as_rows((features, targets, counted), batch))
        return jnp.where(jnp.any((targets >= self.vocab_size) & (counted != 0)), jnp.nan, total)

    def _target_log_probs(self, features: Array, targets: Array) -> Array:
        return jnp.take_along_axis(self.log_probs(features), targets[:, None], axis=1)[:, 0]

    def _cross_entropy(self, features: Array, targets: Array, counted: Array) -> Array:
        return -jnp.sum(self.target_log_probs(features, targets) * counted)


class AWDLanguageModel(Encoder, LanguageModel):
    """The AWD encoder under a softmax. It has the fields of `Encoder` too.

    Attributes:
        tie_weights: The softmax shares the embedding matrix.
        output_bias: The softmax has a bias.
        adaptive_cutoffs: Ids at which an adaptive softmax starts a cluster, such as "2800,20000".
            Those past the vocabulary's end are ignored.
    """

    tie_weights: bool = True
    output_bias: bool = True
    adaptive_cutoffs: str = ""

    @property
    def cutoffs(self) -> tuple[int, ...]:
        wanted = (int(cutoff) for cutoff in self.adaptive_cutoffs.split(",") if cutoff.strip())
        return tuple(cutoff for cutoff in wanted if cutoff < self.vocab_size)

    def setup(self) -> None:
        if self.bidirectional:
            raise ValueError("a bidirectional language model would see its own targets")
        super().setup()
        shape = self.embedding.shape
        clusters = len(self.cutoffs)
        weight = (
            self.embedding
            if self.tie_weights
            else self.param("softmax_weight", uniform(0.1), shape)
        )
        bias = (
            self.param("softmax_bias", _zeros, shape[:1])
            if self.output_bias
            else jnp.zeros(shape[:1])
        )
        cluster_weight = (
            self.param("cluster_weight", _zeros, (clusters, shape[1])) if clusters else None
        )
        cluster_bias = self.param("cluster_bias", _zeros, (clusters,)) if clusters else None
        self.output = Softmax(weight, bias, cluster_weight, cluster_bias, self.cutoffs)

    def log_probs(self, features: Array) -> Array:
        batch = check_shapes(
            features=(features, "*batch dim"), embedding=(self.embedding, "vocab dim")
        )
        return as_batch(self.output.log_probs(as_rows(features, batch)), batch)

    def _target_log_probs(self, features: Array, targets: Array) -> Array:
        return self.output.target_log_probs(features, targets)

    def _cross_entropy(self, features: Array, targets: Array, counted: Array) -> Array:
        return self.output.cross_entropy(features, targets, counted)


def _zeros(key: Array, shape: tuple[int, ...]) -> Array:
    return jnp.zeros(shape, jnp.float32)
