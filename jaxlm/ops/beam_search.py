"""Batched beam search in one compiled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Next(NamedTuple):
    """What a model says after reading one token of each hypothesis."""

    log_probs: Float[Array, "batch beam vocab"]
    scores: Float[Array, "batch beam vocab"]  # What the search adds up: the same, unless another model is fused in.
    attention: Float[Array, "batch beam source"]
    state: Any  # Arrays whose first two axes are (batch, beam).


class Trace(NamedTuple):
    """What each place of the beam took at each step. A hypothesis that has ended takes the end token again, free."""

    tokens: Int[Array, "steps batch beam"]
    parents: Int[Array, "steps batch beam"]  # The place that it had before the step.
    log_probs: Float[Array, "steps batch beam"]
    attention: Float[Array, "steps batch beam source"]


class Beams(NamedTuple):
    steps: Int[Array, ""]  # How many were taken.
    scores: Float[Array, "batch beam"]  # Minus infinity at a place that holds no hypothesis.
    ended: Bool[Array, "batch beam"]
    tokens: Int[Array, "batch beam"]
    trace: Trace


def beam_search(
    step: Callable[[Any, Array], Next],
    state: Any,
    start: int,
    end: int,
    allowed: Bool[Array, " vocab"],
    limits: Int[Array, " batch"],
    most_steps: int,
) -> Beams:
    """Search until every hypothesis has ended. After `limits` tokens, which is under `most_steps`, it must end.

    An ended hypothesis keeps its place in the beam for as long as it is among the best.
    """
    batch, beam = shape = jax.tree.leaves(state)[0].shape[:2]
    rows, width = jnp.arange(batch)[:, None], min(beam, len(allowed))

    def advance(carry: tuple[Beams, Any]) -> tuple[Beams, Any]:
        beams, said = carry[0], step(carry[1], carry[0].tokens)
        # A hypothesis's best few tokens are all that can matter.
        gains, tokens = jax.lax.top_k(jnp.where(allowed, said.scores, -jnp.inf).reshape(batch * beam, -1), width)
        gains, tokens = gains.reshape(*shape, width), tokens.reshape(*shape, width)
        closing = (beams.ended | (beams.steps >= limits[:, None]))[..., None]
        to_close = jnp.where(beams.ended, 0, said.scores[..., end])[..., None]
        gains = jnp.where(closing, jnp.where(jnp.arange(width) == 0, to_close, -jnp.inf), gains)
        scores, chosen = jax.lax.top_k((beams.scores[..., None] + gains).reshape(batch, -1), beam)
        parents, tokens = chosen // width, jnp.where(closing, end, tokens).reshape(batch, -1)[rows, chosen]
        log_probs = jnp.where(beams.ended[rows, parents], 0, said.log_probs[rows, parents, tokens])
        taken = Trace(tokens, parents, log_probs, said.attention[rows, parents])
        trace = jax.tree.map(lambda whole, now: whole.at[beams.steps].set(now), beams.trace, taken)
        ended = (tokens == end) | ~jnp.isfinite(scores)
        return Beams(beams.steps + 1, scores, ended, tokens, trace), jax.tree.map(
            lambda x: x[rows, parents], said.state
        )

    tokens, ids = jnp.full(shape, start, jnp.int32), jnp.zeros((most_steps, *shape), jnp.int32)
    attention = jax.eval_shape(step, state, tokens).attention
    trace = Trace(ids, ids, jnp.zeros(ids.shape), jnp.zeros((most_steps, *attention.shape)))
    scores = jnp.full(shape, -jnp.inf).at[:, 0].set(0)
    first = Beams(jnp.zeros((), jnp.int32), scores, jnp.zeros(shape, bool), tokens, trace)
    return jax.lax.while_loop(lambda carry: ~carry[0].ended.all(), advance, (first, state))[0]
