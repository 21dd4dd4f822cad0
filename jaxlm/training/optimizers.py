"""Building an Optax optimizer from the `optim.*` keys."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from jaxlm.config.checks import parse_options
from jaxlm.errors import UsageError, first_line, suggestion
from jaxlm.training.schedules import rate_schedule
from jaxlm.training.task import Tree


def make_optimizer(optim: ConfigDict, rate: Any, momentum: Any) -> optax.GradientTransformation:
    """The optimizer at one step's rate and momentum, which may be traced. Its state does not depend on them."""

    def decayed(params: Tree) -> Tree:
        return jax.tree.map(lambda param: optim.decay_biases or param.ndim > 1, params)

    decay = optim.weight_decay
    if optim.function is not None:
        inner = optim.function(rate)
    else:
        make = _named(optim.name)
        wanted = inspect.signature(make).parameters
        options: dict[str, Any] = {}
        if "weight_decay" in wanted:  # It has a decoupled decay of its own, and knows best where that belongs.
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
        raise UsageError(f"optim.name is {name}, which Optax does not have; {suggestion(name, known)}")
    if name.startswith("schedule_free"):
        raise UsageError(f"optim.name is {name}, whose weights are not those to evaluate; use optim.average=always")
    return known[name]


def check_optim(optim: ConfigDict) -> None:
    """Trace one update of a tiny matrix, so that a wrong name or argument is refused before any data is read."""
    rate_schedule(optim, 100)

    def update(params: Tree, rate: Any) -> Tree:
        optimizer = make_optimizer(optim, rate, rate)
        return optimizer.update(params, optimizer.init(params), params)

    try:
        jax.eval_shape(update, {"weight": jax.ShapeDtypeStruct((2, 2), jnp.float32)}, 0.5)
    except TypeError as error:
        key = "optim.options" if optim.function is None else "optim.function"
        raise UsageError(f"the optimizer cannot run: {first_line(error)}; check {key}") from None
