"""Sampling text, in one compiled loop."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlm.errors import Place, UsageError
from jaxlm.ops.search import sample
from jaxlm.tasks.lm.network import Network
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.training.task import Tree

_MOST_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int | None
    top_p: float | None
    max_tokens: int
    lines: int

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise UsageError(f"the temperature is {self.temperature}, but must be at least 0")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise UsageError(f"top-p is {self.top_p}, but must be over 0 and at most 1")
        if min(self.max_tokens, self.lines, 1 if self.top_k is None else self.top_k) < 1:
            raise UsageError(
                "top-k, the number of lines and the most tokens must each be at least 1"
            )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _draw(
    network: Network,
    how: Sampling,
    params: Tree,
    keys: Array,
    prompt: Array,
    length: Array,
    banned: Array,
) -> Array:
    """The first `length` inputs are the prompt's.

    Returns each row's new ids, and -1 after its end.
    """
    rows = len(keys)
    end = network.vocabulary.end
    fresh = network.model.initial_state(rows)

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        time, state, last, ended, drawn = carry
        log_probs, state = network.step(params, state, jnp.where(time < length, prompt[time], last))
        position = time - length + 1
        choose = functools.partial(
            sample, temperature=how.temperature, top_k=how.top_k, top_p=how.top_p
        )
        step_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, position)
        token = jax.vmap(choose)(step_keys, jnp.where(banned, -jnp.inf, log_probs))
        live = (position >= 0) & (ended < how.lines)
        drawn = drawn.at[:, jnp.maximum(position, 0)].set(jnp.where(live, token, -1))
        closed = live & (token == end)
        if not network.stream:

            def restarted(first: Array, carried: Array) -> Array:
                return jnp.where(closed.reshape(-1, *[1] * (first.ndim - 1)), first, carried)

            state = jax.tree.map(restarted, fresh, state)
        return time + 1, state, jnp.where(closed, network.start, token), ended + closed, drawn

    def unfinished(carry: tuple[Any, ...]) -> Array:
        return (carry[0] - length + 1 < how.max_tokens) & (carry[3] < how.lines).any()

    zeros = jnp.zeros(rows, jnp.int32)
    return jax.lax.while_loop(
        unfinished, advance, (0, fresh, zeros, zeros, jnp.full((rows, how.max_tokens), -1))
    )[-1]


def generate(
    network: Network,
    processor: TextProcessor,
    prompt: str,
    how: Sampling,
    samples: int,
    seed: int,
    allow_unknown: bool,
) -> list[str]:
    """A sample depends on the seed and its own number, and not on how many are drawn."""
    if samples < 1 or not 0 <= seed < 2**31:
        raise UsageError(
            "the number of samples must be at least 1, and the seed from 0 to 2147483647"
        )
    vocabulary = processor.vocabulary
    given = processor.tokenizer(prompt)
    inputs = network.framed(processor.ids(given, Place("the prompt")))[:-1]
    padded = np.pad(inputs, (0, -len(inputs) % 64))
    banned = np.isin(np.arange(len(vocabulary)), vocabulary.reserved)
    if vocabulary.unknown is not None and not allow_unknown:
        banned[vocabulary.unknown] = True
    rows = min(samples, _MOST_ROWS)
    texts = []
    for first in range(0, samples, rows):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(
            jax.random.key(seed), first + np.arange(rows)
        )
        for ids in np.asarray(
            _draw(network, how, network.params, keys, padded, np.int32(len(inputs)), banned)
        ):
            lines = [given[:: -1 if network.backwards else 1]]
            for number, token in zip(ids[ids >= 0], processor.tokens(ids[ids >= 0]), strict=True):
                if number == vocabulary.end:
                    lines.append([])
                else:
                    lines[-1].append(token)
            lines = (
                [line[::-1] for line in lines[: how.lines]][::-1]
                if network.backwards
                else lines[: how.lines]
            )
            texts.append("\n".join(map(processor.tokenizer.decode, lines)))
    return texts[:samples]
