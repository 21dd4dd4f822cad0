"""Opening a file, whatever it is compressed with, and finding the files that a name stands for."""

import bz2
import contextlib
import dataclasses
import functools
import glob
import gzip
import itertools
import lzma
import os
import re
import select
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from jaxlm.errors import FileError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")
_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    b"\xfd7zXZ": lzma.open,
    # It may start with a frame to skip, as pzstd writes. Large dumps are made with --long=31.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": functools.partial(
        zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
}
_WRITERS: dict[str, Any] = {
    "gz": lambda stream: gzip.GzipFile("", "wb", fileobj=stream),
    "bz2": functools.partial(bz2.open, mode="wb"),
    "xz": functools.partial(lzma.open, mode="wb"),
    **dict.fromkeys(("zst", "zstd"), functools.partial(zstd.open, mode="wb")),
}
_BULK = 4096  # Bytes.
_HIDDEN = re.compile(r"\..*|~\$.*|.*~|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini")
_NOTES = re.compile(r"(README|LICEN[CS]E)(\.\w+)?")
# Folders that programs keep beside the user's. Any other may be a class, whatever it is called.
_OF_A_TOOL = re.compile(
    r"__MACOSX|__pycache__|\.(git\w*|hg|svn|bzr|dvc|ipynb_checkpoints|idea|vs|vscode|obsidian|history|v?env|tox"
    r"|\w*cache|trash.*|spotlight.*|fseventsd|temporaryitems|apple\w+|dropbox.*|st\w+|sync|snapshots?"
    r"|backups?|bak|old|te?mp)",
    re.IGNORECASE,
)

Parts = tuple[str, ...]  # A path from a folder or archive.


@dataclasses.dataclass(frozen=True)
class File:
    """A file on disk, or a member of a zip archive. The path `-` is standard input."""

    path: Path
    member: str = ""
    # The first folder below the one that the user named, if any: the class of its texts.
    folder: str = ""
    # An open temporary file with the content, for a pipe that must be read more than once.
    copy: Any = None
    url: str = ""  # Where that was copied from, if it is remote.

    def __str__(self) -> str:
        if self.url:
            return self.url
        return "standard input" if str(self.path) == "-" else str(self.path / self.member)

    def spooled(self) -> "File":
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (it lives, and is deleted, with the result)
        with self.open(decompress=False) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        return dataclasses.replace(self, copy=copy)

    def beginning(self) -> "File":
        """The whole lines that standard input has ready, as a file. They stay there to be read."""
        copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
        ready = sys.stdin.buffer.peek()  # type: ignore[union-attr]
        copy.write(ready[: ready.rfind(b"\n") + 1])
        copy.flush()
        return dataclasses.replace(self, copy=copy)

    @property
    def name(self) -> str:
        """The name in lower case, without any ending for compression."""
        name = (self.path / self.member).name.lower()
        return name.rpartition(".")[0] if name.endswith(COMPRESSED) else name

    @contextlib.contextmanager
    def open(self, decompress: bool = True) -> Iterator[Any]:
        try:
            with contextlib.ExitStack() as stack:
                stream: Any
                if self.member:
                    stream = stack.enter_context(
                        stack.enter_context(zipfile.ZipFile(self.path)).open(self.member)
                    )
                elif self.copy is None and str(self.path) == "-":
                    stream = sys.stdin.buffer
                else:
                    stream = stack.enter_context(
                        open(self.copy.name if self.copy else self.path, "rb")
                    )
                for magic, opener in _OPENERS.items():
                    if decompress and not stream.isatty() and re.match(magic, stream.peek(10)):
                        stream = stack.enter_context(opener(stream))
                        break
                yield stream
        except (
            EOFError,
            zlib.error,
            lzma.LZMAError,
            zstd.ZstdError,
            zipfile.BadZipFile,
            OSError,
        ) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise FileError(
                    self, f"cannot be read ({error.strerror}); check the path and its permissions"
                ) from None
            raise FileError(
                self, f"is damaged or cut short ({error}); copy or compress it again"
            ) from None


@contextlib.contextmanager
def compressed_as_named(name: str, stream: Any) -> Iterator[Any]:
    """What is written to the result goes to `stream`, compressed if the name ends so."""
    stem, _, ending = name.rpartition(".")
    with contextlib.ExitStack() as stack:
        if ending.lower() == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED))
            stream = stack.enter_context(archive.open(stem, "w", force_zip64=True))
        elif ending.lower() in _WRITERS:
            stream = stack.enter_context(_WRITERS[ending.lower()](stream))
        yield stream


