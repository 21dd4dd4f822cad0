"""Compiling a kernel, which takes a moment when it is first wanted."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax

from jaxlm.errors import log

_FLAGS = ("-O2", "-fno-math-errno", "-shared", "-fPIC", "-pthread")
_HANDLERS = {
    "matmul": ("matmul",),
    "lstm": ("lstm_forwards", "lstm_backwards"),
    "qrnn": ("qrnn_forwards", "qrnn_backwards"),
    "softmax": ("softmax_losses", "softmax_gradients", "softmax_best"),
    "cbow": ("cbow_step",),
}


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def target(handler: str, **macros: int) -> str:
    """The name under which XLA knows a handler that was built with these macros."""
    return "_".join(["jaxlm", handler, *map(str, macros.values())])


@functools.cache
def build(kernel: str, quiet: bool = False, **macros: int) -> bool:
    """Register a kernel's handlers, or else say why not. Nothing is kept, so they suit this processor and this JAX."""
    defines = [f"-D{name}={value}" for name, value in macros.items()]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file, out = Path(__file__).with_name("csrc") / f"{kernel}_kernel.c", os.path.join(folder, "kernel.so")
        command = [*compiler(), *_FLAGS, *defines, "-I", jax.ffi.include_dir(), str(file), "-o", out, "-lm"]
        for tuning in (["-march=native"], []):
            try:
                subprocess.run([*command, *tuning], check=True, capture_output=True, text=True, errors="replace")
                library = ctypes.CDLL(out)
            except (OSError, subprocess.CalledProcessError) as error:
                said = (getattr(error, "stderr", "") or str(error)).splitlines()
                continue
            for name in _HANDLERS[kernel]:
                jax.ffi.register_ffi_target(target(name, **macros), jax.ffi.pycapsule(library[name]), platform="cpu")
            return True
    if not quiet:
        reason = next((line for line in said if "error" in line.lower()), said[0])
        log.warning(f"Warning: the {kernel} kernel did not build, so JAX stands in: {reason}")
    return False
