"""Shapes as strings, such as "time *batch 4*units", and checking a kernel's operands by them."""

from typing import Any

import jax.numpy as jnp


def fits(shape: tuple[int, ...], names: list[str], sizes: dict[str, Any]) -> bool:
    """Any size that is new is added to `sizes`."""
    found: list[Any] = list(shape)
    if "*batch" in names and len(shape) >= len(names) - 1:
        start = names.index("*batch")
        batch = slice(start, start + len(shape) - len(names) + 1)
        found[batch] = [shape[batch]]
    if len(found) != len(names):
        return False
    for name, size in zip(names, found, strict=True):
        if name[0].isdigit():
            factor, name = name.split("*")
            size, rest = divmod(size, int(factor))
            if rest != 0:
                return False
        if sizes.setdefault(name, size) != size:
            return False
    return True


def check_operands(kernel: str, **operands: tuple[Any, str]) -> None:
    """Each operand comes with its form, such as "float32 time batch 4*units".

    Raises ValueError unless each has its type and rank, and each name has one size, of at least 1.
    """
    sizes: dict[str, Any] = {}
    for name, (array, form) in operands.items():
        dtype, *axes = form.split()
        shape = jnp.shape(array)
        known = ", ".join(f"{axis} is {size}" for axis, size in sizes.items())
        has_shape = all(shape) and fits(shape, axes, sizes)
        if jnp.result_type(array) != dtype or not has_shape:
            raise ValueError(
                f"the {kernel} kernel needs {name} as {dtype} of shape "
                f"({', '.join(axes)}){f', where {known}' if known else ''}; it is "
                f"{jnp.result_type(array)} of shape {shape}"
            )
