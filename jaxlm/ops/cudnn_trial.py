"""cuDNN's LSTM is used only once it has agreed with the scan, on this machine."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.errors import first_line, log
from jaxlm.kernels.platforms import products_in
from jaxlm.kernels.policy import Policy, applied
from jaxlm.ops.lstm import lstm

_TOLERANCES = {"float32": 1e-4, "tensorfloat32": 1e-2}
_TIME = 6
_DIM = 8
_UNITS = 16
_LENGTHS = (3, 6, 0, 1)


def with_cudnn(policy: Policy, precision: str) -> Policy:
    """The policy with cuDNN in it, or else as it was, after a warning that says why."""
    reason = cudnn_fault(precision)
    if reason:
        log.warning(f"Warning: parallel.cudnn is set, but {reason}. Using jaxlm's own LSTM.")
    return policy._replace(cudnn=not reason)


def cudnn_fault(precision: str) -> str:
    """Why cuDNN cannot be used with this `train.precision`, if it cannot."""
    if jax.default_backend() != "gpu":
        return "cuDNN needs an NVIDIA GPU"
    if precision not in _TOLERANCES:
        return f"JAX's cuDNN call cannot take {precision}"
    wanted = _trial(cudnn=False, precision="float32")
    try:
        found = _trial(cudnn=True, precision=precision)
    except Exception as error:
        # An experimental call into a missing or mismatched library can raise anything.
        return f"cuDNN failed ({type(error).__name__}: {first_line(error)})"
    gap = largest_gap(found, wanted)
    return "" if gap <= _TOLERANCES[precision] else f"cuDNN differs from the scan by {gap:.1e}"


def largest_gap(found: Any, wanted: Any) -> float:
    """Over two trees of arrays, as a share of each wanted array's largest entry.

    It is NaN if any entry is.
    """

    def relative_gap(ours: Any, right: Any) -> float:
        return np.abs(np.float64(ours) - right).max() / (np.abs(right).max() or 1)

    gaps = jax.tree.map(relative_gap, found, wanted)
    return float(np.max(jax.tree.leaves(gaps)))


def _trial(cudnn: bool, precision: str) -> Any:
    """The outputs, last state and every gradient, for rows that are full, short and empty, from a
    state not zero.
    """
    random = np.random.default_rng(0)
    rows = len(_LENGTHS)
    gates = 4 * _UNITS
    shapes = (
        (_TIME, rows, _DIM),
        (rows, _UNITS),
        (rows, _UNITS),
        (gates, _DIM),
        (gates, _UNITS),
        (gates,),
    )

    def loss(arrays: list[Any]) -> tuple[Any, Any]:
        x, h, c, input_weight, hidden_weight, bias = arrays
        results = lstm(x, (h, c), input_weight, hidden_weight, bias, jnp.array(_LENGTHS))
        return sum(jnp.sin(result + 1).sum() for result in jax.tree.leaves(results)), results

    arrays = [random.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]
    with applied(Policy("this is cuDNN's trial", cudnn=cudnn)), products_in(precision):
        return jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(arrays))
