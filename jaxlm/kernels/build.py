"""Compiling a kernel the first time that this machine wants it, and checking what it is given.

The C reads memory by the sizes that it is told.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import jax

from jaxlm.errors import log
from jaxlm.files import cache_folder, is_private

_SOURCES = Path(__file__).with_name("csrc")
_BUILDING = threading.Lock()
_FLAGS = ("-O2", "-fno-math-errno", "-shared", "-fPIC", "-pthread")
_HANDLERS = {
    "matmul": ("matmul",),
    "lstm": ("lstm_forwards", "lstm_backwards", "scaled_forwards", "scaled_backwards"),
    "qrnn": ("qrnn_forwards", "qrnn_backwards"),
    "softmax": ("softmax_losses", "softmax_gradients"),
    "cbow": ("cbow_step", "subword_step"),
}


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def target(handler: str, **macros: int) -> str:
    """The name under which XLA knows a handler that was built with these macros."""
    return "_".join(["jaxlm", handler, *map(str, macros.values())])


def build(kernel: str, quiet: bool = False, /, **macros: int) -> bool:
    """Register a kernel's handlers, or else say why not."""
    with _BUILDING:
        fault = _build(kernel, **macros)
        if fault and not quiet:
            _warn_once(f"Warning: the {kernel} kernel did not build, so using plain JAX: {fault}")
    return not fault


_warn_once = functools.cache(log.warning)


@functools.cache
def _build(kernel: str, **macros: int) -> str:
    """Why it failed, if it did.

    XLA refuses a second library under one name, so this must run only once for each.
    """
    defines = [f"-D{name}={value}" for name, value in macros.items()]
    command = [
        *compiler(),
        *_FLAGS,
        *defines,
        "-I",
        jax.ffi.include_dir(),
        str(_SOURCES / f"{kernel}_kernel.c"),
    ]
    for tuning in (["-march=native"], []):
        try:
            library = _library(kernel, [*command, *tuning])
        except (OSError, subprocess.CalledProcessError) as error:
            said = (getattr(error, "stderr", "") or str(error)).strip().splitlines()
            continue
        if hasattr(library, "is_refused") and library.is_refused():
            return "the system does not allow its instructions"
        for name in _HANDLERS[kernel]:
            jax.ffi.register_ffi_target(
                target(name, **macros), jax.ffi.pycapsule(library[name]), platform="cpu"
            )
        return ""
    return next((line for line in said if "error" in line.lower()), said[0])


def _run(command: list[str]) -> str:
    return subprocess.run(
        command, check=True, capture_output=True, text=True, errors="replace"
    ).stdout


def _library(kernel: str, command: list[str]) -> ctypes.CDLL:
    """From the user's cache, or else compiled and put there.

    An entry is named after the preprocessor's output. That has all the source, and macros for the
    compiler's version and for each feature of this processor. The name ends with the entry's own
    checksum.
    """
    folder = cache_folder("kernels")
    key = _digest((shlex.join(command) + _run([*command, "-E", "-dD"])).encode())
    with contextlib.suppress(OSError):
        for entry in folder.glob(f"{kernel}-{key}-*.so") if is_private(folder) else ():
            if entry.stem.endswith(_digest(entry.read_bytes())):
                return ctypes.CDLL(str(entry.absolute()))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        built = Path(scratch, "kernel.so")
        _run([*command, "-o", str(built), "-lm"])
        # Without a cache, each process compiles its own.
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as drafts:
            kept_name = f"{kernel}-{key}-{_digest(built.read_bytes())}.so"
            Path(shutil.copy(built, drafts)).replace(folder / kept_name)
        return ctypes.CDLL(str(built))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
