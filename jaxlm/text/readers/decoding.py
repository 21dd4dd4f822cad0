"""From bytes to text: the encoding, the line ends, and the limits.

Every reader of text goes through here.
"""

import codecs
import functools
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TypeVar

from jaxlm.errors import FileError, Place, UsageError, log
from jaxlm.text.readers.streams import File, arriving, find_files

# The other code pages are there to be ranked against Windows-1252, and are read only if named.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1250", "cp1251", "cp1254", "cp1257"]
_WHOLE_CHARACTERS = re.compile(rb"(?:(?:....)*...[\x00-\x7f])?", re.DOTALL)
MAX_TOKEN = 1_000_000  # Characters with no white space among them.
MAX_FIELD = 20_000_000  # Characters in a table's field, and in any line that must be held whole.
_CHUNK = 2**19  # Under MAX_TOKEN, so that an over-long token always reaches the end of a chunk.
_BINARY_STARTS = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15")
_CONTROLS = re.compile("[\x00-\x07\x0e-\x19]")
T = TypeVar("T")


def find_encoding(sample: bytes, may_tie: bool = False) -> str:
    """charset-normalizer ranks the readings. If it cannot settle, UTF-8 names the fault."""
    from charset_normalizer import from_bytes

    readings = list(
        from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    )
    by_name = {name: reading for reading in readings for name in reading.could_be_from_charset}
    for name in "utf_8", "utf_32", "utf_16":
        if name in by_name:
            return name.replace("_", "-")
    western = by_name.get("cp1252")
    if western is None:
        return "utf-8"
    others = [reading for reading in readings if reading is not western]
    wins = all(not other < western if may_tie else western < other for other in others)
    return "cp1252" if wins else "utf-8"


@functools.cache
def warn_once(message: str) -> None:
    """A file is read several times, and each reading would say the same."""
    log.warning(message)


def check_is_text(file: File, head: bytes, encoding: str) -> None:
    try:
        text = head[:4096].decode(encoding, "replace")
    except LookupError:
        raise UsageError(
            f"data.encoding is {encoding}, which Python does not know; try utf-8 or cp1252"
        ) from None
    has_controls = len(_CONTROLS.findall(text)) > len(text) / 50 + 2
    if has_controls or head.startswith(_BINARY_STARTS):
        raise FileError(
            file,
            "is a binary file, not text; save it as plain text, CSV, .xlsx or .parquet, "
            "or if it is UTF-16 with no byte-order mark, name that with data.encoding",
        )


def exact_chunks(file: File, encoding: str) -> Iterator[str]:
    """The text with no character changed.

    Raises UnicodeError after yielding all the text before the fault.
    """
    with file.open() as stream:
        chunks = iter(
            functools.partial(stream.readline if stream.isatty() else stream.read, _CHUNK), b""
        )
        if isinstance(stream, io.BufferedReader) and not (stream.seekable() or stream.isatty()):
            chunks = arriving(stream, _CHUNK)
        name = "utf-8" if encoding == "auto" else encoding
        is_open = encoding == "auto"
        decoders = functools.cache(lambda name: codecs.getincrementaldecoder(name)())
        for number, data in enumerate(itertools.chain(chunks, [b""])):
            if is_open and not data.isascii():
                whole = _WHOLE_CHARACTERS.match(data) if len(data) == _CHUNK else None
                is_all_but_ascii = len(data.decode("ascii", "ignore")) > 0.9999 * len(data)
                name = find_encoding(
                    whole[0] if whole else data, is_all_but_ascii or name == "cp1252"
                )
                is_open = name == "cp1252"  # The text may yet show itself to be in another.
            if number == 0:
                check_is_text(file, data, name)
            decoder = decoders(name)
            try:
                yield decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                yield error.object[: error.start].decode(name, "replace")
                raise UnicodeError(f"not valid {name.upper()}") from None


