"""The folder of a portable export, which is whole or absent."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlm.downloads import hub_folder
from jaxlm.errors import FileError, UsageError
from jaxlm.files import checksum, draft_folder, read_json, seal, write_json

HUB = "hf://"
MANIFEST = "manifest.json"
SETTINGS = "settings.json"
CARD = "README.md"
GRAPH = "model.onnx"
ENCODER = "encoder.onnx"
DECODER = "decoder.onnx"
FORMAT_VERSION = 3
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
