"""Running the command in a process of its own.

Each is forked from a server that has only imported the libraries.
"""

import gc
import multiprocessing
import os
import resource
import socket
import sys
import tempfile
import time
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = [
    "jaxlm.cli",
    "jaxlm.runs.training",
    "jaxlm.tasks.classifier.system",
    "jaxlm.store.orbax_files",
]
_CONTEXT.set_forkserver_preload([*_PRELOADED, "tensorboardX", "pyarrow.compute"])


def _run(words, environment, streams, file_size):
    import jax

    from jaxlm.cli import main

    gc.disable()  # It would copy the server's memory, and this process is soon over.
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    for number, name in enumerate(streams, 1):
        os.dup2(os.open(name, os.O_WRONLY), number)
    if file_size is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    sys.exit(main(words))


class Process:
    def __init__(self, *words, devices=1, file_size=None):
        flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
        self._files = [tempfile.NamedTemporaryFile() for _ in range(2)]  # noqa: SIM115
        arguments = (
            list(map(str, words)),
            os.environ | {"XLA_FLAGS": flags},
            [file.name for file in self._files],
        )
        self._process = _CONTEXT.Process(target=_run, args=(*arguments, file_size), daemon=True)
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def output(self):
        """Standard output and standard error, so far."""
        return tuple(Path(file.name).read_text(errors="replace") for file in self._files)

    def wait_for(self, condition):
        while not condition():
            assert self._process.is_alive(), self.output()
            time.sleep(0.002)

    def finish(self, code=0):
        self._process.join(600)
        self.kill()
        assert self._process.exitcode == code, self.output()
        return self.output()


def two_hosts():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {
            "parallel__coordinator": f"127.0.0.1:{probe.getsockname()[1]}",
            "parallel__processes": 2,
        }