def _with_lone_cr(chunks: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Each chunk, and what a lone CR stands for: a line end only if the file has no LF where its
    first line ends.
    """
    # It keeps a CR back until it knows what follows.
    ends = io.IncrementalNewlineDecoder(None, translate=False)
    lone_cr = ""
    for text in map(ends.decode, chunks):
        lone_cr = lone_cr or (" " if "\n" in text else "\n" * ("\r" in text))
        yield text, lone_cr
    yield ends.decode("", final=True), "\n"


def _unix_lines(chunks: Iterator[str]) -> Iterator[str]:
    """CRLF and CR CR LF become LF."""
    for text, lone_cr in _with_lone_cr(chunks):
        yield (
            text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", lone_cr)
            if "\r" in text
            else text
        )


def exact_lines(file: File, encoding: str) -> Iterator[tuple[str, str]]:
    """The same lines as `lines` gives, each with its end, and with no character changed or left
    out.

    They are for writing back what `lines` has read, and has found no fault in.
    """
    begun = ""
    for text, lone_cr in _with_lone_cr(exact_chunks(file, encoding)):
        parts = re.split(r"(\r?\r?\n|\r)" if lone_cr == "\n" else r"(\r?\r?\n)", text)
        parts[0] = begun + parts[0]
        begun = parts.pop()
        yield from zip(parts[::2], parts[1::2], strict=True)
    if begun:
        yield begun, ""


def text_chunks(
    file: File, encoding: str = "auto", marks: bool = False
) -> Generator[str, None, None]:
    """The file's text in pieces of any size, with LF as the only line end, and one at the end.

    Byte-order marks and DOS's end-of-file mark are left out. A list of tokens needs its `marks`,
    and then loses only one at its very start.
    """
    line = 1
    run = 0
    last = "\n"
    try:
        for number, text in enumerate(_unix_lines(exact_chunks(file, encoding))):
            if not marks:
                text = text.replace("\ufeff", "").replace("\x1a", "")
            elif number == 0:
                text = text.removeprefix("\ufeff")
            if not text:
                continue
            nul = text.find("\0")
            if nul >= 0:
                line += text.count("\n", 0, nul)
                raise FileError(
                    Place(str(file), line),
                    "a NUL byte, so this is a binary or damaged file; give plain text",
                )
            first = 0 if text[0].isspace() else len(text.split(None, 1)[0])
            if run + first > MAX_TOKEN:
                raise token_too_long(Place(str(file), line))
            if first == len(text):
                run += first
            else:
                run = 0 if text[-1].isspace() else len(text.rsplit(None, 1)[-1])
            line = line + text.count("\n")
            last = text[-1]
            yield text
    except UnicodeError as error:
        raise FileError(
            Place(str(file), line),
            f"the text is {error}; save it as UTF-8, or name its encoding with data.encoding "
            "(on Windows, cp1252 is Western European and cp1250 Central)",
        ) from None
    if last != "\n":
        yield "\n"


def token_too_long(place: Place) -> UsageError:
    return FileError(
        place,
        f"over {MAX_TOKEN:,} characters with no white space, the limit for a token; break it up",
    )


def lines(file: File, encoding: str = "auto", marks: bool = False) -> Iterator[str]:
    """Each line, without its end. Only LF, CRLF and CR end a line."""
    for block in line_blocks(file, encoding, marks):
        yield from block


def line_blocks(file: File, encoding: str = "auto", marks: bool = False) -> Iterator[list[str]]:
    """The same, in the lists that were read together."""
    count = 0
    held = ""
    for chunk in text_chunks(file, encoding, marks):
        *whole, held = (held + chunk).split("\n")
        if len(whole[0] if whole else held) > MAX_FIELD:
            raise FileError(
                Place(str(file), count + 1),
                f"over {MAX_FIELD:,} characters, the limit for a row or field; break it up",
            )
        count += len(whole)
        yield whole


def read_lines(name: str | Path, encoding: str = "auto", marks: bool = False) -> Iterator[str]:
    """The lines of a file, glob or folder, or of standard input for `-`."""
    return (line for file in find_files(name) for line in lines(file, encoding, marks))


def take_sample(items: Iterator[T], size: Callable[[T], int]) -> list[T]:
    """Take the first items, enough to tell a layout from: 500, or fewer if they are large."""
    sample = []
    total = 0
    for item in items:
        sample.append(item)
        total += size(item)
        if len(sample) == 500 or (total > 2**20 and len(sample) >= 5):
            break
    return sample


def utf8_size(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))


def normalise(text: str) -> str:
    """Composed and decomposed accents become the same characters."""
    return unicodedata.normalize("NFC", text)


def without_case(text: str) -> str:
    """For comparing. Python would give Turkish `İ` a second dot."""
    return normalise(normalise(text).replace("İ", "i").casefold())
