"""A job's input files and output folders, wherever fsspec can reach them."""

import contextlib
import dataclasses
import glob
import io
import json
import os
import posixpath
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from jaxlm.errors import FileError, UsageError, first_line
from jaxlm.files import in_the_way
from jaxlm.text.readers.streams import File, compressed_as_named, find_files, is_data

STATE = ".jaxlm-filter"
DAMAGED = ".damaged"


def _reach(name: str | Path) -> tuple[Any, str]:
    """The file system, and the path there."""
    try:
        return fsspec.url_to_fs(str(name))
    except (ImportError, ValueError) as error:
        raise FileError(name, f"cannot be reached: {first_line(error)}") from None


def _address(system: Any, path: str) -> str:
    """The same for every name of one place."""
    is_local = isinstance(system, LocalFileSystem)
    return Path(path).resolve().as_posix() if is_local else system.unstrip_protocol(path)


@dataclasses.dataclass(frozen=True)
class InputFile:
    system: Any
    path: str
    name: str  # Of its outputs.

    @property
    def address(self) -> str:
        return _address(self.system, self.path)

    def stamp(self) -> str:
        """Changes whenever the file does."""
        if not isinstance(self.system, LocalFileSystem):
            return self.system.ukey(self.path)
        about = os.stat(self.path)
        return f"{about.st_size} {about.st_mtime_ns}"

    def local(self) -> File:
        """A remote file is copied here, for as long as the result lives."""
        if isinstance(self.system, LocalFileSystem):
            return File(Path(self.path))
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.system.get_file(self.path, copy.name)
        return File(Path(self.path), copy=copy, url=self.address)


def find_inputs(names: Sequence[str | Path], outputs: Sequence[str | Path]) -> list[InputFile]:
    """An output is named by its input's path below the folder, or the plain part of the glob.

    An output folder that lies inside one of those is left out.
    """
    folders = [_address(*_reach(output)) + "/" for output in outputs]
    found: dict[str, InputFile] = {}
    for name in names:
        system, path = _reach(name)
        root = path if system.isdir(path) else posixpath.dirname(path)
        while glob.has_magic(root) and not system.exists(root):
            root = posixpath.dirname(root)
        inside = tuple(
            folder for folder in folders if folder[:-1].startswith(_address(system, root) + "/")
        )
        for member in _members(system, path, str(name)):
            file = InputFile(system, member, posixpath.relpath(member, root))
            if file.address.startswith(inside):
                continue
            other = found.setdefault(file.name, file)
            if other.address != file.address:
                raise UsageError(
                    f"{other.address} and {file.address} would have the same output; "
                    "give the folder above both"
                )
    addresses = {file.address for file in found.values()}
    for name in found:
        for folder in folders:
            if folder + name in addresses:
                raise FileError(folder + name, "is an input; name another folder for the output")
    return list(found.values())


def _members(system: Any, path: str, name: str) -> list[str]:
    if name == "-":
        raise UsageError("filter reads files; for a pipe, use score --max-perplexity")
    if isinstance(system, LocalFileSystem):
        files = find_files(path)
        for file in files:
            if file.member or not file.path.is_file():
                raise FileError(file.path, "is a zip archive or a pipe; unpack it into a folder")
        return [file.path.as_posix() for file in files]
    members = []
    for top in [path] if system.exists(path) else system.glob(path):
        below = system.find(top) if system.isdir(top) else [top]
        members += [
            one for one in below if is_data(tuple(filter(None, one[len(top) :].split("/"))))
        ]
    if not members:
        raise FileError(name, "does not exist, or holds no files; check the path")
    return sorted(members)


class Output:
    """A folder, with a record of the job that fills it and of each file that is done."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.system, self.root = _reach(name)
        self.address = _address(self.system, self.root)

    def _path(self, *parts: str) -> str:
        return posixpath.join(self.root, *parts)

    def read(self, *parts: str) -> bytes | None:
        """One of the job's own notes."""
        try:
            return self.system.cat_file(self._path(STATE, *parts))
        except FileNotFoundError:
            return None

    def write(self, content: bytes, *parts: str) -> None:
        with self._whole(self._path(STATE, *parts)) as stream:
            stream.write(content)

    def note(self, *parts: str) -> Any:
        """None if it is missing or damaged."""
        with contextlib.suppress(ValueError):
            return json.loads(self.read(*parts) or "")

    def has(self, name: str) -> bool:
        return self.system.exists(self._path(name))

    def check(self, job: dict[str, Any], names: Sequence[str]) -> None:
        """Refuse to mix two jobs, or to replace a file that no job wrote."""
        if self.system.isfile(self.root):
            raise FileError(self.name, "is a file; name a folder")
        earlier = self.note("job.json")
        changed = [key for key in job if earlier and earlier.get(key) != job[key]]
        if changed and self.system.exists(self._path(STATE, "files")):
            raise FileError(
                self.name,
                f"holds the results of a job with another {changed[0]}; "
                "name a new folder, or delete this one",
            )
        for name in names:
            if self.has(name) and self.read("files", name) is None:
                raise in_the_way(Path(self.name, name), "name another folder")

    def begin(self, job: dict[str, Any]) -> None:
        if self.system.exists(self._path(STATE, "drafts")):
            self.system.rm(self._path(STATE, "drafts"), recursive=True)
        self.write(json.dumps(job, indent=1).encode(), "job.json")

    @contextlib.contextmanager
    def creating(self, name: str) -> Iterator[Any]:
        """The file is marked as ours just before it appears."""
        with self._whole(self._path(name)) as raw:
            with compressed_as_named(posixpath.basename(name), raw) as stream:
                yield stream
            self.write(b"null", "files", name)

    def remove(self, name: str) -> None:
        """Only if it is ours."""
        if self.read("files", name) is not None and self.has(name):
            self.system.rm_file(self._path(name))

    @contextlib.contextmanager
    def _whole(self, path: str) -> Iterator[Any]:
        draft = self._path(STATE, "drafts", secrets.token_hex(8))
        self.system.makedirs(posixpath.dirname(draft), exist_ok=True)
        try:
            with self.system.open(draft, "wb") as stream:
                yield stream
                stream.flush()
                with contextlib.suppress(io.UnsupportedOperation):
                    os.fsync(stream.fileno())
            self.system.makedirs(posixpath.dirname(path), exist_ok=True)
            self.system.mv(draft, path)
        finally:
            if self.system.exists(draft):
                self.system.rm_file(draft)
