"""Running each contender in a process of its own, in turns, so that both see the same machine."""

import contextlib
import functools
import importlib.metadata
import multiprocessing
import os
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    with contextlib.suppress(OSError):  # Linux's rusage would count the parent's peak too.
        return (
            int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
            * 1024
            / 1e6
        )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


@functools.cache
def torch_device() -> str:
    """A GPU if there is one, unless JAX is kept from it."""
    return (
        "cuda" if shutil.which("nvidia-smi") and os.environ.get("JAX_PLATFORMS") != "cpu" else "cpu"
    )


def _product() -> Callable[[], float]:
    import jax

    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    square = jax.jit(lambda x: x @ x)
    return lambda: (
        2
        * size**3
        / min(timed(lambda: square(matrix).block_until_ready())[0] for _ in range(8))
        / 1e9
    )


@functools.cache
def peak_gigaflops() -> float:
    """Of a large float32 matrix product in JAX, on the device that it would train on."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Contenders share the GPU.
    with contender(_product) as run:
        return run()[1]


def describe_machine(*packages: str) -> str:
    name = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        name = (
            Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip(" \t:")
        )
    name += f", {os.cpu_count()} cores"
    if torch_device() == "cuda":
        name += (
            ", "
            + subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader").partition(
                "\n"
            )[0]
        )
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    return (
        f"{name}, {peak_gigaflops():,.0f} GFLOP/s in float32; "
        f"Python {platform.python_version()}, {versions}"
    )


def ratio(mine: Sequence[float], theirs: Sequence[float]) -> str:
    """From each round's seconds: how many times as fast we are, as the rounds' median and range."""
    ratios = sorted(b / a for a, b in zip(mine, theirs, strict=True))
    return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _serve(
    pipe: Any, prepare: Callable[..., Callable[..., Any]], arguments: tuple[Any, ...]
) -> None:
    work = prepare(*arguments)
    while (request := pipe.recv()) is not None:
        pipe.send((*timed(lambda: work(*request)), peak_megabytes()))


@contextlib.contextmanager
def contender(
    prepare: Callable[..., Callable[..., Any]], *arguments: Any
) -> Iterator[Callable[..., Any]]:
    """`prepare` returns the work.

    Calling the result does it once, and gives (seconds, result, peak megabytes).
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, prepare, arguments))
    process.start()
    theirs.close()

    def run(*request: Any) -> Any:
        ours.send(request)
        return ours.recv()

    try:
        yield run
    finally:
        with contextlib.suppress(OSError):
            ours.send(None)
        process.join()
