"""Activation penalties (Merity, McCann and Socher, 2017), as sums over real positions of the mean
over units.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def activation_penalty(
    h: Float[Array, "batch time dim"], real: Bool[Array, "batch time"]
) -> Float[Array, ""]:
    """The sum of mean(h²)."""
    return jnp.sum(jnp.mean(jnp.square(h), axis=-1), where=real)


def temporal_penalty(
    h: Float[Array, "batch time dim"], real: Bool[Array, "batch time"]
) -> Float[Array, ""]:
    """The sum of mean((hₜ - hₜ₋₁)²), over neighbours within the window."""
    return activation_penalty(h[:, 1:] - h[:, :-1], real[:, 1:])
