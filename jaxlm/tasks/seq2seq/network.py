"""A translator with its weights, and its compiled functions."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.config.settings import DataSettings
from jaxlm.kernels.platforms import products_in, sizes
from jaxlm.models.translator import Translator
from jaxlm.ops.arrays import linear
from jaxlm.ops.search import Beams, Next, Trace, beam_search, best_then, likeliest
from jaxlm.ops.softmax import target_log_probs
from jaxlm.tasks.seq2seq.search import Decoding, Found, Fusion, Searcher
from jaxlm.text.datasets.pairs import PairProcessors
from jaxlm.training.task import Tree


class JaxSearcher(Searcher):
    params: Tree

    def __init__(
        self, model: Translator, processors: PairProcessors, data: DataSettings, length_ratio: float
    ) -> None:
        super().__init__(processors, data, length_ratio)
        self.model = model
        self._search = jax.jit(self._search_batch, static_argnames=("beam", "fusion"))

    def using(self, params: Tree) -> "JaxSearcher":
        """One with these weights, which shares what has been compiled."""
        other = copy.copy(self)
        other.params = jax.device_put(params)
        return other

    def log_probs(
        self, source: np.ndarray, lengths: np.ndarray, inputs: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        return np.asarray(_log_probs(self.model, self.params, source, lengths, inputs, targets))

    def beam_search(
        self, source: np.ndarray, lengths: np.ndarray, limits: np.ndarray, how: Decoding
    ) -> Found:
        weights = self.params, how.fusion and how.fusion.network.params, how.lm_weight
        beams, trace = jax.device_get(
            self._search(*weights, source, lengths, limits, beam=how.beam, fusion=how.fusion)
        )
        taken = trace.parents, trace.tokens, trace.log_probs, trace.attention
        return Found.following(beams.scores, *(x[: beams.steps.max()] for x in taken))

    @products_in("float32")
    def _search_batch(
        self,
        params: Tree,
        lm_params: Tree,
        lm_weight: Array,
        source: Array,
        lengths: Array,
        limits: Array,
        beam: int,
        fusion: Fusion | None,
    ) -> tuple[Beams, Trace]:
        variables = {"params": params}
        vocabulary = self.processors.target.vocabulary
        memory, first = self.model.bind(variables).encode(source, lengths)
        allowed = jnp.asarray(~np.isin(np.arange(len(vocabulary)), vocabulary.reserved))
        asked = allowed, min(beam, len(vocabulary)), vocabulary.end

        def step(lines: Array, state: Any, tokens: Array, origins: Array) -> Next:
            model = self.model.bind(variables)
            theirs = ()
            features, attention, ours = model.step(
                jax.tree.map(lambda x: x[lines], memory), state[0], tokens, origins
            )
            x = features.reshape(tokens.size, -1)
            weight = model.softmax_weight
            bias = model.softmax_bias
            if fusion is None:
                choices, log_probs = likeliest(x, weight, bias, origins.ravel() >= 0, *asked)
                scores = log_probs
            else:
                every = jax.nn.log_softmax(linear(x, weight) + bias)
                fluency, theirs = _fused_step(fusion, lm_params, state[1], tokens)
                choices, scores = best_then(
                    every + lm_weight * fluency.reshape(every.shape), *asked
                )
                log_probs = jnp.take_along_axis(every, choices, axis=1)
            choices, log_probs, scores = (
                x.reshape(*tokens.shape, -1) for x in (choices, log_probs, scores)
            )
            attention = jnp.zeros((*tokens.shape, 0)) if attention is None else attention
            return Next(choices, log_probs, scores, attention, (ours, theirs))

        fused = () if fusion is None else _fused_state(fusion, (len(source), beam))
        state = jax.tree.map(lambda x: x.repeat(beam, axis=1), first), fused
        most_steps = self.limit(source.shape[1] - 1) + 1
        at_once = max(sizes().hypotheses // beam, 1)
        return beam_search(
            step, state, vocabulary.start, vocabulary.end, limits, most_steps, at_once
        )


def _fused_state(fusion: Fusion, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(
        lambda x: jnp.broadcast_to(x, (*shape, *x.shape[1:])), fusion.network.initial_state(1)
    )


def _fused_step(
    fusion: Fusion, params: Tree, state: Any, tokens: Int[Array, "batch beam"]
) -> tuple[Float[Array, "batch beam vocab"], Any]:
    flat = jax.tree.map(lambda x: x.reshape(tokens.size, *x.shape[2:]), state)
    log_probs, flat = fusion.network.step(params, flat, jnp.asarray(fusion.inputs)[tokens.ravel()])
    return jax.tree.map(
        lambda x: x.reshape(*tokens.shape, *x.shape[1:]), (log_probs[:, fusion.ids], flat)
    )


@functools.partial(jax.jit, static_argnums=0)
@products_in("float32")
def _log_probs(
    model: Translator, params: Tree, source: Array, lengths: Array, inputs: Array, targets: Array
) -> Array:
    bound = model.bind({"params": params})
    features = bound.features(source, lengths, inputs).reshape(targets.size, -1)
    found = target_log_probs(features, bound.softmax_weight, bound.softmax_bias, targets.T.ravel())
    return found.reshape(-1, len(targets)).T
