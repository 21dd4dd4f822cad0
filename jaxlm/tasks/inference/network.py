"""A language model with its weights, and the compiled functions that every verb is built on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.models.encoder import TABLES
from jaxlm.ops.arrays import linear
from jaxlm.text.vocabulary import Vocabulary
from jaxlm.training.task import Tree

_TABLE_USES, _LARGEST_TABLE = 3, 2**25  # Tokens for each word, and numbers.


class Network:
    def __init__(
        self, model: LanguageModel, params: Tree, vocabulary: Vocabulary, stream: bool, backwards: bool
    ) -> None:
        self.model, self.vocabulary, self.stream, self.backwards = model, vocabulary, stream, backwards
        self.params = jax.device_put(params)
        self.start = vocabulary.end if stream else vocabulary.start  # In a stream, a line follows the end of another.
        self._tables: dict[str, Array] | None = None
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
        if self._tables is None and type(self.model) is AWDLanguageModel and self.model.cell == "lstm":
            embedding, weight = self.params["embedding"], self.params["layer_0"]["input_weight"]
            if tokens > _TABLE_USES * len(embedding) and len(embedding) * len(weight) <= _LARGEST_TABLE:
                self._tables = {"projected": jax.jit(linear)(embedding, weight)}
        return self._tables

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A line in the order that it is read, between its start and end. All but the last are the inputs."""
        return np.concatenate([[self.start], ids[::-1] if self.backwards else ids, [self.vocabulary.end]]).astype(
            np.int32
        )
