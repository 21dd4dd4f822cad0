"""Running a graph in onnxruntime."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import loky
import numpy as np

from jaxlm.errors import FileError


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it would report its use to its makers.
    import onnxruntime

    return onnxruntime


class Session:
    """A graph, ready to run from any thread.

    It has onnxruntime's own operators, and can read no other file.
    """

    def __init__(self, path: Path, read: Callable[[], bytes] | None = None) -> None:
        """`read` gives the graph, if that is not to be read from the file."""
        self._path = path
        self._read = read or path.absolute().read_bytes
        # A forked process lacks the threads of its parent's, which it may neither use nor free.
        self._by_process = {os.getpid(): self._opened()}
        session = self._by_process[os.getpid()]
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self.inputs = {given.name: given.shape for given in inputs}
        self.outputs = [given.name for given in session.get_outputs()]
        self.state = [name for name in self.inputs if name.startswith("state_")]

    def _opened(self) -> Any:
        graph = self._read()
        options = runtime().SessionOptions()
        options.log_severity_level = 4  # A failure is raised as well.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        # A thread that spins while it waits takes a shared core from one that has work to do.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        cores = loky.cpu_count()
        if cores != os.cpu_count():
            # Or it would use the cores that this process was kept from.
            options.intra_op_num_threads = cores
        try:
            return runtime().InferenceSession(
                graph,
                options,
                ["CPUExecutionProvider"],
                read_config_from_model=0,
                enable_fallback=0,
            )
        except Exception as error:  # The library's exceptions have no base of their own.
            reason = " ".join(str(error).split())[-200:]
            raise FileError(
                self._path, f"cannot be run ({reason}); upgrade onnxruntime, or export it again"
            ) from None

    def __call__(
        self, wanted: Sequence[str], state: Sequence[np.ndarray] = (), **inputs: Any
    ) -> list[np.ndarray]:
        """The outputs that are `wanted`, and then the new state.

        Inputs that the graph lacks are left out.
        """
        given = {name: np.asarray(value) for name, value in inputs.items() if name in self.inputs}
        given = {
            name: x.astype(np.int64, copy=False) if x.dtype.kind in "iu" else x
            for name, x in given.items()
        }
        given |= zip(self.state, map(np.asarray, state), strict=True)
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._opened()
        outputs = [*wanted, *(f"next_{name}" for name in self.state)]
        return self._by_process[os.getpid()].run(outputs, given)


OpenGraph = Callable[[str], Session]  # From the name that the graph has in an export.
