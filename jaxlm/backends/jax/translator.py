"""A translator in JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.backends.jax.base import OnDevice, bucket, filled_out, on_device
from jaxlm.config.settings import filled
from jaxlm.inference.translator.beam import Hypotheses, Next
from jaxlm.kernels.platforms import products_in
from jaxlm.models.translator import Translator
from jaxlm.ops import decoder
from jaxlm.ops.arrays import linear
from jaxlm.store.progress import Tree
from jaxlm.text.batching.padding import padded
from jaxlm.text.corpus.vocabulary import Vocabulary


def make_model(model: ConfigDict, source_vocab_size: int, vocab_size: int) -> Translator:
    """From the `model.*` keys."""
    units = {
        key: tuple(map(int, model[key].split(","))) for key in ("encoder_units", "decoder_units")
    }
    return filled(
        Translator,
        {**model, **units, "source_vocab_size": source_vocab_size, "vocab_size": vocab_size},
    )


class _State(NamedTuple):
    """It stays on the device, and has as many rows at every step of a batch."""

    memory: decoder.Memory | None
    layers: decoder.State


class JaxTranslator(OnDevice):
    hypotheses = 1280

    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, params: Tree) -> None:
        self.module = make_model(config.model, len(params["source_embedding"]), len(vocabulary))
        self.params = on_device(params)
        self.encode_batch = jax.jit(self._encode_batch, static_argnames="beam")
        self.step_batch = jax.jit(self._step_batch, static_argnames="count")

    @products_in("float32")
    def _encode_batch(self, params: Tree, source: Array, lengths: Array, beam: int) -> _State:
        memory, layers = self.module.bind({"params": params}).encode(source, lengths)
        return _State(memory, jax.tree.map(lambda x: jnp.tile(x, (beam, 1, 1)), layers))

    @products_in("float32")
    def _step_batch(self, params: Tree, state: _State, given: Hypotheses, count: int | None) -> Any:
        model = self.module.bind({"params": params})
        memory = jax.tree.map(lambda x: x[given.lines], state.memory)
        layers = jax.tree.map(lambda x: x[given.origins], state.layers)
        features, attention, layers = model.step(memory, layers, given.tokens[:, None])
        logits = linear(features[:, 0], model.softmax_weight) + model.softmax_bias
        every = jax.nn.log_softmax(logits)
        asked = jnp.take_along_axis(every, given.asked[:, None], axis=1)[:, 0]
        if count is None:
            log_probs, tokens = every, jnp.indices(every.shape)[1]
        else:
            log_probs, tokens = jax.lax.top_k(every, count)
        attention = every[:, :0] if attention is None else attention[:, 0]
        return (tokens, log_probs, asked, attention), layers

    def encode(self, sources: Sequence[np.ndarray], beam: int) -> _State:
        shape = bucket(len(sources), 4), bucket(max(map(len, sources)), 2, least=16)
        return self.encode_batch(self.params, *padded(sources, shape), beam=beam)

    def step(self, state: _State, given: Hypotheses, count: int | None) -> Next:
        rows = len(state.layers.context)
        filled_given = Hypotheses(*(filled_out(array, rows) for array in given))
        said, layers = self.step_batch(self.params, state, filled_given, count=count)
        tokens, log_probs, asked, attention = (x[: len(given.lines)] for x in jax.device_get(said))
        return Next(tokens, log_probs, asked, attention, state._replace(layers=layers))
