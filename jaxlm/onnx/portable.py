"""The folder of a portable export, which is whole or absent, and running its graphs.

Nothing here imports JAX.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.downloads import hub_folder
from jaxlm.errors import FileError, UsageError, need_extra
from jaxlm.files import checksum, draft_folder, read_json, seal, write_json

HUB = "hf://"
MANIFEST = "manifest.json"
SETTINGS = "settings.json"
CARD = "README.md"
GRAPH = "model.onnx"
ENCODER = "encoder.onnx"
DECODER = "decoder.onnx"
FORMAT_VERSION = 2
_ADVICE = "copy the whole folder again, or export it again under a new name"
_FINDERS_NOTES = ".DS_Store"  # macOS adds this to any folder that is looked at.
_OURS = {SETTINGS, GRAPH, ENCODER, DECODER, "labels.json", "vocabulary.json", "source"}
_OURS |= {"ngrams.safetensors", "ngrams.npz", "tokenizer.json", "tokenizer.model"}
_OURS |= {"frequencies.safetensors"}


def from_hub(name: str) -> Path:
    """The folder of `hf://OWNER/NAME[@REVISION]`. Only an export's own files are fetched."""
    wanted = [*_OURS, *(f"source/{file}" for file in _OURS)]
    folder = hub_folder("the model", name.removeprefix(HUB), [MANIFEST], sorted(wanted))
    if not (folder / MANIFEST).is_file():
        raise FileError(name, "is not a jaxlm export; upload one made with --format=portable")
    return folder


def is_portable(folder: str | Path) -> bool:
    """Either file tells, so that the loss of the other can be reported."""
    if str(folder).startswith(HUB):
        return True
    path = Path(folder).expanduser()
    has_either = (path / MANIFEST).is_file() or (path / SETTINGS).is_file()
    return has_either and not (path / "config.json").exists()


def read_manifest(folder: Path) -> dict[str, str | None]:
    """Each file's checksum."""
    manifest = read_json(folder / MANIFEST, _ADVICE)
    try:
        version = int(manifest["format_version"])
        checksums = dict(manifest["files"])
    except (ValueError, KeyError, TypeError):
        raise FileError(folder / MANIFEST, f"is missing or damaged; {_ADVICE}") from None
    if version > FORMAT_VERSION:
        raise FileError(folder, f"has format {version}, from a newer jaxlm; upgrade to use it")
    if SETTINGS not in checksums:
        raise FileError(folder / MANIFEST, f"is missing or damaged; {_ADVICE}")
    return checksums


def needed_files(folder: Path) -> dict[str, str | None]:
    """The same without the model card, which its owner may rewrite."""
    return {name: wanted for name, wanted in read_manifest(folder).items() if name != CARD}


def read_settings(folder: Path) -> dict[str, Any]:
    """First, every file is checked against the manifest."""
    for name, wanted in needed_files(folder).items():
        path = folder / name
        if not (set(Path(name).parts) <= _OURS and path.is_file()):
            raise FileError(path, f"is missing; {_ADVICE}")
        if checksum(path) != wanted:
            raise FileError(path, f"is cut short, changed, or from another export; {_ADVICE}")
    return read_json(folder / SETTINGS, _ADVICE)


def write_manifest(folder: Path) -> None:
    checksums = seal(folder)
    checksums.pop(MANIFEST, None)
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "files": checksums})


def _check_holds_only_an_export(folder: Path) -> None:
    """A file is an earlier export's only if the manifest lists it, with the content that it has."""
    try:
        checksums = read_manifest(folder) | {MANIFEST: checksum(folder / MANIFEST)}
    except UsageError:
        checksums = {}
    inner_folders = {Path(name).parent for name in checksums}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_dir():
            is_ours = name in inner_folders
        else:
            is_ours = path.is_file() and checksums.get(name.as_posix()) == checksum(path)
        if not is_ours and path.name != _FINDERS_NOTES:
            raise FileError(
                folder,
                f"holds {name}, which an export would delete, and which is not as one wrote it; "
                "name a new folder",
            )


@contextlib.contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """A new folder to fill. If all goes well, it then takes the place of `folder`."""
    if folder.is_file() or not folder.resolve().parent.is_dir():
        raise FileError(folder, "cannot be written; name a new folder, inside one that exists")
    with draft_folder(folder, _check_holds_only_an_export) as draft:
        yield draft
        if (folder / _FINDERS_NOTES).is_file():
            shutil.copy(folder / _FINDERS_NOTES, draft)


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it would report its use to its makers.
    need_extra("onnx", "a portable model", "onnxruntime")
    import onnxruntime

    return onnxruntime


class Session:
    """A graph, ready to run from any thread.

    It has onnxruntime's own operators, and can read no other file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        # A forked process lacks the threads of its parent's, which it may neither use nor free.
        self._by_process = {os.getpid(): self._opened(path)}
        session = self._by_process[os.getpid()]
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self.inputs = {given.name: given.shape for given in inputs}
        self.outputs = [given.name for given in session.get_outputs()]
        self.state = [name for name in self.inputs if name.startswith("state_")]

    @staticmethod
    def _opened(path: Path) -> Any:
        import loky

        options = runtime().SessionOptions()
        options.log_severity_level = 4  # A failure is raised as well.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        cores = loky.cpu_count()
        if cores != os.cpu_count():
            # Or it would use the cores that this process was kept from.
            options.intra_op_num_threads = cores
        try:
            return runtime().InferenceSession(
                path.read_bytes(),
                options,
                ["CPUExecutionProvider"],
                read_config_from_model=0,
                enable_fallback=0,
            )
        except Exception as error:  # The library's exceptions have no base of their own.
            reason = " ".join(str(error).split())[-200:]
            raise FileError(
                path, f"cannot be run ({reason}); upgrade onnxruntime, or export it again"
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
        given |= zip(self.state, state, strict=True)
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._opened(self._path)
        outputs = [*wanted, *(f"next_{name}" for name in self.state)]
        return self._by_process[os.getpid()].run(outputs, given)
