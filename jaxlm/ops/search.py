"""Choosing tokens: drawing the next one, and batched beam search in one compiled loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxlm.kernels import fused
from jaxlm.kernels.policy import use_kernel
from jaxlm.ops.arrays import linear

Choices = tuple[Int[Array, "rows count+1"], Float[Array, "rows count+1"]]


def truncate(
    logits: Float[Array, " vocab"], top_k: int | None, top_p: float | None
) -> Float[Array, " vocab"]:
    """Keep the `top_k` likeliest tokens, and of those the fewest that hold `top_p` (Holtzman et
    al., 2020).
    """
    if top_k is None and top_p is None:
        return logits
    values, ids = jax.lax.top_k(logits, min(top_k or len(logits), len(logits)))
    if top_p is not None:
        probabilities = jax.nn.softmax(values)
        values = jnp.where(jnp.cumsum(probabilities) - probabilities < top_p, values, -jnp.inf)
    return jnp.full_like(logits, -jnp.inf).at[ids].set(values)


def sample(
    key: PRNGKeyArray,
    logits: Float[Array, " vocab"],
    temperature: float,
    top_k: int | None,
    top_p: float | None,
) -> Int[Array, ""]:
    """A temperature of 0 takes the likeliest token."""
    if temperature == 0:
        return jnp.argmax(logits)
    return jax.random.categorical(
        key, truncate((logits - logits.max()) / temperature, top_k, top_p)
    )


class Next(NamedTuple):
    """What a model says after reading one token of each hypothesis: its best few tokens, and last
    the end token.
    """

    tokens: Int[Array, "lines beam choices"]
    log_probs: Float[Array, "lines beam choices"]
    # What the search adds up: the same, unless another model is fused in.
    scores: Float[Array, "lines beam choices"]
    attention: Float[Array, "lines beam source"]
    state: Any  # Arrays whose first two axes are (lines, beam).


class Trace(NamedTuple):
    """What each place of the beam took at each step.

    A hypothesis that has ended takes the end token again, free.
    """

    tokens: Int[Array, "steps batch beam"]
    parents: Int[Array, "steps batch beam"]  # The place that it had before the step.
    log_probs: Float[Array, "steps batch beam"]
    attention: Float[Array, "steps batch beam source"]


class Beams(NamedTuple):
    """The hypotheses of each line after some steps."""

    steps: Int[Array, " batch"]  # How many were taken.
    scores: Float[Array, "batch beam"]  # Minus infinity at a place that holds no hypothesis.
    ended: Bool[Array, "batch beam"]
    tokens: Int[Array, "batch beam"]
    parents: Int[Array, "batch beam"]


def beam_search(
    step: Callable[[Array, Any, Array, Array], Next],
    state: Any,
    start: int,
    end: int,
    limits: Int[Array, " batch"],
    most_steps: int,
    at_once: int,
) -> tuple[Beams, Trace]:
    """Search until every hypothesis has ended.

    After `limits` tokens, which is under `most_steps`, it must end. Only the first `at_once` lines
    that have not ended take a step, so each one that ends makes room for another. A line with a
    negative limit is padding. `step` is given those lines' numbers, states and tokens, and each
    hypothesis's origin: the same number for those with one parent, and -1 if it has ended. One that
    has ended keeps its place in the beam for as long as it is among the best.
    """
    batch, beam = shape = jax.tree.leaves(state)[0].shape[:2]
    rows = jnp.arange(min(at_once, batch))[:, None]

    def choose(beams: Beams, state: Any) -> tuple[Array, Beams, Next]:
        lines = jnp.argsort(beams.ended.all(axis=1), stable=True)[:at_once]
        some, state = jax.tree.map(lambda x: x[lines], (beams, state))
        return (
            lines,
            some,
            step(lines, state, some.tokens, jnp.where(some.ended, -1, rows * beam + some.parents)),
        )

    def advance(carry: tuple[Beams, Any, Trace]) -> tuple[Beams, Any, Trace]:
        lines, old, said = choose(*carry[:2])
        width = said.tokens.shape[2]
        closing = (old.ended | (old.steps >= limits[lines])[:, None])[..., None]
        offered = closing == (jnp.arange(width) == width - 1)
        gains = jnp.where(offered, jnp.where(old.ended[..., None], 0, said.scores), -jnp.inf)
        scores, chosen = jax.lax.top_k((old.scores[..., None] + gains).reshape(len(rows), -1), beam)
        parents, choices = jnp.divmod(chosen, width)
        tokens = jnp.where(jnp.isfinite(scores), said.tokens[rows, parents, choices], end)
        log_probs = jnp.where(old.ended[rows, parents], 0, said.log_probs[rows, parents, choices])
        state = jax.tree.map(lambda x: x[rows, parents], said.state)
        new = Beams(old.steps + 1, scores, tokens == end, tokens, parents), state
        taken = Trace(tokens, parents, log_probs, said.attention[rows, parents])
        # Those that only filled the step are dropped.
        lines = jnp.where(old.ended.all(axis=1), batch, lines)
        by_line = jax.tree.map(
            lambda whole, now: whole.at[lines].set(now, mode="drop"), carry[:2], new
        )
        by_step = jax.tree.map(
            lambda whole, now: whole.at[old.steps, lines].set(now, mode="drop"), carry[2], taken
        )
        return *by_line, by_step

    scores = jnp.where((jnp.arange(beam) == 0) & (limits[:, None] >= 0), jnp.float32(0), -jnp.inf)
    zeros = jnp.zeros(shape, jnp.int32)
    first = Beams(zeros[:, 0], scores, jnp.isinf(scores), zeros + start, zeros)
    every = (most_steps, *shape)
    source = jax.eval_shape(choose, first, state)[2].attention.shape[2]
    places = jnp.broadcast_to(jnp.arange(beam), every)
    trace = Trace(
        jnp.full(every, end, jnp.int32), places, jnp.zeros(every), jnp.zeros((*every, source))
    )
    beams, _, trace = jax.lax.while_loop(
        lambda carry: ~carry[0].ended.all(), advance, (first, state, trace)
    )
    return beams, trace


def best_then(
    scores: Float[Array, "rows vocab"], allowed: Bool[Array, " vocab"], count: int, last: int
) -> Choices:
    """The best `count` tokens that are allowed, and then the token `last`; and their scores."""
    best, tokens = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), count)
    return jnp.pad(tokens, [(0, 0), (0, 1)], constant_values=last), jnp.column_stack(
        [best, scores[:, last]]
    )


def likeliest(
    x: Float[Array, "rows dim"],
    weight: Float[Array, "vocab dim"],
    bias: Float[Array, " vocab"],
    wanted: Bool[Array, " rows"],
    allowed: Bool[Array, " vocab"],
    count: int,
    last: int,
) -> Choices:
    """`best_then` of the log-probabilities.

    In a row that is not `wanted`, only the last token is sure to be right.
    """
    if not use_kernel("softmax", x, weight):
        return best_then(jax.nn.log_softmax(linear(x, weight) + bias), allowed, count, last)
    # The others go last, where they are skipped.
    order = jnp.argsort(~wanted)
    lasts = jnp.full(len(x), last)
    losses, best, tokens = fused.softmax_best(
        x[order], weight, bias, lasts, wanted[order], allowed, count
    )
    back = jnp.argsort(order)
    return jnp.column_stack([tokens, lasts])[back], jnp.column_stack([best, -losses])[back]
