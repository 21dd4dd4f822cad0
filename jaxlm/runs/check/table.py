"""The checks in order, each as a row of the table."""

import functools
import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxlm.errors import JaxlmError, first_line
from jaxlm.kernels import policy
from jaxlm.ops.cudnn_trial import cudnn_fault, largest_gap
from jaxlm.runs.check import ops, training
from jaxlm.training.devices import describe_devices

Result = tuple[bool, str]  # Whether it passed, and its figures.
_RESUMED_WITHIN = 1e-3  # On an accelerator, whose sums may come in any order. A CPU must repeat itself exactly.


def heading() -> list[str]:
    try:
        runtime = " ".join(jax.devices()[0].client.platform_version.split())
    except RuntimeError as error:
        raise JaxlmError(f"JAX cannot open its devices: {' '.join(str(error).split())}") from None
    found = (one for name in ("jaxlm", "jax", "jaxlib", "flax") for one in importlib.metadata.distributions(name=name))
    versions = dict.fromkeys(f"{package.name} {package.version}" for package in found)
    machine = f"Python {platform.python_version()} on {platform.platform()}"
    return [describe_devices(), str(policy.choose()), f"Versions: {', '.join(versions)}; {machine}; runtime {runtime}"]


def rows() -> Iterator[tuple[str, bool, str]]:
    """A check that raises has failed, and the others go on."""
    for name, check in _checks():
        try:
            yield name, *check()
        except Exception as error:
            yield name, False, f"{type(error).__name__}: {first_line(error)}"


def _checks() -> Iterator[tuple[str, Callable[[], Result]]]:
    always, backend = policy.choose()._replace(least_work=0, fewest_rows=0), jax.default_backend()
    for name, case in ops.CASES.items():
        yield name, functools.partial(_op, case, policy.choose(wanted=False))
        if case.has_kernel and not always.off:
            yield f"{name}, in C", functools.partial(_op, case, always)
    for task in training.TASKS:
        yield f"train and resume {task}", functools.partial(_task, task)
    if backend == "cpu":
        keys = {"train.batch_size": 16, "train.follow_corpus": False}
        yield "step of awd, in batches of 16", functools.partial(_speed, "awd", keys)
        return
    for precision in ("float32", "tensorfloat32", "bfloat16"):
        yield f"step of awd:ptb, {precision}", functools.partial(_speed, "awd:ptb", {"train.precision": precision})
    if backend == "gpu":
        yield "the same, tensorfloat32 and cuDNN", _cudnn


def _op(case: ops.Case, kernels: policy.Policy) -> Result:
    gaps = ops.gaps(case, kernels)
    shown = ", ".join(f"{name} off by {gap:.0e}" for name, gap in gaps.items())
    return all(gap <= ops.TOLERANCE for gap in gaps.values()), shown


def _task(task: str) -> Result:
    unbroken, resumed = training.train_and_resume(task)
    gap, limit = largest_gap(resumed, unbroken), 0 if jax.default_backend() == "cpu" else _RESUMED_WITHIN
    shown = f"loss from {unbroken[0]:.3f} to {unbroken[-1]:.3f}, resumed off by {gap:.0e}"
    return unbroken[-1] < unbroken[0] and gap <= limit, shown


def _speed(config: str, keys: dict[str, Any]) -> Result:
    seconds, tokens = training.time_step(config, keys)
    return True, f"{1000 * seconds:,.1f} ms, {tokens / seconds:,.0f} tokens/s"


def _cudnn() -> Result:
    """A run falls back to the scan by itself, so a fault in cuDNN is shown but fails nothing."""
    if fault := cudnn_fault("tensorfloat32"):
        return True, f"not timed, and no run will use it: {fault}"
    return _speed("awd:ptb", {"train.precision": "tensorfloat32", "parallel.cudnn": True})
