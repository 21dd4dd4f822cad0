"""Schedules for the rate and the momentum. They run on the host, so changing one compiles nothing."""

import inspect
import math
from collections.abc import Callable

import jax
import optax
from ml_collections import ConfigDict

from jaxlm.config.checks import parse_options
from jaxlm.errors import UsageError, suggestion

Schedule = Callable[[int], float]
_OWN = ("constant", "trapezoid", "one_cycle", "step")


def rate_schedule(optim: ConfigDict, total: int) -> Schedule:
    """The rate at each of `total` steps, counted from 0."""
    peak = optim.learning_rate
    if optim.schedule_function is not None:
        return _on_host(lambda step: optim.schedule_function(step, total))
    if optim.schedule == "constant":
        return lambda step: peak
    if optim.schedule == "step":
        return lambda step: peak if step < round(optim.decay_from * total) else peak / 10
    if optim.schedule == "trapezoid":
        rise, fall = max(optim.warmup * total, 1), max((1 - optim.decay_from) * total, 1)
        return lambda step: peak * min((step + 1) / rise, 1, (total - step) / fall)
    if optim.schedule == "one_cycle":
        return _cycle(peak / 25, peak, peak / 25e4, optim.warmup, total)
    return _on_host(_optax_schedule(optim, total))


def momentum_schedule(optim: ConfigDict, total: int) -> Schedule:
    high = optim.momentum or 0.0
    if optim.schedule == "one_cycle" and optim.schedule_function is None:
        return _cycle(high, max(high - optim.momentum_dip, 0), high, optim.warmup, total)
    return lambda step: high


def _cycle(first: float, middle: float, last: float, warmup: float, total: int) -> Schedule:
    """Two half-cosines (Smith, 2018), turning where PyTorch's OneCycleLR does."""
    turn = max(warmup * total - 1, 1)

    def value(step: int) -> float:
        if step <= turn:
            start, end, share = first, middle, step / turn
        else:
            start, end, share = middle, last, (step - turn) / (total - 1 - turn)
        return end + (start - end) * (1 + math.cos(math.pi * share)) / 2

    return value


def _optax_schedule(optim: ConfigDict, total: int) -> Schedule:
    """Call an Optax schedule by name, filling in the arguments that the config already knows."""
    known = {name.removesuffix("_schedule"): name for name in dir(optax.schedules) if name.endswith("_schedule")}
    known["exponential_decay"] = "exponential_decay"
    name = optim.schedule.removesuffix("_schedule")
    if name not in known:
        raise UsageError(f"optim.schedule is {optim.schedule}, which is unknown; {suggestion(name, [*_OWN, *known])}")
    make = getattr(optax.schedules, known[name])
    wanted = inspect.signature(make).parameters
    offered = {
        "init_value": 0.0 if "peak_value" in wanted else optim.learning_rate,
        "peak_value": optim.learning_rate,
        "value": optim.learning_rate,
        "warmup_steps": int(optim.warmup * total),
        "decay_steps": total,
        "transition_steps": total,
        "end_value": 0.0,
    }
    options = {key: value for key, value in offered.items() if key in wanted}
    try:
        return make(**options | parse_options("optim.schedule_options", optim.schedule_options))
    except (TypeError, ValueError) as error:
        raise UsageError(f"optim.schedule {name}: {error}; set its arguments with optim.schedule_options") from None


def _on_host(schedule: Schedule) -> Schedule:
    cpu = jax.local_devices(backend="cpu")[0]

    def value(step: int) -> float:
        with jax.default_device(cpu):
            return float(schedule(step))

    return value
