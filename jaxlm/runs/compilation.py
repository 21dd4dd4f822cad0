"""The persistent compilation cache, which makes a second start quick."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxlm.files import cache_folder, is_private

_UNREADABLE = re.compile(
    r"Error (reading|writing) persistent compilation cache entry for '([\w<>.-]+)'"
)


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """Use ours inside, and then put the process back as it was.

    A cache that the user has set up is left as it is.
    """
    folder = cache_folder("compiled")
    show = warnings.showwarning

    def repair(message: Any, *place: Any, **options: Any) -> None:
        """JAX warns about an entry that a kill cut short, but never replaces it.

        Delete it instead.
        """
        found = _UNREADABLE.match(str(message))
        if found:
            for entry in folder.glob(f"{found[2]}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *place, **options)

    # Quicker ones are not kept.
    seconds = float(os.environ.get("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", 0))
    ours = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": seconds,
    }
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):
            is_safe = os.name == "nt" or is_private(folder)  # JAX runs what it finds there.
            if is_safe and jax.config.values["jax_compilation_cache_dir"] is None:
                for name, value in ours.items():
                    undo.callback(jax.config.update, name, jax.config.values[name])
                    jax.config.update(name, value)
                reset_cache()
                undo.callback(reset_cache)
                warnings.showwarning = repair
                undo.callback(setattr, warnings, "showwarning", show)
        yield
