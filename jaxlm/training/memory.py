"""Refusing a run that will not fit. An accelerator reports that itself; on a CPU the system would kill the process."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxlm.errors import UsageError, first_line
from jaxlm.training.task import Tree


def free_bytes() -> int:
    """What this process can still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path("/sys/fs/cgroup", name).read_text()) - psutil.Process().memory_info().rss)
    return free


def check_state_fits(shapes: Tree) -> None:
    # The host holds a copy beside the device's while it starts or saves.
    need = 2 * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    if need > (free := free_bytes()):
        raise UsageError(
            f"the weights and optimizer need {need / 1e9:,.1f} GB of memory, and {free / 1e9:.1f} GB is free; "
            "lower the model.* sizes or data.max_vocab"
        )


def check_step_fits(lowered: Any) -> None:
    analysis = lowered.compile().memory_analysis()
    if jax.default_backend() == "cpu" and analysis is not None:
        need = analysis.temp_size_in_bytes * jax.local_device_count()
        if need > (free := free_bytes()):
            raise MemoryError(f"it needs {need / 1e9:,.1f} GB, and {free / 1e9:.1f} GB is free")


@contextlib.contextmanager
def advice(keys: Sequence[str], shape: tuple[int, ...]) -> Iterator[None]:
    """Turn running out of memory into a line that names the settings to change."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        reason = first_line(error)
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in reason and "Out of memory" not in reason:
            raise
        raise UsageError(
            f"the largest batch, {shape[0]:,} rows of {shape[1]:,}, does not fit in memory ({reason}); "
            f"raise train.accumulation, or lower {' or '.join(keys)}"
        ) from None


def release() -> None:
    """Hand freed memory back to the system. glibc keeps what the compiler's threads have used, where no array goes."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Other C libraries have no such function.
        ctypes.CDLL(None).malloc_trim(0)
