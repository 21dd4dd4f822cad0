"""A language model with its weights, and its compiled functions."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.kernels.precision import products_in
from jaxlm.kernels.sizes import sizes
from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.models.encoder import TABLES
from jaxlm.ops.arrays import linear
from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.training.task import Tree

_TABLE_USES, _LARGEST_TABLE = 3, 2**25  # Tokens for each word, and numbers.


class Network(Predictor):
    """The one holder of a loaded language model's weights."""

    def __init__(
        self, model: LanguageModel, params: Tree, vocabulary: Vocabulary, stream: bool, backwards: bool
    ) -> None:
        super().__init__(vocabulary, stream, backwards)
        self.model, self.params = model, jax.device_put(params)
        self._table: tuple[Any, ...] = None, None, None  # The embedding and weight that it was made from, and itself.
        self.step = jax.jit(self._step)
        self.window = jax.jit(self._window)
        self._initial_state = jax.jit(model.initial_state, static_argnums=0)

    @functools.cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:  # type: ignore[override]
        return sizes().scoring_shapes

    @products_in("float32")
    def _step(self, params: Tree, state: Any, tokens: Int[Array, " batch"]) -> tuple[Float[Array, "batch vocab"], Any]:
        model = self.model.bind({"params": params})
        out = model(tokens[:, None], jnp.ones(tokens.shape, jnp.int32), state, None)
        return model.log_probs(out.features[:, 0]), out.state

    @products_in("float32")
    def _window(
        self, params: Tree, state: Any, inputs: Array, targets: Array, lengths: Array, tables: Any = None
    ) -> tuple[Array, Array, Any]:
        """The targets' log-probabilities, the features, and the new state."""
        model = self.model.bind({"params": params, TABLES: tables or {}})
        out = model(inputs, lengths, state, None)
        real = jnp.arange(targets.shape[1]) < lengths[:, None]
        log_probs = model._wanted_log_probs(out.features.reshape(targets.size, -1), targets.ravel(), real.ravel())
        return log_probs.reshape(targets.shape), out.features, out.state

    @products_in("float32")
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

    def initial_state(self, rows: int) -> Any:
        return self._initial_state(rows)

    def advance(self, state: Any, tokens: np.ndarray) -> tuple[Array, Any]:
        return self.step(self.params, state, np.int32(tokens))

    def read(
        self, state: Any, inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray, workload: int = 0
    ) -> tuple[Array, Any]:
        tables = self.tables_for(workload) if workload else None
        log_probs, _, state = self.window(self.params, state, inputs, targets, lengths, tables)
        return log_probs, state

    def map_state(self, function: Callable[..., Any], *states: Any) -> Any:
        return jax.tree.map(function, *states)
