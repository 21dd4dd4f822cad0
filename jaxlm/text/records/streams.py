"""A file's bytes, wherever it is kept and whatever it is compressed with."""

import bz2
import contextlib
import dataclasses
import functools
import gzip
import io
import lzma
import re
import select
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxlm.errors import FileError
from jaxlm.files import naming_errors
from jaxlm.text.records.remote import RemoteStream, without_secrets

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip")
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
    # It may start with a frame to skip, as pzstd writes. Large dumps are made with --long=31.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": functools.partial(
        zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
}
_GZIP_LEVEL = 6  # As the gzip command has. Python's 9 is slower, and gains almost nothing.
_COMPRESSORS: dict[str, Any] = {
    # With no time in its header, the same content always gives the same file.
    **dict.fromkeys(("gz", "gzip"), lambda out: gzip.GzipFile("", "wb", _GZIP_LEVEL, out, mtime=0)),
    "bz2": functools.partial(bz2.open, mode="wb"),
    "xz": functools.partial(lzma.open, mode="wb"),
    **dict.fromkeys(("zst", "zstd"), functools.partial(zstd.open, mode="wb")),
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
BULK = 4096  # Bytes. Whoever has written this many to a pipe is not typing.
_BLOCK = 2**16


@dataclasses.dataclass(frozen=True)
class File:
    """A file on disk or at a URL, or a member of a zip archive. The path `-` is standard input."""

    path: Path
    member: str = ""
    # The first folder below the one that the user named, if any: the class of its texts.
    folder: str = ""
    url: str = ""
    # What is read in its place: some bytes, or a temporary folder that holds a copy.
    copy: bytes | tempfile.TemporaryDirectory[str] | None = None

    def __str__(self) -> str:
        name = without_secrets(self.url) or str(self.place)
        return "standard input" if name == "-" else name

    @property
    def place(self) -> Path:
        """Its path, which runs on into any archive."""
        return self.path / self.member

    @property
    def name(self) -> str:
        """The name in lower case, without any ending for compression."""
        name = self.place.name.lower()
        return name.rpartition(".")[0] if name.endswith(COMPRESSED) else name

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.copy is None and not self.url and not self.path.is_file()

    def spooled(self) -> "File":
        """An uncompressed copy on disk, which lasts as long as the result does."""
        folder = tempfile.TemporaryDirectory(prefix="jaxlm-")
        path = Path(folder.name, "copy")
        with naming_errors(path), path.open("wb") as copy:
            copy.writelines(self.chunks(_BLOCK))
        return dataclasses.replace(self, copy=folder)

    @contextlib.contextmanager
    def open(self, decompress: bool = True) -> Iterator[Any]:
        with reading(self), contextlib.ExitStack() as stack:
            stream: Any
            if isinstance(self.copy, bytes):
                stream = io.BufferedReader(io.BytesIO(self.copy))
            elif self.copy:
                stream = stack.enter_context(open(Path(self.copy.name, "copy"), "rb"))
            elif self.url:
                stream = stack.enter_context(io.BufferedReader(RemoteStream(self.url), _BLOCK))
            elif self.member:
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                stream = stack.enter_context(archive.open(self.member))
            elif str(self.path) == "-":
                stream = sys.stdin.buffer
            else:
                stream = stack.enter_context(open(self.path, "rb"))
            yield _decompressed(stream) if decompress and not stream.isatty() else stream

    def chunks(self, size: int) -> Iterator[bytes]:
        """Its bytes, at most twice `size` at a time. A chunk ends with a line, if one is near."""
        with self.open() as stream:
            if isinstance(getattr(stream, "raw", None), io.FileIO) and not stream.seekable():
                yield from _arriving(stream, 2 * size)
            else:
                yield from iter(lambda: stream.read(size) + stream.readline(size), b"")


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn a failure to read into a message."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno is not None:
            problem = f"cannot be read ({error.strerror}); check the path and its permissions"
        else:
            problem = f"is damaged or cut short ({error}); copy or compress it again"
        raise FileError(name, problem) from None


def _decompressed(stream: Any) -> Any:
    start = stream.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(stream)
    for magic, new_decompressor in _DECOMPRESSORS.items():
        if re.match(magic, start):
            return io.BufferedReader(_Concatenated(stream, new_decompressor), _BLOCK)
    return stream


class _Concatenated(io.RawIOBase):
    """Compressed streams that follow one another.

    Python's own readers, which fsspec uses, stop in silence at padding or damage between two.
    """

    def __init__(self, packed: Any, new_decompressor: Callable[[], Any]) -> None:
        self._packed = packed
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            packed = b""
            if self._decompressor.eof:
                packed = self._decompressor.unused_data.lstrip(b"\0")
                while not packed and (more := self._packed.read(_BLOCK)):
                    packed = more.lstrip(b"\0")
                if not packed:
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input:
                packed = self._packed.read(_BLOCK)
                if not packed:
                    raise EOFError("it ends in the middle of a stream")
            data = self._decompressor.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def compressed_as_named(name: str, stream: Any) -> Iterator[Any]:
    """What is written to the result goes to `stream`, compressed if the name ends so."""
    stem, _, ending = name.rpartition(".")
    with contextlib.ExitStack() as stack:
        if ending.lower() == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED))
            stream = stack.enter_context(archive.open(stem, "w", force_zip64=True))
        elif ending.lower() in _COMPRESSORS:
            stream = stack.enter_context(_COMPRESSORS[ending.lower()](stream))
        yield stream


def _arriving(pipe: Any, size: int) -> Iterator[bytes]:
    """A pipe's bytes, up to `size` at a time.

    Whole lines are given as soon as the writer pauses.
    """
    held = b""
    while more := pipe.read1(size - len(held)):
        held += more
        # The byte 10 may be only a part of a character in UTF-16, which has NUL bytes.
        whole = len(held) if b"\0" in held else held.rfind(b"\n") + 1
        if len(held) == size or (whole and not _has_more(pipe, len(held) >= BULK)):
            yield held[: whole or size]
            held = held[whole or size :]
    yield from filter(None, [held])


def _has_more(pipe: Any, patient: bool) -> bool:
    """A writer that has sent much is given a moment to go on, which keeps the batches full."""
    try:
        return bool(select.select([pipe], [], [], 0.02 * patient)[0])
    except (OSError, ValueError):  # Windows cannot ask a pipe.
        return False