def arriving(pipe: Any, size: int) -> Iterator[bytes]:
    """A pipe's bytes, up to `size` at a time.

    Whole lines are given as soon as the writer pauses.
    """
    held = b""
    while more := pipe.read1(size - len(held)):
        held += more
        # The byte 10 may be only a part of a character in UTF-16, which has NUL bytes.
        whole = len(held) if b"\0" in held else held.rfind(b"\n") + 1
        if len(held) == size or (whole and not _has_more(pipe, len(held) >= _BULK)):
            yield held[: whole or size]
            held = held[whole or size :]
    yield from filter(None, [held])


def _has_more(pipe: Any, patient: bool) -> bool:
    """A writer that has sent much is given a moment to go on, which keeps the batches full."""
    try:
        return bool(select.select([pipe], [], [], 0.02 * patient)[0])
    except (OSError, ValueError):  # Windows cannot ask a pipe.
        return False


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _all_names(place: Path) -> list[Parts]:
    if is_archive(place):
        try:
            with zipfile.ZipFile(place) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
        except zipfile.BadZipFile:
            raise FileError(
                place, "is damaged, or is not a zip archive; copy or compress it again"
            ) from None
        if any(
            member.flag_bits & 1 or member.compress_type not in (0, 8, 12, 14) for member in members
        ):
            raise FileError(
                place,
                "is encrypted, or compressed in a way that Python cannot read; unpack it first",
            )
        return sorted(PurePosixPath(member.filename).parts for member in members)

    def refuse(error: OSError) -> None:
        if not _HIDDEN.fullmatch(Path(error.filename).name):
            raise FileError(
                error.filename, f"cannot be read ({error.strerror}); check its permissions"
            )

    walk = os.walk(place, onerror=refuse, followlinks=True)
    return sorted(
        Path(root, name).relative_to(place).parts for root, _, found in walk for name in found
    )


def is_data(parts: Parts) -> bool:
    return not any(_HIDDEN.fullmatch(part) or _NOTES.fullmatch(part) for part in parts)


def _data_names(names: list[Parts], has_classes: bool) -> list[Parts]:
    """Less hidden files, READMEs and licences.

    But no class is lost for its own name, or its files'.
    """
    kept = set(filter(is_data, names))
    if not has_classes:
        return sorted(kept)
    endings = {Path(parts[-1]).suffix for parts in kept if len(parts) > 1}
    for folder, inside in itertools.groupby(
        (parts for parts in names if len(parts) > 1), lambda parts: parts[0]
    ):
        visible = [parts for parts in inside if not any(map(_HIDDEN.fullmatch, parts[1:]))]
        texts = [parts for parts in visible if is_data(parts[1:])] or visible
        is_like_the_others = all(Path(parts[-1]).suffix in endings for parts in texts)
        if not _HIDDEN.fullmatch(folder) or (
            is_like_the_others and not _OF_A_TOOL.fullmatch(folder)
        ):
            kept.update(texts)
    return sorted(kept)


def list_files(place: Path, has_classes: bool = False, inside: Parts = ()) -> list[File]:
    """The data in a folder or zip archive, or in a folder `inside` one, in a fixed order."""
    names = [parts for parts in _all_names(place) if parts[: len(inside)] == inside]
    if inside in names:
        return [File(place, "/".join(inside))]
    tops = {parts[0] for parts in _data_names(names, has_classes)}
    if is_archive(place) and not inside and len(tops) == 1 and (*tops,) not in names:
        # Zipping a folder puts everything under its name.
        return list_files(place, has_classes, (*tops,))
    files = []
    for parts in _data_names([parts[len(inside) :] for parts in names], has_classes):
        folder = parts[0] if len(parts) > 1 else ""
        path = place.joinpath(*parts)
        if is_archive(place):
            files.append(File(place, "/".join(inside + parts), folder))
        elif is_archive(path):
            members = list_files(path, has_classes)
            files += [
                dataclasses.replace(file, folder=folder) if has_classes and folder else file
                for file in members
            ]
        else:
            files.append(File(path, folder=folder))
    return files


def find_files(name: str | os.PathLike[str], has_classes: bool = False) -> list[File]:
    """The files of a path, folder, glob or archive.

    `corpus.zip/train.txt` names a part of an archive.
    """
    path = Path(name).expanduser()
    if str(name) == "-":
        return [File(path)]
    archive = next((parent for parent in path.parents if is_archive(parent)), None)
    if archive:
        files = list_files(archive, has_classes, path.relative_to(archive).parts)
    else:
        paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
        if not paths:
            raise FileError(
                name, f"does not exist; check the path (the current folder is {Path.cwd()})"
            )
        found = (
            list_files(path, has_classes) if path.is_dir() or is_archive(path) else [File(path)]
            for path in paths
        )
        files = list({str(file): file for group in found for file in group}.values())
    if not files:
        raise FileError(name, "holds no files; give a text file, or a folder of them")
    return files
