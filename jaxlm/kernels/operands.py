"""The check at each kernel's door. The C reads memory by the sizes that it is told."""

from typing import Any

import jax.numpy as jnp


def check_operands(kernel: str, **operands: tuple[Any, str]) -> None:
    """Each operand comes with its form, such as "float32 time batch 4*units".

    Raises ValueError unless each has its type and rank, and each name has one size, of at least 1.
    """
    sizes: dict[str, int] = {}

    def fits(size: int, axis: str) -> bool:
        factor, _, name = axis.rpartition("*")
        each, rest = divmod(size, int(factor or 1))
        return each > 0 and not rest and sizes.setdefault(name, each) == each

    for name, (array, form) in operands.items():
        dtype, *axes = form.split()
        shape = jnp.shape(array)
        known = ", ".join(f"{axis} is {size}" for axis, size in sizes.items())
        if jnp.result_type(array) != dtype or len(shape) != len(axes) or not all(map(fits, shape, axes)):
            raise ValueError(
                f"the {kernel} kernel needs {name} as {dtype} of shape ({', '.join(axes)})"
                f"{f', where {known}' if known else ''}; it is {jnp.result_type(array)} of shape {shape}"
            )
