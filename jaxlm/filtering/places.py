"""A job's input files and output folders, wherever fsspec can reach them."""

import contextlib
import hashlib
import io
import json
import os
import posixpath
import secrets
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from jaxlm.errors import FileError, UsageError
from jaxlm.files import as_url, cache_folder, in_the_way, naming_errors
from jaxlm.text.records.listing import find_files, is_marker, paths_below
from jaxlm.text.records.remote import is_web, reach, remote_errors, retrying, without_secrets
from jaxlm.text.records.streams import File, reading

STATE = ".jaxlm-filter"
DAMAGED = ".damaged"
# What file systems call a fact that changes with a file. HTTP's Last-Modified is too coarse.
_VERSIONS = ("ETag", "etag", "Content-MD5", "Digest", "blob_id", "mtime")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _address(name: str | Path) -> str:
    """The same for every name of one place."""
    system, path = reach(name)
    if as_url(name):
        return without_secrets(system.unstrip_protocol(path))
    return Path(path).resolve().as_posix()


def size_and_stamp(file: File) -> tuple[int, str]:
    """The stamp changes whenever the file does. If the store gives none, the file is read for it.

    fsspec's `ukey` will not do: it may be of the address alone, or hold the time of the last read.
    """
    if not file.url:
        with reading(file):
            status = file.path.stat()
        return status.st_size, f"{status.st_size} {status.st_mtime_ns}"
    system, path = reach(file.url)
    with remote_errors(file.url):
        about = system.info(path)
    size = about["size"] or 0
    versions = [str(about[key]) for key in _VERSIONS if about.get(key)]
    if not versions:
        with file.open(decompress=False) as stream:
            versions = [hashlib.file_digest(stream, "sha256").hexdigest()]
    return size, f"{size} {versions[0]}"


def find_inputs(names: Sequence[str | Path], outputs: Sequence[str | Path]) -> dict[str, File]:
    """By the name of its output: its path below the folder, or below the plain part of the glob.

    An output folder that lies inside one of those is left out.
    """
    folders = [_address(output) + "/" for output in outputs]
    found: dict[str, File] = {}
    addresses: dict[str, str] = {}
    for given in [name for name in names if not is_marker(name)] or names:
        url = as_url(given)
        system, root = reach(url or given)
        files = find_files(url or (given if given == "-" else root))
        for file in files:
            if file.member or file.is_pipe:
                advice = "unpack it, or use `jaxlm score --max-perplexity`"
                raise FileError(file.path, f"is a zip archive or a pipe; {advice}")
        root = without_secrets(root) if is_web(url) else root
        while Path(root) not in files[0].path.parents:
            root = posixpath.dirname(root)
        top = system.unstrip_protocol(root) if url else _address(root)
        inside = tuple(folder for folder in folders if folder[:-1].startswith(f"{top}/"))
        for file in files:
            name = posixpath.relpath(file.path.as_posix(), root or ".")
            address = _address(file.url or file.path)
            if address.startswith(inside):
                continue
            earlier = found.setdefault(name, file)
            if addresses.setdefault(name, address) != address or earlier.url != file.url:
                raise UsageError(
                    f"{earlier} and {file} would have the same output; give the folder above both"
                )
    replaced = {folder + name for name in found for folder in folders} & {*addresses.values()}
    if replaced:
        raise FileError(min(replaced), "is an input; name another folder for the output")
    return found


