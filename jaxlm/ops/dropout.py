"""The dropouts of the AWD-LSTM (Merity, Keskar and Socher, 2018), driven by explicit keys."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxlm.ops.shapes import check_shapes, look_up

__all__ = ["Noise", "dropout_mask", "embedding_dropout", "locked_dropout", "weight_dropout"]


class Noise(NamedTuple):
    """The randomness of one training step.

    A weight mask depends on `key` alone, and an activation mask on `key` and the row's place in the
    global batch. So no mask changes when the batch is split over devices or accumulated in parts.
    """

    key: PRNGKeyArray
    rows: Int[Array, " batch"]

    def split(self, count: int) -> list["Noise"]:
        return [Noise(key, self.rows) for key in jax.random.split(self.key, count)]

    def row_keys(self) -> PRNGKeyArray:
        return jax.vmap(jax.random.fold_in, (None, 0))(self.key, self.rows)

    def scaled(self, rate: float | Array) -> float | Array:
        """What a dropout's rate comes to in this step."""
        return rate


class WeakNoise(Noise):
    """For a step in which the dropouts are still rising. It unpacks as the same pair."""

    strength: Float[Array, ""]

    @classmethod
    def of(cls, noise: Noise, strength: Float[Array, ""]) -> "WeakNoise":
        weak = cls(*noise)
        weak.strength = strength
        return weak

    def split(self, count: int) -> list[Noise]:
        return [self.of(part, self.strength) for part in super().split(count)]

    def scaled(self, rate: float | Array) -> float | Array:
        return rate * self.strength


# Or JAX would take it for a plain pair, and lose its strength.
jax.tree_util.register_pytree_node(
    WeakNoise,
    lambda weak: ((Noise(*weak), weak.strength), None),
    lambda _, parts: WeakNoise.of(*parts),
)


def _scramble(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """A bijection in which each input bit flips about half the output bits (MurmurHash3's
    constants).
    """
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def keep_mask(key: PRNGKeyArray, shape: tuple[int, ...], rate: float | Array) -> Bool[Array, "..."]:
    """True with probability 1 - rate. Each entry may have a rate of its own.

    Each entry is a keyed hash of its own index, which fuses into the operation that uses it and
    costs a fraction of Threefry. Lengthening the first axis leaves the earlier entries as they
    were.
    """
    words = jax.random.key_data(key)
    index = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    threshold = jnp.uint32(int(rate * 2**32) if isinstance(rate, float | int) else rate * 2.0**32)
    return _scramble(_scramble(index + words[0]) ^ words[-1]) >= threshold


def dropout_mask(
    key: PRNGKeyArray, shape: tuple[int, ...], rate: float | Array
) -> Float[Array, "..."]:
    """Zero with probability `rate`, and 1 / (1 - rate) otherwise."""
    return jnp.where(keep_mask(key, shape, rate), 1 / (1 - rate), 0.0)


def weight_dropout(
    key: PRNGKeyArray, weight: Float[Array, "out dim"], rate: float | Array
) -> Float[Array, "out dim"]:
    """Drop single entries of a matrix (DropConnect; Wan et al., 2013).

    Args:
        key: Decides which entries.
        weight: The matrix.
        rate: The probability that an entry is dropped.

    Returns:
        The matrix with those entries zero, and the others divided by 1 - rate.
    """
    return (weight * dropout_mask(key, weight.shape, rate)).astype(weight.dtype)


def embedding_dropout(
    key: PRNGKeyArray,
    table: Float[Array, "vocab dim"],
    ids: Int[Array, "*shape"],
    rate: float | Array,
) -> Float[Array, "*shape dim"]:
    """Look up `ids` in a table from which whole rows were dropped (Gal and Ghahramani, 2016)."""
    check_shapes(table=(table, "vocab dim"))
    kept = dropout_mask(key, table.shape[:1], rate)[ids]
    return (look_up(table, ids) * kept[..., None]).astype(table.dtype)


def _is_typed(keys: Array) -> bool:
    """As from `jax.random.key`. Those from `PRNGKey` have one more axis."""
    return jnp.issubdtype(keys.dtype, jax.dtypes.prng_key)


def locked_dropout(
    row_keys: PRNGKeyArray, x: Float[Array, "time batch dim"], rate: float | Array
) -> Float[Array, "time batch dim"]:
    """Drop the same units at every time step (Gal and Ghahramani, 2016).

    `x` is (time, rows, dim), and each row has its own key.
    """
    check_shapes(
        x=(x, "time rows dim"), row_keys=(row_keys, "rows" if _is_typed(row_keys) else "rows words")
    )
    masks = jax.vmap(lambda key: dropout_mask(key, x.shape[2:], rate))(row_keys)
    return (x * masks).astype(x.dtype)


def step_masks(
    row_keys: PRNGKeyArray, time: int, dim: int, rate: float | Array
) -> Float[Array, "time batch dim"]:
    """Ordinary dropout, drawn afresh at each time step.

    A row's mask does not depend on how far it is padded.
    """
    return jax.vmap(lambda key: dropout_mask(key, (time, dim), rate), out_axes=1)(row_keys)


def zoneout_mask(
    row_keys: PRNGKeyArray, time: int, dim: int, rate: float
) -> Bool[Array, "time batch dim"]:
    """False where a unit keeps its last value (Krueger et al., 2017).

    Drawn afresh at each time step.
    """
    return jax.vmap(lambda key: keep_mask(key, (time, dim), rate), out_axes=1)(row_keys)
