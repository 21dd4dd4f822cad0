"""A language model with its weights, and the compiled functions that every verb is built on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.models.encoder import TABLES
from jaxlm.ops.arrays import linear
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.training.task import Tree

_TABLE_USES, _LARGEST_TABLE = 3, 2**25  # Tokens for each word, and numbers.


class Network:
    """The one holder of a loaded language model's weights."""

    def __init__(
        self, model: LanguageModel, params: Tree, vocabulary: Vocabulary, stream: bool, backwards: bool
    ) -> None:
        self.model, self.vocabulary, self.stream, self.backwards = model, vocabulary, stream, backwards
        self.params = jax.device_put(params)
        self.start = vocabulary.end if stream else vocabulary.start  # In a stream, a line follows the end of another.
        self._table: tuple[Any, ...] = None, None, None  # The embedding and weight that it was made from, and itself.
        self.step = jax.jit(self._step)
        self.window = jax.jit(self._window)
        self.initial_state = jax.jit(model.initial_state, static_argnums=0)

    def _step(self, params: Tree, state: Any, tokens: Int[Array, " batch"]) -> tuple[Float[Array, "batch vocab"], Any]:
        model = self.model.bind({"params": params})
        out = model(tokens[:, None], jnp.ones(tokens.shape, jnp.int32), state, None)
        return model.log_probs(out.features[:, 0]), out.state

    def _window(
        self, params: Tree, state: Any, inputs: Array, targets: Array, lengths: Array, tables: Any = None
    ) -> tuple[Array, Array, Any]:
        """The targets' log-probabilities, the features, and the new state."""
        model = self.model.bind({"params": params, TABLES: tables or {}})
        out = model(inputs, lengths, state, None)
        real = jnp.arange(targets.shape[1]) < lengths[:, None]
        log_probs = model._wanted_log_probs(out.features.reshape(targets.size, -1), targets.ravel(), real.ravel())
        return log_probs.reshape(targets.shape), out.features, out.state

    def tables_for(self, tokens: int) -> dict[str, Array] | None:
        """For `window`. Over many tokens, it is quicker to take the first layer's product once for each word."""
        if type(self.model) is not AWDLanguageModel or self.model.cell != "lstm":
            return None
        embedding, weight = self.params["embedding"], self.params["layer_0"]["input_weight"]
        if self._table[0] is not embedding or self._table[1] is not weight:
            if tokens <= _TABLE_USES * len(embedding) or len(embedding) * len(weight) > _LARGEST_TABLE:
                return None
            self._table = embedding, weight, jax.jit(linear)(embedding, weight)
        return {"projected": self._table[2]}

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A line in the order that it is read, between its start and end. All but the last are the inputs."""
        return np.r_[self.start, ids[::-1] if self.backwards else ids, self.vocabulary.end].astype(np.int32)
