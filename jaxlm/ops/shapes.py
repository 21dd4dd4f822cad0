"""Checking that arrays fit each other, and giving a layer any number of batch axes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlm.kernels.operands import fits

Shape = tuple[int, ...]


def check_shapes(**arrays: tuple[Any, str]) -> Shape:
    """Each array comes with its axes, such as "time *batch 4*units", and may be None.

    A name must have one size throughout. `*batch` stands for any axes, or none, which are returned.
    """
    sizes: dict[str, Any] = {}
    checked: list[str] = []
    for name, (array, axes) in arrays.items():
        if array is None:
            continue
        shape = jnp.shape(array)
        if not fits(shape, axes.split(), sizes):
            others = f", given {' and '.join(checked)}" if checked else ""
            raise ValueError(f"{name} has the shape {shape}, which is not {_shown(axes)}{others}")
        checked.append(f"{name} of {shape} as {_shown(axes)}")
    return sizes.get("*batch", ())


def _shown(axes: str) -> str:
    return f"({', '.join(axes.split())})"


def as_rows(arrays: Any, batch: Shape, axis: int = 0) -> Any:
    """In each array, the `batch` axes that start at `axis` become one."""

    def joined(x: Array) -> Array:
        x = jnp.asarray(x)
        return x.reshape(*x.shape[:axis], math.prod(batch), *x.shape[axis + len(batch) :])

    return jax.tree.map(jnp.asarray if len(batch) == 1 else joined, arrays)


def as_batch(arrays: Any, batch: Shape, axis: int = 0) -> Any:
    """Undoes `as_rows`."""

    def parted(x: Array) -> Array:
        return x.reshape(*x.shape[:axis], *batch, *x.shape[axis + 1 :])

    return arrays if len(batch) == 1 else jax.tree.map(parted, arrays)


def as_narrow_as(results: Any, inputs: Any) -> Any:
    """Sums are taken in float32, and an input of 16 bits gets its result in those."""

    def narrowed(result: Array, like: Array) -> Array:
        return result.astype(like.dtype) if like.dtype in (jnp.bfloat16, jnp.float16) else result

    return jax.tree.map(narrowed, results, inputs)


def widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def look_up(table: Array, ids: Array) -> Array:
    """As in Flax's `Embed`, an id past the table's end gives NaN, and not the last row."""
    return jnp.take(jnp.asarray(table), ids, axis=0, mode="fill")
