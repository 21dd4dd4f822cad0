"""Sending a loaded model to another process. Nothing here imports JAX.

A pickle holds the model's files and weights, so it needs no folder where it arrives.
"""

import hashlib
import multiprocessing.util
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxlm.errors import FileError, JaxlmError

_FORKED = (
    "this process was forked from one that had started JAX, which would hang here; give it a "
    'portable export, or start it with "spawn" (for datasets: multiprocess.set_start_method)'
)
_on_jax: weakref.WeakSet[Any] = weakref.WeakSet()
_was_forked_from_jax = False


class Origin(NamedTuple):
    """Where a model was loaded from."""

    folder: Path
    held: Mapping[str, bytes]  # At least the file that lists the others, as it was then.
    checksums: Mapping[str, str | None]
    reopen: Callable[[Path, Any], Any]  # From such a folder, and any weights that it lacks.


class Picklable:
    _origin: Origin
    _uses_jax = False
    _reads_later = True  # Whether any method reads its folder again.

    def _came_from(self, origin: Origin) -> None:
        self._origin = origin
        if self._uses_jax:
            _on_jax.add(self)

    def _weights(self) -> Any:
        """As NumPy's arrays. An export has them in its files."""
        params = getattr(self, "params", None)
        return params and sys.modules["jax"].device_get(params)

    def _digest(self) -> str:
        """The same only for the same model."""
        digest = hashlib.sha256(str(sorted(self._origin.checksums.items())).encode())
        weights = self._weights()
        for array in sys.modules["jax"].tree.leaves(weights) if weights else ():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def _files(self) -> dict[str, bytes]:
        """Those that it was loaded from, without any checkpoint."""
        files = dict(self._origin.held)
        for name, wanted in self._origin.checksums.items():
            if name in files:
                continue
            path = self._origin.folder / name
            files[name] = path.read_bytes() if path.is_file() else b""
            if hashlib.sha256(files[name]).hexdigest() != wanted:
                raise FileError(path, "has changed or gone since it was loaded; load it again")
        return files

    def _leave_folder(self) -> None:
        """Hold its files, so that it can be pickled and saved once they are gone."""
        self._origin = self._origin._replace(held=self._files())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._files(), self._weights(), self._origin.reopen, self._uses_jax)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


class _Forked:
    """Stands in for a model that would hang.

    It fails only when it is called, since a pool waits for ever on a task that fails to unpickle.
    """

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return object.__getattribute__(self, name)
        return lambda *arguments, **options: refuse_if_forked()


def _unpickled(
    files: Mapping[str, bytes], weights: Any, reopen: Callable[[Path, Any], Any], uses_jax: bool
) -> Any:
    if uses_jax and _was_forked_from_jax:
        return _Forked()
    folder = tempfile.mkdtemp(prefix="jaxlm-")
    write_files(Path(folder), files)
    model = reopen(Path(folder), weights)
    remove = multiprocessing.util.Finalize(model, shutil.rmtree, (folder, True), exitpriority=0)
    if not model._reads_later:
        model._leave_folder()
        remove()
    return model


def refuse_if_forked() -> None:
    if _was_forked_from_jax:
        raise JaxlmError(_FORKED)


def _after_fork() -> None:
    global _was_forked_from_jax
    bridge = sys.modules.get("jax._src.xla_bridge")
    _was_forked_from_jax = bool(getattr(bridge, "_backends", None))
    for model in _on_jax if _was_forked_from_jax else ():
        model.__class__ = _Forked


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
