"""Opening the models that a command names."""

import contextlib
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jaxlm


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """What is imported inside lives as long as the command, so the garbage collector is kept from
    searching it.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(100_000)  # A command may yet import JAX.
        gc.enable()


def load_models(options: dict[str, Any], command: str, commands: Iterable[str]) -> Any:
    """Returns the model of RUN. Any other run among the options is replaced by its model."""
    load = functools.partial(jaxlm.load, trust_code=options.pop("trust_code", False))
    run = options.pop("run")
    model = load(run)
    # A task of the user's own has whichever commands its object has methods for.
    if ("config" if command == "filter" else command) not in dir(model):
        possible = [name for name in commands if name in dir(model)]
        raise jaxlm.UsageError(
            f"{run} cannot {command}; its commands are {', '.join([*possible, 'report'])}"
        )
    for name in options.keys() & {"against", "lm"}:
        options[name] = load(options[name])
    if "with_" in options:
        options["with_"] = list(map(load, options["with_"]))
    return model


def compiling() -> contextlib.AbstractContextManager[None]:
    """The compilation cache, if JAX is there for an accelerator or for the user's own code."""
    if not sys.modules.get("jax"):
        return contextlib.nullcontext()
    from jaxlm.runs.compilation import compilation_cache

    return compilation_cache()


def check_takes(method: Callable[..., Any], options: Iterable[str]) -> None:
    """Refuse an option that this kind of run does not take."""
    for name in options:
        if name not in inspect.signature(method).parameters:
            flag = name.rstrip("_").replace("_", "-")
            raise jaxlm.UsageError(f"--{flag} does not apply to this kind of run; leave it out")
