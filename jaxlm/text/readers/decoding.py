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

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]
# A sample may end inside a pair.
_NO_SURROGATES = bytes.maketrans(b"\xd8\xd9\xda\xdb\xdc\xdd\xde\xdf", b"N" * 8)
# In Windows-1252, what may follow an accent, as in « café ».
_PUNCTUATION = rb"\x85\x91-\x94\x96\x97\xa0\xab\xbb"
_UTF8 = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|[\xe2-\xf0](?![%b]{2})[\x80-\xbf]{2}" % _PUNCTUATION
)
_RUN = re.compile(rb"[^\x00-\x7f%b]{4,}" % _PUNCTUATION)
MAX_TOKEN = 1_000_000  # Characters with no white space among them.
MAX_FIELD = 20_000_000  # Characters in a table's field, and in any line that must be held whole.
_CHUNK = 2**19  # Under MAX_TOKEN, so that an over-long token always reaches the end of a chunk.
_NOT_ASCII = bytes(range(128, 256))
_BINARY_STARTS = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15")
_CONTROLS = re.compile("[\x00-\x07\x0e-\x19]")
T = TypeVar("T")


def find_encoding(sample: bytes) -> str:
    """charset-normalizer says which encodings fit.

    If none does, UTF-8 is the one to report the fault in.
    """
    from charset_normalizer import from_bytes

    # Left to its own ranking, the library takes short texts, valid UTF-8 among them, for Chinese in
    # UTF-16.
    has_wide_mark = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    wide = has_wide_mark or sample[:4096].count(0) > len(sample[:4096]) / 20
    if wide:
        sample = sample[: min(4096, len(sample) // 2 * 2)].translate(_NO_SURROGATES)
    fitting = from_bytes(
        sample,
        cp_isolation=_WIDE if wide else _NARROW,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    best = max(
        fitting,
        key=lambda fit: (fit.encoding == "utf_8", sum(map(str(fit).count, " \t\r\n"))),
        default=None,
    )
    if best is None or (best.encoding == "cp1252" and _is_foreign(sample)):
        return "utf-8"
    return best.encoding.replace("_", "-")


def utf8_start(data: bytes) -> int | None:
    """Where UTF-8 begins in text that is being read as Windows-1252, which would accept it as other
    letters.
    """
    found = _UTF8.search(data)
    return found.start() if found else None


def _is_foreign(sample: bytes) -> bool:
    """Western text has its accents one at a time.

    Cyrillic, Greek and Asian encodings come in runs.
    """
    in_runs = sum(map(len, _RUN.findall(sample)))
    not_ascii = len(sample) - len(sample.decode("ascii", "ignore"))
    return utf8_start(sample) is not None or 4 * in_runs > not_ascii


@functools.cache
def warn_once(message: str) -> None:
    """A file is read several times, and each reading would say the same."""
    log.warning(message)


def _check_is_text(file: File, head: bytes, encoding: str) -> None:
    try:
        text = head[:4096].decode(encoding, "replace")
    except LookupError:
        raise UsageError(
            f"data.encoding is {encoding}, which Python does not know; try utf-8 or cp1252"
        ) from None
    unmarked = (
        encoding.startswith("utf-16-") and not any(map(str.isspace, text)) and len(text) > 1000
    )
    has_controls = len(_CONTROLS.findall(text)) > len(text) / 50 + 2
    if unmarked or has_controls or head.startswith(_BINARY_STARTS):
        raise FileError(
            file, "is a binary file, not text; save it as plain text, CSV, .xlsx or .parquet"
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
        name = encoding
        decoder = None
        for number, data in enumerate(itertools.chain(chunks, [b""])):
            # ASCII decides nothing.
            if name == "auto" and (not data.isascii() or (number == 0 and b"\0" in data)):
                if len(data) == _CHUNK:
                    name = find_encoding((data + stream.peek(4)[:4]).rstrip(_NOT_ASCII))
                else:
                    name = find_encoding(data)
                if name == "cp1252":
                    warn_once(
                        f"Warning: {file} is not UTF-8, so it is read as Windows-1252; "
                        "data.encoding names another."
                    )
            if number == 0:
                _check_is_text(file, data, "ascii" if name == "auto" else name)
            if name == "auto":
                yield data.decode()
                continue
            if encoding == "auto" and name == "cp1252" and (mixed := utf8_start(data)) is not None:
                yield data[:mixed].decode(name, "replace")
                raise UnicodeError("a mixture of Windows-1252 and UTF-8")
            decoder = decoder or codecs.getincrementaldecoder(name)()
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


def text_chunks(file: File, encoding: str = "auto") -> Generator[str, None, None]:
    """The file's text in pieces of any size, with LF as the only line end, and one at the end."""
    line = 1
    run = 0
    last = "\n"
    try:
        for text in _unix_lines(exact_chunks(file, encoding)):
            # Byte-order marks, and DOS's end-of-file mark.
            text = text.replace("\ufeff", "").replace("\x1a", "")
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
            f"the text is {error}; save it as UTF-8, or name its encoding with data.encoding",
        ) from None
    if last != "\n":
        yield "\n"


def token_too_long(place: Place) -> UsageError:
    return FileError(
        place,
        f"over {MAX_TOKEN:,} characters with no white space, the limit for a token; break it up",
    )


def lines(file: File, encoding: str = "auto") -> Iterator[str]:
    """Each line, without its end. Only LF, CRLF and CR end a line."""
    for block in line_blocks(file, encoding):
        yield from block


def line_blocks(file: File, encoding: str = "auto") -> Iterator[list[str]]:
    """The same, in the lists that were read together."""
    count = 0
    held = ""
    for chunk in text_chunks(file, encoding):
        *whole, held = (held + chunk).split("\n")
        if len(whole[0] if whole else held) > MAX_FIELD:
            raise FileError(
                Place(str(file), count + 1),
                f"over {MAX_FIELD:,} characters, the limit for a row or field; break it up",
            )
        count += len(whole)
        yield whole


def read_lines(name: str | Path, encoding: str = "auto") -> Iterator[str]:
    """The lines of a file, glob or folder, or of standard input for `-`."""
    return (line for file in find_files(name) for line in lines(file, encoding))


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
