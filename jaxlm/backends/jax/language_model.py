"""A language model in JAX."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from ml_collections import ConfigDict

from jaxlm.backends.jax.base import OnDevice, bucket, filled_out, on_device
from jaxlm.config.settings import filled
from jaxlm.kernels.platforms import products_in, sizes
from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.ops.shapes import look_up
from jaxlm.store.progress import Tree
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.predictor import Predictor, State

_ONE_ROW_WINDOWS = 32, 128, 512


def make_model(model: Mapping[str, Any], vocab_size: int) -> LanguageModel:
    """From the `model.*` keys."""
    return filled(model.get("module") or AWDLanguageModel, {**model, "vocab_size": vocab_size})


class JaxPredictor(Predictor, OnDevice):
    """A state is the arrays of the module's own, in a flat tuple."""

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, params: Tree) -> None:
        super().__init__(config, vocabulary)
        self.module = make_model(config.model, len(vocabulary))
        self.params = on_device(params)
        self.rows, self._window_length = sizes().scoring_shape
        with jax.ensure_compile_time_eval():
            parts, self._form = jax.tree.flatten(self.module.initial_state(1))
        self.first_state = tuple(map(np.asarray, parts))
        self.step = jax.jit(self._step)
        self.window = jax.jit(self._window)

    @products_in("float32")
    def _window(
        self, params: Tree, state: State, inputs: Array, targets: Array, lengths: Array
    ) -> tuple[Array, Array, State]:
        """The targets' log-probabilities, the features, and the new state."""
        model = self.module.bind({"params": params})
        out = model(inputs, lengths, jax.tree.unflatten(self._form, state), None)
        log_probs = model.target_log_probs(out.features.reshape(targets.size, -1), targets.ravel())
        return log_probs.reshape(targets.shape), out.features, tuple(jax.tree.leaves(out.state))

    @products_in("float32")
    def _step(
        self, params: Tree, state: State, tokens: ArrayLike
    ) -> tuple[Float[Array, "batch vocab"], State]:
        model = self.module.bind({"params": params})
        ids = _never_from_the_end(tokens, len(self.vocabulary))[:, None]
        lengths = jnp.ones(ids.shape[0], jnp.int32)
        out = model(ids, lengths, jax.tree.unflatten(self._form, state), None)
        return model.log_probs(out.features[:, 0]), tuple(jax.tree.leaves(out.state))

    @staticmethod
    def reorder(state: tuple[Array, ...], rows: ArrayLike) -> tuple[Array, ...]:
        """For traced arrays."""
        return tuple(look_up(part, _never_from_the_end(rows, len(part))) for part in state)

    def window_length(self, rows: int) -> int:
        return self._window_length if rows > 1 else _ONE_ROW_WINDOWS[-1]

    def advance(self, state: State, tokens: np.ndarray) -> tuple[np.ndarray, State]:
        rows = bucket(len(tokens), 4)
        state = tuple(filled_out(part, rows) for part in state)
        log_probs, state = self.step(self.params, state, filled_out(tokens.astype(np.int32), rows))
        return np.asarray(log_probs)[: len(tokens)], _first_rows(state, len(tokens))

    def read(
        self, state: State, inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, State]:
        rows = bucket(len(lengths), 4)
        widths = _ONE_ROW_WINDOWS if rows == 1 else [self._window_length]
        shape = rows, next(width for width in widths if width >= inputs.shape[1])
        state = tuple(filled_out(part, rows) for part in state)
        inputs = filled_out(inputs, *shape)
        targets = filled_out(targets, *shape)
        reach = filled_out(lengths.astype(np.int32), rows)
        log_probs, _, state = self.window(self.params, state, inputs, targets, reach)
        is_real = np.arange(shape[1]) < reach[:, None]
        return np.asarray(log_probs)[is_real], _first_rows(state, len(lengths))


def _first_rows(state: State, count: int) -> State:
    """On the host. For a few small arrays, this is quicker than `jax.device_get`."""
    return tuple(np.asarray(part)[:count] for part in state)


def _never_from_the_end(places: ArrayLike, size: int) -> Array:
    """Traced values cannot be checked, but a negative one is put out of range."""
    places = jnp.asarray(places)
    return jnp.where(places < 0, size, places)
