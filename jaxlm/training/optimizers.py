"""Building an Optax optimizer from the `optim.*` keys."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from jaxlm.config.checks import parse_options
from jaxlm.errors import UsageError, suggestion
from jaxlm.training.schedules import rate_schedule
from jaxlm.training.task import Tree


def make_optimizer(optim: ConfigDict, rate: Any, momentum: Any) -> optax.GradientTransformation:
    """The optimizer at one step's rate and momentum, which may be traced. Its state does not depend on them."""

    def decayed(params: Tree) -> Tree:
        return jax.tree.map(lambda param: optim.decay_biases or param.ndim > 1, params)

    if optim.function is not None:
        inner, own_decay = optim.function(rate), False
    else:
        make = _named(optim.name)
        wanted = inspect.signature(make).parameters
        offered = {"weight_decay": optim.weight_decay, "mask": decayed, "weight_decay_mask": decayed}
        own_decay = "weight_decay" in wanted
        options = {key: value for key, value in offered.items() if own_decay and key in wanted}
        if optim.momentum is not None:
            options |= {key: momentum for key in ("b1", "momentum") if key in wanted}
        if optim.beta2 is not None and "b2" in wanted:
            options["b2"] = optim.beta2
        inner = make(rate, **options | parse_options("optim.options", optim.options))
    if optim.weight_decay and not own_decay:
        return optax.chain(optax.add_decayed_weights(optim.weight_decay, decayed), inner)
    return inner


def _named(name: str) -> Callable[..., optax.GradientTransformation]:
    known = {
        key: value
        for module in (optax.contrib, optax)
        for key, value in vars(module).items()
        if inspect.isfunction(value)
        and not key.startswith("scale_by")
        and next(iter(inspect.signature(value).parameters), "") == "learning_rate"
    }
    if name not in known:
        raise UsageError(f"optim.name is {name}, which Optax does not have; {suggestion(name, known)}")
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
        raise UsageError(f"the optimizer cannot run: {str(error).splitlines()[0]}; check {key}") from None
