"""An Optax optimizer from the `optim.*` keys, and the schedules of its rate and momentum.

Schedules run on the host, so changing one compiles nothing.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from jaxlm.config.checks import parse_options
from jaxlm.errors import UsageError, first_line, suggestion
from jaxlm.training.task import Tree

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
        rise = max(optim.warmup * total, 1)
        fall = max((1 - optim.decay_from) * total, 1)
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
            return _half_cosine(first, middle, step / turn)
        return _half_cosine(middle, last, (step - turn) / (total - 1 - turn))

    return value


def _half_cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def _optax_schedule(optim: ConfigDict, total: int) -> Schedule:
    """Call an Optax schedule by name, filling in the arguments that the config already knows."""
    makers = (name for name in dir(optax.schedules) if name.endswith("_schedule"))
    known = {name.removesuffix("_schedule"): name for name in makers}
    known["exponential_decay"] = "exponential_decay"
    name = optim.schedule.removesuffix("_schedule")
    if name not in known:
        raise UsageError(
            f"optim.schedule is {optim.schedule}, which is unknown; "
            f"{suggestion(name, [*_OWN, *known])}"
        )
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
        raise UsageError(
            f"optim.schedule {name}: {error}; set its arguments with optim.schedule_options"
        ) from None


def _on_host(schedule: Schedule) -> Schedule:
    cpu = jax.local_devices(backend="cpu")[0]

    def value(step: int) -> float:
        with jax.default_device(cpu):
            return float(schedule(step))

    return value


def make_optimizer(optim: ConfigDict, rate: Any, momentum: Any) -> optax.GradientTransformation:
    """The optimizer at one step's rate and momentum, which may be traced.

    Its state does not depend on them.
    """

    def decayed(params: Tree) -> Tree:
        return jax.tree.map(lambda param: optim.decay_biases or param.ndim > 1, params)

    decay = optim.weight_decay
    if optim.function is not None:
        inner = optim.function(rate)
    else:
        make = _named(optim.name)
        wanted = inspect.signature(make).parameters
        options: dict[str, Any] = {}
        # It has a decoupled decay of its own, and knows best where that belongs.
        if "weight_decay" in wanted:
            options = {key: decayed for key in ("mask", "weight_decay_mask") if key in wanted}
            options["weight_decay"], decay = (decay, 0) if optim.decoupled_decay else (0, decay)
        if optim.momentum is not None:
            options |= {key: momentum for key in ("b1", "momentum") if key in wanted}
        if optim.beta2 is not None and "b2" in wanted:
            options["b2"] = optim.beta2
        inner = make(rate, **options | parse_options("optim.options", optim.options))
    if not decay:
        return inner
    if optim.decoupled_decay:
        return optax.chain(inner, optax.add_decayed_weights(-rate * decay, decayed))
    return optax.chain(optax.add_decayed_weights(decay, decayed), inner)


def _named(name: str) -> Callable[..., optax.GradientTransformation]:
    known = {
        key: value
        for module in (optax.contrib, optax)
        for key, value in vars(module).items()
        if (inspect.isfunction(value) or isinstance(value, functools.partial))
        and not key.startswith("scale_by")
        and next(iter(inspect.signature(value).parameters), "") == "learning_rate"
    }
    if name not in known:
        raise UsageError(
            f"optim.name is {name}, which Optax does not have; {suggestion(name, known)}"
        )
    if name.startswith("schedule_free"):
        raise UsageError(
            f"optim.name is {name}, whose weights are not those to evaluate; "
            "use optim.average=always"
        )
    return known[name]


def check_optim(optim: ConfigDict) -> None:
    """Trace one update of a tiny matrix, so that a wrong name or argument is refused before any
    data is read.
    """
    rate_schedule(optim, 100)

    def update(params: Tree, rate: Any) -> Tree:
        optimizer = make_optimizer(optim, rate, rate)
        return optimizer.update(params, optimizer.init(params), params)

    try:
        jax.eval_shape(update, {"weight": jax.ShapeDtypeStruct((2, 2), jnp.float32)}, 0.5)
    except TypeError as error:
        key = "optim.options" if optim.function is None else "optim.function"
        raise UsageError(f"the optimizer cannot run: {first_line(error)}; check {key}") from None
