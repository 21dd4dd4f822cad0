"""Building the optional CPU kernels. Each takes a moment when it is first wanted, if there is a C compiler."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax

_FLAGS = ("-O2", "-fno-math-errno", "-shared", "-fPIC", "-pthread")
allowed = jax.make_user_context(True)  # `with allowed(False):` traces the plain ops.


def usable() -> bool:
    wanted = allowed.value and os.environ.get("JAXLM_KERNELS") != "0"
    return wanted and jax.default_backend() == "cpu" and jax.device_count() == 1


@functools.cache
def cores() -> int:
    """Those that this process may use, within its container's limit if it has one."""
    import loky

    return loky.cpu_count()


def target(handler: str, **macros: int) -> str:
    return "_".join(["jaxlm", handler, *map(str, macros.values())])


@functools.cache
def build(source: str, *handlers: str, **macros: int) -> bool:
    """Register a file's handlers as their `target`s. Nothing is kept, so they suit this processor and this JAX."""
    compiler, defines = shlex.split(os.environ.get("CC") or "cc"), [f"-D{k}={v}" for k, v in macros.items()]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file, out = Path(__file__).with_name(source), os.path.join(folder, "kernel.so")
        command = [*compiler, *_FLAGS, *defines, "-I", jax.ffi.include_dir(), str(file), "-o", out, "-lm"]
        for tuning in (["-march=native"], []):
            try:
                subprocess.run([*command, *tuning], check=True, capture_output=True)
                library = ctypes.CDLL(out)
            except (OSError, subprocess.CalledProcessError):
                continue
            for name in handlers:
                jax.ffi.register_ffi_target(target(name, **macros), jax.ffi.pycapsule(library[name]), platform="cpu")
            return True
    return False
