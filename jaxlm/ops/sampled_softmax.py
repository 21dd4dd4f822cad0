"""A softmax's loss over a sample of its words, for a step whose cost does not grow with them.

The sample has every word of the batch, and a weighted draw of the others. A drawn word's odds are
divided by its chance of being drawn, so each normaliser is estimated without bias (Xu et al.,
2018). The head of an adaptive softmax is always whole, and exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxlm.ops.softmax import Softmax, cross_entropy

_RULED_OUT = -(2.0**13)  # A logit, which bfloat16 holds exactly.


class Sample(NamedTuple):
    ids: Int[Array, " size"]  # Rising. Any from the vocabulary's size up are padding.
    log_weights: Float[Array, " size"]  # Of one over each word's chance.


def draw_sample(
    key: PRNGKeyArray, needed: Bool[Array, " vocab"], weights: Float[Array, " vocab"], size: int
) -> Sample:
    """The `needed` words, and others in proportion to `weights`.

    It is a systematic sample: the chances are laid end to end, and a comb with `size` teeth picks
    from them. They are whole numbers, so that no rounding can pick a word twice or miss one.
    `size` must leave room for one of the others, and for one more in each thousand words.
    """
    vocab = len(needed)
    if size >= vocab:
        return Sample(jnp.arange(vocab), jnp.zeros(vocab))
    certain = 2**30 // size
    # Some room is kept back, since each chance is rounded up.
    room = 0.999 * (size - needed.sum()) * certain - vocab
    others = jnp.where(needed, 0, weights)
    shares = jnp.ceil(others * (room / others.sum())).clip(1, certain).astype(jnp.int32)
    chances = jnp.where(needed, certain, shares)
    teeth = jax.random.randint(key, (), 0, certain) + certain * jnp.arange(size)
    ids = jnp.searchsorted(jnp.cumsum(chances), teeth, side="right")
    log_weights = jnp.log(certain / chances.at[ids].get(mode="clip"))
    is_word = ids < vocab
    padding = vocab + jnp.arange(size)
    return Sample(jnp.where(is_word, ids, padding), jnp.where(is_word, log_weights, _RULED_OUT))


def sampled_cross_entropy(
    layer: Softmax,
    sample: Sample,
    x: Float[Array, "tokens dim"],
    places: Int[Array, " tokens"],
    counted: Float[Array, " tokens"],
) -> Float[Array, ""]:
    """As `Softmax.cross_entropy`, for a layer that has only the sample's rows.

    `places` are the targets' rows in it.
    """
    bias = layer.bias + sample.log_weights
    if not layer.cutoffs:
        return cross_entropy(x, layer.weight, bias, places, counted)
    first = layer.cutoffs[0]
    in_head = cross_entropy(x, *layer.head(), layer.head_targets(sample.ids[places]), counted)

    # The clusters share one product. A few more dimensions rule out the words of other clusters.
    clusters = jnp.sum(sample.ids[:, None] >= jnp.array(layer.cutoffs), axis=1) - 1
    membership = jax.nn.one_hot(clusters, len(layer.cutoffs), dtype=layer.weight.dtype)
    weight = jnp.concatenate([layer.weight, _RULED_OUT * (1 - membership)], axis=1)
    order = jnp.argsort(places < first)  # The head's tokens go last, where they are skipped.
    places = places[order]
    marked = jnp.concatenate([x[order], membership[places]], axis=1)
    counted = counted[order] * (places >= first)
    return in_head + cross_entropy(
        marked, weight[first:], bias[first:], jnp.maximum(places - first, 0), counted
    )
