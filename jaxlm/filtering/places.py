"""A job's input files and output folders, wherever fsspec can reach them."""

import contextlib
import glob
import hashlib
import io
import json
import os
import posixpath
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import fsspec

from jaxlm.errors import FileError, UsageError
from jaxlm.files import as_url, cache_folder, in_the_way, naming_errors
from jaxlm.text.records.listing import find_files, is_marker
from jaxlm.text.records.streams import File, reach, reading

STATE = ".jaxlm-filter"
DAMAGED = ".damaged"


def _address(name: str | Path) -> str:
    """The same for every name of one place."""
    system, path = reach(name)
    return system.unstrip_protocol(path) if as_url(name) else Path(path).resolve().as_posix()


def stamp(file: File) -> str:
    """Changes whenever the file does."""
    with reading(file, bool(file.url)):
        if file.url:
            # For HTTP, fsspec's own key is only of the address. This one is of the headers too.
            return fsspec.AbstractFileSystem.ukey(*reach(file.url))
        about = file.path.stat()
    return f"{about.st_size} {about.st_mtime_ns}"


def find_inputs(names: Sequence[str | Path], outputs: Sequence[str | Path]) -> dict[str, File]:
    """By the name of its output: its path below the folder, or below the plain part of the glob.

    An output folder that lies inside one of those is left out.
    """
    folders = [_address(output) + "/" for output in outputs]
    found: dict[str, File] = {}
    addresses: dict[str, str] = {}
    for given in [name for name in names if not is_marker(name)] or names:
        system, path = reach(as_url(given) or given)
        files = find_files(as_url(given) or (given if given == "-" else path))
        root = path.partition("?")[0] if as_url(given) else path
        while Path(root) == files[0].path or (glob.has_magic(root) and not system.exists(root)):
            root = posixpath.dirname(root)
        top = system.unstrip_protocol(root) if as_url(given) else _address(root)
        inside = tuple(folder for folder in folders if folder[:-1].startswith(f"{top}/"))
        for file in files:
            if file.member or file.is_pipe:
                advice = "unpack it, or use score --max-perplexity"
                raise FileError(file.path, f"is a zip archive or a pipe; {advice}")
            name = posixpath.relpath(file.path.as_posix(), root)
            address = _address(file.url or file.path)
            if address.startswith(inside):
                continue
            if addresses.setdefault(name, address) != address:
                raise UsageError(
                    f"{found[name]} and {file} would have the same output; "
                    "give the folder above both"
                )
            found[name] = file
    replaced = {folder + name for name in found for folder in folders} & {*addresses.values()}
    if replaced:
        raise FileError(min(replaced), "is an input; name another folder for the output")
    return found


class Output:
    """A folder, with a record of the job that fills it and of each file that is done."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.system, self.root = reach(as_url(name) or name)
        self.address = _address(name)

    def _path(self, *parts: str) -> str:
        return posixpath.join(self.root, *parts)

    def read(self, *parts: str) -> bytes | None:
        """One of the job's own notes."""
        try:
            return self.system.cat_file(self._path(STATE, *parts))
        except FileNotFoundError:
            return None

    def write(self, content: bytes, *parts: str) -> None:
        with self._whole(STATE, *parts) as stream:
            stream.write(content)

    def note(self, *parts: str) -> Any:
        """None if it is missing or damaged."""
        with contextlib.suppress(ValueError):
            return json.loads(self.read(*parts) or "")

    def has(self, *parts: str) -> bool:
        return self.system.exists(self._path(*parts))

    def check(self, job: dict[str, Any], names: Sequence[str]) -> None:
        """Refuse to mix two jobs, or to replace a file that no job wrote."""
        if self.system.isfile(self.root):
            raise FileError(self.name, "is a file; name a folder")
        earlier = self.note("job.json")
        changed = [key for key in job if earlier and earlier.get(key) != job[key]]
        if changed and self.has(STATE, "files"):
            raise FileError(
                self.name,
                f"holds the results of a job with another {changed[0]}; "
                "name a new folder, or delete this one",
            )
        for name in names:
            if self.has(name) and self.read("files", name) is None:
                raise in_the_way(Path(self.name, name), "name another folder")

    @contextlib.contextmanager
    def filled_by(self, job: dict[str, Any]) -> Iterator[None]:
        """One job at a time has the folder.

        Remote storage has no locks, so a job on another machine is found out only at the end.
        """
        key = hashlib.sha256(self.address.encode()).hexdigest()
        lock = cache_folder("locks") / key if as_url(self.name) else self._path(STATE, "lock")
        in_use = FileError(self.name, "is in use by another job; wait for it, or name a new folder")
        try:
            held = filelock.FileLock(lock).acquire(blocking=False)
        except filelock.Timeout:
            raise in_use from None
        with held:
            self.check(job, ())  # Another job may have come and gone.
            if self.has(STATE, "drafts"):
                self.system.rm(self._path(STATE, "drafts"), recursive=True)
            self.write(json.dumps(job, indent=1).encode(), "job.json")
            yield
            if self.note("job.json") != job:
                raise in_use

    @contextlib.contextmanager
    def creating(self, name: str) -> Iterator[Any]:
        """The file is marked as ours just before it appears."""
        with self._whole(name) as stream:
            yield stream
            self.write(b"null", "files", name)

    def remove(self, name: str) -> None:
        """Only if it is ours."""
        if self.read("files", name) is not None and self.has(name):
            self.system.rm_file(self._path(name))

    @contextlib.contextmanager
    def _whole(self, *parts: str) -> Iterator[Any]:
        path = self._path(*parts)
        draft = self._path(STATE, "drafts", secrets.token_hex(8))
        try:
            with naming_errors(self.name):
                self.system.makedirs(posixpath.dirname(draft), exist_ok=True)
                with self.system.open(draft, "wb") as stream:
                    yield stream
                    stream.flush()
                    with contextlib.suppress(io.UnsupportedOperation, AttributeError):
                        os.fsync(stream.fileno())
                self.system.makedirs(posixpath.dirname(path), exist_ok=True)
                self.system.mv(draft, path)
        finally:
            if self.system.exists(draft):
                self.system.rm_file(draft)
