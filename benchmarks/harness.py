"""Running each contender in a process of its own, in turns, so that both see the same machine."""

import contextlib
import importlib.metadata
import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    with contextlib.suppress(OSError):  # Linux's rusage would count the parent's peak too.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def describe_machine(*packages: str) -> str:
    name = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        name = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip(" \t:")
    matrix = np.ones((2048, 2048), np.float32)
    best = min(timed(lambda: matrix @ matrix)[0] for _ in range(4))
    versions = ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages)
    return f"{name}, {os.cpu_count()} cores, {2 * 2048**3 / best / 1e9:.0f} GFLOP/s in float32; {versions}"


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _serve(pipe: Any, prepare: Callable[..., Callable[..., Any]], arguments: tuple[Any, ...]) -> None:
    work = prepare(*arguments)
    while (request := pipe.recv()) is not None:
        pipe.send((*timed(lambda: work(*request)), peak_megabytes()))


@contextlib.contextmanager
def contender(prepare: Callable[..., Callable[..., Any]], *arguments: Any) -> Iterator[Callable[..., Any]]:
    """`prepare` returns the work. Calling the result does it once, and gives (seconds, result, peak megabytes)."""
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
