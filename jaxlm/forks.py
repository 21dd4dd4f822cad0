"""Noticing that this process was forked from one whose threads it would wait on for ever."""

import os
import sys

from jaxlm.errors import JaxlmError

_parent_had_jax = False
_parent_had_tensorstore = False


def was_forked_from_jax() -> bool:
    return _parent_had_jax


def was_forked_from_tensorstore() -> bool:
    return _parent_had_tensorstore


def refuse_if_forked() -> None:
    """Call this before using JAX."""
    if _parent_had_jax:
        raise JaxlmError(
            "this needs JAX, which would hang in a process that was forked from one that had "
            'started JAX; start it with "spawn" (for datasets: multiprocess.set_start_method)'
        )


def _after_fork() -> None:
    global _parent_had_jax, _parent_had_tensorstore
    _parent_had_tensorstore = "tensorstore" in sys.modules
    bridge = sys.modules.get("jax._src.xla_bridge")
    _parent_had_jax = bool(getattr(bridge, "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
