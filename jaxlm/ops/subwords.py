"""A word's vector as the mean of its own row and its n-grams' rows (Bojanowski et al., 2017).

`bags` is (starts, members): word i has the rows members[starts[i] : starts[i + 1]]. The work goes
with the n-grams of a batch's distinct words, however long the longest is.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.ops.arrays import repeat_at_least

CHUNK_NGRAMS = 2**14


def _fold(
    visit: Callable[[Array, Array, Array], Array],
    total: Array,
    bags: Any,
    ids: Int[Array, " n"],
    wanted: Bool[Array, " n"],
) -> Array:
    """Apply `visit(total, owners, rows)` to the n-grams of the wanted ids, a chunk at a time.

    No id may be wanted twice. An owner is a place in `ids`, or len(ids) for padding.
    """
    starts, members = map(jnp.asarray, bags)
    sizes = jnp.where(wanted, starts[ids + 1] - starts[ids], 0)
    ends = jnp.cumsum(sizes)
    shifts = starts[ids] - (ends - sizes)
    chunk = min(CHUNK_NGRAMS, len(members))

    def visit_chunk(index: Array, total: Array) -> Array:
        entries = index * chunk + jnp.arange(chunk)
        owners = jnp.searchsorted(ends, entries, side="right")
        places = entries + shifts.take(owners, mode="clip")
        return visit(total, owners, members.take(places, mode="clip"))

    return repeat_at_least(-(-ends[-1] // chunk), -(-len(members) // chunk), visit_chunk, total)


def word_vectors(
    own: Float[Array, "vocab dim"],
    ngrams: Float[Array, "buckets dim"],
    bags: Any,
    ids: Int[Array, "*batch"],
) -> Float[Array, "*batch dim"]:
    flat = ids.ravel()
    places = jnp.arange(len(flat))
    first = jnp.full(len(own), len(flat)).at[flat].min(places)[flat]

    def add_rows(sums: Array, owners: Array, rows: Array) -> Array:
        return sums.at[owners].add(ngrams[rows], mode="drop")

    sums = _fold(add_rows, own[flat], bags, flat, first == places)
    sizes = 1 + jnp.diff(jnp.asarray(bags[0]))[flat]
    return (sums[first] / sizes[:, None]).reshape(*ids.shape, -1)


def spread(
    ngrams: Float[Array, "buckets dim"],
    bags: Any,
    ids: Int[Array, " n"],
    uses: Float[Array, " n"],
    changes: Float[Array, "n dim"],
    max_repeats: float,
) -> Float[Array, "buckets dim"]:
    """Add the whole of each word's change to each of its n-grams, as fastText does.

    An id may have `uses` only once. A row whose words have more than `max_repeats` together has
    its change scaled down to match.
    """

    def add_uses(total: Array, owners: Array, rows: Array) -> Array:
        return total.at[rows].add(uses.take(owners, fill_value=0))

    damping = jnp.ones(len(ngrams))
    if max_repeats:
        row_uses = _fold(add_uses, jnp.zeros(len(ngrams)), bags, ids, uses > 0)
        damping = max_repeats / jnp.maximum(row_uses, max_repeats)

    def add_changes(table: Array, owners: Array, rows: Array) -> Array:
        return table.at[rows].add(changes.take(owners, axis=0, fill_value=0) * damping[rows, None])

    return _fold(add_changes, ngrams, bags, ids, uses > 0)
