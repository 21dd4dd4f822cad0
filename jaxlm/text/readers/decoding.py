"""From bytes to text: the encoding, the line ends, and the limits. Every reader of text goes through here."""

import codecs
import functools
import re
import unicodedata
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TypeVar

from jaxlm.errors import FileError, Place, UsageError, log
from jaxlm.text.readers.streams import File, find_files

MAX_TOKEN = 1_000_000  # Characters with no white space among them.
MAX_FIELD = 20_000_000  # Characters in a table's field, and in any line that must be held whole.
_CHUNK = 2**19  # Under MAX_TOKEN, so that an over-long token always reaches the end of a chunk.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SURELY_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|[\xe2-\xf0][\x80-\xbf]{2}")
_CONTROLS = re.compile("[\x00-\x07\x0e-\x19]")
T = TypeVar("T")


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _first_encoding(head: bytes) -> str:
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    even, odd = head[0:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > len(head[:4096]) / 20 and min(even, odd) <= max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _looks_binary(head: bytes, encoding: str) -> bool:
    text = head[:4096].decode(encoding, "replace")
    unmarked = encoding.startswith("utf-16-") and not any(map(str.isspace, text)) and len(text) > 1000
    controls = len(_CONTROLS.findall(text)) > len(text) / 50 + 2
    return unmarked or controls or head.startswith((b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def _looks_western(data: bytes) -> bool:
    """Windows-1252 text has its accents one at a time. Cyrillic, Greek and Asian encodings come in runs."""
    runs = [len(run) for run in re.findall(rb"[\x80-\x9f\xa1-\xff]+", data)]
    return not _SURELY_UTF8.search(data) and sum(run for run in runs if run > 3) <= sum(runs) / 4


def _decoded(file: File, encoding: str) -> Iterator[str]:
    """Raises UnicodeError after yielding all the text before the fault."""
    with file.open() as stream:
        read = stream.readline if stream.isatty() else stream.read
        data = read(_CHUNK)
        name = _first_encoding(data) if encoding == "auto" else encoding
        try:
            decoder = codecs.getincrementaldecoder(name)()
        except LookupError:
            raise UsageError(f"data.encoding is {name}, which Python does not know; try utf-8 or cp1252") from None
        if _looks_binary(data, name):
            raise FileError(file, "is a binary file, not text; save it as plain text, CSV or .xlsx")
        undecided = encoding == "auto" and name == "utf-8"
        while True:
            if encoding == "auto" and name == "cp1252" and (mixed := _SURELY_UTF8.search(data)):
                yield data[: mixed.start()].decode(name, "replace")
                raise UnicodeError("a mixture of Windows-1252 and UTF-8")
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                if not (undecided and _looks_western(error.object)):
                    yield error.object[: error.start].decode(name, "replace")
                    raise UnicodeError(f"not valid {name.upper()}") from None
                _warn_once(f"Warning: {file} is not UTF-8, so it is read as Windows-1252; data.encoding names another.")
                name, undecided, data = "cp1252", False, error.object
                decoder = codecs.getincrementaldecoder(name)()
                continue
            undecided = undecided and text.isascii()
            yield text
            if not data:
                return
            data = read(_CHUNK)


def _unix_lines(chunks: Iterator[str]) -> Iterator[str]:
    """CRLF becomes LF. A lone CR ends a line only if the file has no LF where its first line ends."""
    held, old_mac = "", None
    for chunk in chunks:
        text, held = held + chunk, ""
        if old_mac is None and ("\n" in text or "\r" in text[:-1]):
            old_mac = "\n" not in text
        if "\r" in text:
            if text.endswith("\r"):
                text, held = text[:-1], "\r"
            text = text.replace("\r\n", "\n").replace("\r", "\n" if old_mac else " ")
        yield text
    yield "\n" * len(held)


def text_chunks(file: File, encoding: str = "auto") -> Generator[str, None, None]:
    """The file's text in pieces of any size, with LF as the only line end, and one at the very end."""
    line, run, last = 1, 0, "\n"
    try:
        for text in _unix_lines(_decoded(file, encoding)):
            text = text.replace("\ufeff", "").replace("\x1a", "")  # Byte-order marks, and DOS's end-of-file mark.
            if not text:
                continue
            if (nul := text.find("\0")) >= 0:
                line += text.count("\n", 0, nul)
                raise FileError(
                    Place(str(file), line), "a NUL byte, so this is a binary or damaged file; give plain text"
                )
            first = 0 if text[0].isspace() else len(text.split(None, 1)[0])
            if run + first > MAX_TOKEN:
                raise token_too_long(Place(str(file), line))
            run = run + first if first == len(text) else 0 if text[-1].isspace() else len(text.rsplit(None, 1)[-1])
            line, last = line + text.count("\n"), text[-1]
            yield text
    except UnicodeError as error:
        raise FileError(
            Place(str(file), line), f"the text is {error}; save it as UTF-8, or name its encoding with data.encoding"
        ) from None
    if last != "\n":
        yield "\n"


def token_too_long(place: Place) -> UsageError:
    return FileError(place, f"over {MAX_TOKEN:,} characters with no white space, the limit for a token; break it up")


def lines(file: File, encoding: str = "auto") -> Iterator[str]:
    """Each line, without its end. Only LF, CRLF and CR end a line."""
    count, held = 0, ""
    for chunk in text_chunks(file, encoding):
        *whole, held = (held + chunk).split("\n")
        if len(whole[0] if whole else held) > MAX_FIELD:
            raise FileError(
                Place(str(file), count + 1), f"over {MAX_FIELD:,} characters, the limit for a row or field; break it up"
            )
        count += len(whole)
        yield from whole


def read_lines(name: str | Path, encoding: str = "auto") -> Iterator[str]:
    """The lines of a file, glob or folder, or of standard input for `-`."""
    return (line for file in find_files(name) for line in lines(file, encoding))


def take_sample(items: Iterator[T], size: Callable[[T], int]) -> list[T]:
    """Take the first items, enough to tell a layout from: 500, or fewer if they are large."""
    sample, total = [], 0
    for item in items:
        sample.append(item)
        total += size(item)
        if len(sample) == 500 or (total > 2**20 and len(sample) >= 5):
            break
    return sample


def normalise(text: str) -> str:
    """Composed and decomposed accents become the same characters."""
    return unicodedata.normalize("NFC", text)
