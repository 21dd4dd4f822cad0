"""The persistent compilation cache, which makes a second start quick."""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from jaxlm.files import cache_folder

_UNREADABLE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w<>.-]+)'")


def use_compilation_cache() -> None:
    """A cache that the user has set up is left as it is."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = cache_folder("compiled")
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # JAX runs what it finds there.
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        _repair_on_warning(folder)


def _repair_on_warning(folder: Path) -> None:
    """JAX warns about an entry that a kill cut short, but never replaces it. Delete it instead."""
    show = warnings.showwarning

    def repair(message: Any, *place: Any, **options: Any) -> None:
        if found := _UNREADABLE.match(str(message)):
            for entry in folder.glob(f"{found[2]}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *place, **options)

    warnings.showwarning = repair