class Output:
    """A folder, with a record of the job that fills it and of each file that is done."""

    def __init__(self, name: str | Path, job: dict[str, Any]) -> None:
        """`job` has all that decides what the folder holds."""
        self.job = job
        self.url = as_url(name)
        self.name = without_secrets(self.url) or str(name)
        self.root = reach(self.url or name)[1]
        self.address = _address(self.url or name)

    def _path(self, *parts: str) -> str:
        return posixpath.join(self.root, *parts)

    @contextlib.contextmanager
    def _system(self) -> Iterator[Any]:
        """Each process connects for itself. A failure names the folder."""
        with remote_errors(self.url, "written") if self.url else naming_errors(self.name):
            yield reach(self.url or self.root)[0]

    def file(self, name: str) -> File:
        return File(Path(self._path(name)), url=self.url and posixpath.join(self.url, name))

    def note(self, *parts: str) -> Any:
        """One of the job's own. None if it is missing or damaged."""
        with self._system() as system, contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(system.cat_file(self._path(STATE, *parts)))

    def write_note(self, value: Any, *parts: str) -> None:
        with self.whole(posixpath.join(STATE, *parts)) as stream:
            stream.write(json.dumps(value).encode())

    def _about(self, *parts: str) -> dict[str, Any] | None:
        """fsspec's `exists` and `isfile` would take a failure to answer for a no."""
        with self._system() as system, contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return system.info(self._path(*parts))
        return None

    def has(self, *parts: str) -> bool:
        return self._about(*parts) is not None

    def _present(self, names: Collection[str], folder: str = "") -> set[str]:
        """A remote folder is listed once, to save a request for each name."""
        if not self.url:
            return {name for name in names if os.path.lexists(self._path(folder, name))}
        paths: set[str] = set()
        with self._system() as system, contextlib.suppress(FileNotFoundError):
            paths.update(paths_below(system, self._path(folder)))
        return {name for name in names if self._path(folder, name) in paths}

    def check(self, names: Collection[str]) -> None:
        """Refuse to mix two jobs, or to replace a file that no job wrote."""
        about = self._about()
        # In a bucket, an empty file may stand for a folder.
        if about and about["type"] == "file" and (about["size"] or not self.url):
            raise FileError(self.name, "is a file; name a folder")
        earlier = self.note("job.json")
        changed = [key for key in self.job if earlier and earlier.get(key) != self.job[key]]
        if changed and self.has(STATE, "files"):
            raise FileError(
                self.name,
                f"holds the results of a job with another {changed[0]}; "
                "name a new folder, or delete this one",
            )
        # A file is marked before it appears, so the marks are listed last.
        others = names and self._present(names) - self._present(names, f"{STATE}/files")
        if others:
            raise in_the_way(f"{self.name}/{min(others)}", "name another folder")

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """One job at a time has the folder.

        Remote storage has no locks, so a job from another machine is noticed only by its note.
        """
        lock = (
            cache_folder("locks") / digest(self.address) if self.url else self._path(STATE, "lock")
        )
        try:
            held = filelock.FileLock(lock).acquire(blocking=False)
        except filelock.Timeout:
            problem = "is in use by another job; wait for it, or name a new folder"
            raise FileError(self.name, problem) from None
        with held:
            retrying(self._begin)
            yield
            retrying(self.check_still_ours)

    def _begin(self) -> None:
        self.check(())  # Another job may have come and gone.
        if self.has(STATE, "drafts"):
            with self._system() as system:
                system.rm(self._path(STATE, "drafts"), recursive=True)
        self.write_note(self.job, "job.json")

    def check_still_ours(self) -> None:
        """A worker on another machine must not fill a folder of that name on its own disk."""
        job = self.note("job.json")
        if job is None:
            problem = "is not there for a worker; name a folder that every worker shares, or a URL"
            raise FileError(self.name, problem)
        if job != self.job:
            raise FileError(self.name, "is in use by another job; name a new folder")

    @contextlib.contextmanager
    def creating(self, name: str) -> Iterator[Any]:
        """The file is marked as ours just before it appears."""
        with self.whole(name) as stream:
            yield stream
            self.check_still_ours()  # A Dask worker finishes its task even if its job was killed.
            self.write_note(None, "files", name)

    def remove(self, name: str) -> None:
        """Only if it is ours."""
        if self.has(name) and self.has(STATE, "files", name):
            with self._system() as system:
                system.rm_file(self._path(name))

    @contextlib.contextmanager
    def whole(self, name: str) -> Iterator[Any]:
        """A file that appears only once all of it is written."""
        with self._system() as system:
            draft = self._path(STATE, "drafts", secrets.token_hex(8))
            path = self._path(name)
            is_s3 = "s3" in system.protocol
            with _uploading(system, path) if is_s3 else _renaming(system, draft, path) as stream:
                yield stream


@contextlib.contextmanager
def _uploading(system: Any, path: str) -> Iterator[Any]:
    """S3 cannot rename, but it shows an object only once its upload is complete."""
    stream = system.open(path, "wb")
    try:
        yield stream
        stream.close()
    except BaseException:
        stream.closed = True  # Or fsspec would complete the upload, when the stream is freed.
        with contextlib.suppress(Exception):
            stream.discard()
        raise


@contextlib.contextmanager
def _renaming(system: Any, draft: str, path: str) -> Iterator[Any]:
    system.makedirs(posixpath.dirname(draft), exist_ok=True)
    try:
        with system.open(draft, "wb") as stream:
            yield stream
            stream.flush()
            with contextlib.suppress(io.UnsupportedOperation, AttributeError):  # It is remote.
                os.fsync(stream.fileno())
        system.makedirs(posixpath.dirname(path), exist_ok=True)
        system.mv(draft, path)
    finally:
        if system.exists(draft):
            system.rm_file(draft)
