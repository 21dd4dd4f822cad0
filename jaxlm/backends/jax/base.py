"""What JAX's backends share: weights on a device, and padding to a few shapes."""

import copy
from typing import Any, Self

import jax
import numpy as np

from jaxlm.store.progress import Tree


class OnDevice:
    module: Any
    params: Tree

    def using(self, params: Tree) -> Self:
        """One with these weights, which shares what has been compiled."""
        other = copy.copy(self)
        other.params = on_device(params)
        return other


def on_device(params: Tree) -> Tree:
    """Real arrays, even if this is first asked for under `jax.jit`."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(params)


def bucket(size: int, factor: int, least: int = 1) -> int:
    """The first of `least`, `least` × `factor`, and so on that holds `size`.

    Each new shape costs a compilation.
    """
    while least < size:
        least *= factor
    return least


def filled_out(array: np.ndarray, *shape: int) -> np.ndarray:
    """With zeros after it, so that its first axes have these sizes."""
    if array.shape[: len(shape)] == shape:
        return array
    whole = np.zeros((*shape, *array.shape[len(shape) :]), array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole
