"""The folder of a portable export, which is whole or absent, and running its graphs. Nothing here imports JAX."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import FileError, need_extra
from jaxlm.files import replace_folder, sync_and_hash, write_json

MANIFEST, SETTINGS = "manifest.json", "settings.json"
GRAPH, ENCODER, DECODER = "model.onnx", "encoder.onnx", "decoder.onnx"
FORMAT_VERSION = 1
_ADVICE = "copy the whole folder again, or export it again"
_OURS = {MANIFEST, SETTINGS, GRAPH, ENCODER, DECODER, "labels.json", "vocabulary.json", "source"}
_OURS |= {"ngrams.safetensors", "ngrams.npz", "tokenizer.json", "tokenizer.model", ".DS_Store"}


def is_portable(folder: str | Path) -> bool:
    """Either file tells, so that the loss of the other can be reported."""
    path = Path(folder).expanduser()
    return not (path / "config.json").exists() and any((path / name).is_file() for name in (MANIFEST, SETTINGS))


def read_settings(folder: Path) -> dict[str, Any]:
    """First, every file is checked against the manifest."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        newer, checksums = manifest["format_version"] > FORMAT_VERSION, {SETTINGS: None} | manifest["files"]
    except (OSError, ValueError, KeyError, TypeError):
        raise FileError(folder / MANIFEST, f"is missing or damaged; {_ADVICE}") from None
    if newer:
        raise FileError(folder, f"has format {manifest['format_version']}, from a newer jaxlm; upgrade to use it")
    for name, checksum in checksums.items():
        if not (set(Path(name).parts) <= _OURS and (folder / name).is_file()):
            raise FileError(folder / name, f"is missing; {_ADVICE}")
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                raise FileError(folder / name, f"is cut short, changed, or from another export; {_ADVICE}")
    return json.loads((folder / SETTINGS).read_bytes())


def write_manifest(folder: Path) -> None:
    names = (path.relative_to(folder).as_posix() for path in files_of(folder) if path.name != MANIFEST)
    checksums = {name: sync_and_hash(folder / name) for name in names}
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "files": checksums})


def files_of(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


@contextlib.contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """A new folder to fill. If all goes well, it then takes the place of `folder`."""
    place = folder.resolve()
    if place.is_file() or not place.parent.is_dir():
        raise FileError(folder, "cannot be written; name a new folder, inside one that exists")
    if other := next((path for path in place.rglob("*") if path.name not in _OURS or not is_portable(place)), None):
        raise FileError(folder, f"holds {other.name}, which an export would delete; name a new folder")
    with tempfile.TemporaryDirectory(prefix=f".{place.name}.draft-", dir=place.parent) as drafts:
        (draft := Path(drafts, "new")).mkdir()
        yield draft
        replace_folder(draft, place)


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it would report its use to its makers.
    need_extra("onnx", "a portable model", "onnxruntime")
    import onnxruntime

    return onnxruntime


class Session:
    """A graph, ready to run from any thread. It has onnxruntime's own operators, and can read no other file."""

    def __init__(self, path: Path) -> None:
        options = runtime().SessionOptions()
        options.log_severity_level = 4  # A failure is raised as well.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        if hasattr(os, "sched_getaffinity") and (cores := len(os.sched_getaffinity(0))) != os.cpu_count():
            options.intra_op_num_threads = cores  # Or it would use the cores that this process was kept from.
        try:
            self._session = runtime().InferenceSession(
                path.read_bytes(), options, ["CPUExecutionProvider"], read_config_from_model=0, enable_fallback=0
            )
        except Exception as error:  # The library's exceptions have no base of their own.
            reason = " ".join(str(error).split())[-200:]
            raise FileError(path, f"cannot be run ({reason}); upgrade onnxruntime, or export it again") from None
        self.inputs = {given.name: given.shape for given in self._session.get_inputs()}
        self.outputs = [given.name for given in self._session.get_outputs()]
        self.state = [name for name in self.inputs if name.startswith("state_")]

    def __call__(self, wanted: Sequence[str], state: Sequence[np.ndarray] = (), **inputs: Any) -> list[np.ndarray]:
        """The outputs that are `wanted`, and then the new state. Inputs that the graph lacks are left out."""
        given = {name: np.asarray(value) for name, value in inputs.items() if name in self.inputs}
        given = {name: x.astype(np.int64, copy=False) if x.dtype.kind in "iu" else x for name, x in given.items()}
        given |= zip(self.state, state, strict=True)
        return self._session.run([*wanted, *(f"next_{name}" for name in self.state)], given)
