"""From bytes to lines of text: the encoding, the line ends, and the limits."""

import codecs
import io
import itertools
import operator
import unicodedata
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxlm.errors import FileError, Place, UsageError, warn_once
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.streams import File

MAX_TOKEN = 1_000_000  # Characters with no white space among them.
MAX_FIELD = 20_000_000  # Characters in a record.
_LONGEST_HELD = 5 * MAX_FIELD  # A line over the limit is read to its end, unless it passes this.
CHUNK_BYTES = 2**18  # So small that an over-long token always reaches the end of a chunk.
_MARK = "\ufeff"  # The byte-order mark.
_SAVE_AGAIN = "save it as UTF-8 (in training, data.encoding can name another encoding)"

# The line that it starts on; what was read there, or else a FileError; and its text as stored.
Row = tuple[int, Any, Any]


class Text:
    """One reading of a file's characters.

    A byte that is not text becomes an escape, so that `encoded` gives every byte back. `checked`
    refuses the rows that have one.
    """

    def __init__(self, file: File, encoding: str = "auto") -> None:
        """`encoding` is a name, `auto`, or `auto,NAME` for UTF-8 or else that."""
        self.file = file
        self.mark = ""  # Any byte-order mark that it began with.
        self.encoding = "utf-8"
        self.lines_read = 0
        self._setting = encoding
        self._errors = "surrogateescape"
        self._newline = ""  # CR, in a file that has no LF where its first line ends.
        self.may_have_faults = False
        self._unread = self._exact_chunks()
        self._first = [next(self._unread)]
        if not file.is_pipe and len(self._first[0]) < CHUNK_BYTES // 4:
            self._first += itertools.islice(self._unread, 1)
        self.head = self.cleaned("".join(self._first))  # Enough to tell the file's format from.

    def chunks(self) -> Iterator[str]:
        """The text after any byte-order mark, with no character changed."""
        return itertools.chain(self._first, self._unread)

    def close(self) -> None:
        self._unread.close()

    def _exact_chunks(self) -> Generator[str, None, None]:
        held = ""  # A CR waits until it is known what follows it.
        for number, text in enumerate(filter(None, self._decoded())):
            if number == 0 and text.startswith(_MARK):
                self.mark = _MARK
                text = text[1:]
            text = held + text
            whole = text.rstrip("\r")
            held = text[len(whole) :]
            self._newline = self._newline or ("\n" if "\n" in whole else "\r" * ("\r" in whole))
            self.may_have_faults |= "\0" in whole
            yield whole
        self._newline = self._newline or "\r"
        yield held

    def _decoded(self) -> Iterator[str]:
        """ASCII fits every usual encoding, so the first chunk with anything else decides."""
        decoder = None
        try:
            for data in self.file.chunks(CHUNK_BYTES):
                if decoder is None and data.isascii() and b"\0" not in data and self._is_guessed:
                    yield data.decode("ascii")
                    continue
                if decoder is None:
                    self._choose_encoding(data)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                elif self._is_guessed and "utf" not in self.encoding and _is_mostly_utf8(data):
                    raise FileError(self.file, f"is only partly in UTF-8; {_SAVE_AGAIN}")
                yield self._decode(decoder, data)
            yield self._decode(decoder, b"") if decoder else ""
        except UnicodeError:
            raise FileError(self.file, f"is not valid {self.encoding}; {_SAVE_AGAIN}") from None

    def _decode(self, decoder: codecs.IncrementalDecoder, data: bytes) -> str:
        try:
            return decoder.decode(data, final=not data)
        except UnicodeError:
            self.may_have_faults = True
            decoder.errors = self._errors
            return decoder.decode(data, final=not data)

    @property
    def _is_guessed(self) -> bool:
        return self._setting.startswith("auto")

    def _choose_encoding(self, data: bytes) -> None:
        name = self._setting.removeprefix("auto,")
        if self._is_guessed and _is_mostly_utf8(data):
            name = "utf-8"
        elif name == "auto":
            name = _detected(self.file, data)
        try:
            self.encoding = codecs.lookup(name).name.removesuffix("-sig")
        except LookupError:
            raise UsageError(
                f"data.encoding is {name}, which Python does not know; try utf-8 or cp1252"
            ) from None
        if self.encoding in ("utf-16", "utf-32"):
            self.encoding += "-be" if data.lstrip(b"\0").startswith(codecs.BOM_UTF16_BE) else "-le"
        if self.encoding.startswith(("utf-16", "utf-32")):
            self._errors = "surrogatepass"

    def encoded(self, text: str) -> bytes:
        return text.encode(self.encoding, self._errors)

    def cleaned(self, text: str, marks: bool = False) -> str:
        """With LF as the only line end.

        Byte-order marks and DOS's end-of-file mark are left out, unless the `marks` are wanted, as
        they are in a list of tokens.
        """
        if "\r" in text and self._newline == "\r":
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        elif "\r" in text:
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", " ")
        return text if marks else text.replace(_MARK, "").replace("\x1a", "")

    def _whole_lines(self) -> Iterator[str]:
        held: list[str] = []
        for chunk in self.chunks():
            end = max(chunk.rfind("\n"), chunk.rfind(self._newline or "\n")) + 1
            if end:
                yield "".join([*held, chunk[:end]])
                held = []
            held.append(chunk[end:])
            if sum(map(len, held)) > _LONGEST_HELD:
                raise field_too_long(Place(str(self.file), self.lines_read + 1))
        last = "".join(held)
        if last.strip(f"{_MARK}\x1a"):
            yield last

    def blocks(self, marks: bool = False) -> Iterator[Iterator[Row]]:
        """The lines, in the groups that were read together."""
        for text in self._whole_lines():
            self.may_have_faults |= len(text) > MAX_TOKEN
            cleaned = self.cleaned(text, marks)
            lines = cleaned.removesuffix("\n").split("\n")
            if cleaned is text and text.endswith("\n"):
                stored: Iterable[str] = map(operator.add, lines, itertools.repeat("\n"))
            else:
                stored = io.StringIO(text, newline="" if self._newline == "\r" else "\n")
            numbers = itertools.count(self.lines_read + 1)
            self.lines_read += len(lines)
            yield zip(numbers, lines, stored, strict=False)

    def lines(self, marks: bool = False) -> Iterator[Row]:
        return itertools.chain.from_iterable(self.blocks(marks))

    def checked_lines(self, marks: bool = False) -> Iterator[Row]:
        """As `checked` gives them. Sound blocks are passed on with no work for each line."""
        blocks = (self.checked(one) if self.may_have_faults else one for one in self.blocks(marks))
        return itertools.chain.from_iterable(blocks)

    def checked(self, rows: Iterable[Row], unit: str = "line") -> Iterator[Row]:
        """A row that is not text, or is over a limit, has its fault as its value."""
        for row in rows:
            if self.may_have_faults:
                number, _, stored = row
                try:
                    check_text(stored, Place(str(self.file), number, unit), self.encoding)
                except FileError as fault:
                    row = number, fault, stored
            yield row


def _is_mostly_utf8(data: bytes) -> bool:
    """A few stray bytes are damage, and do not make it a file in another encoding."""
    valid = data.decode("utf-8", "ignore")
    beyond_ascii = len(valid) - len(valid.encode("ascii", "ignore"))
    stray = len(data) - len(valid.encode())
    return beyond_ascii >= max(stray, 1)


def _detected(file: File, data: bytes) -> str:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    name = chardet.detect(data, encoding_era=era, max_bytes=len(data))["encoding"]
    if name is None:
        raise FileError(
            file, "is a binary file, not text; save it as plain text, CSV, .xlsx or .parquet"
        )
    if name.lower().startswith(("utf", "ascii")):
        return name.replace("ascii", "utf-8")
    where = f"a file in {file.path.parent}" if file.folder else file
    warn_once(f"Warning: {where} is read as {name}; if that is wrong, {_SAVE_AGAIN}.")
    return name


def check_text(text: str, place: Place, encoding: str = "utf-8") -> None:
    """Refuse what is over a limit, and what no text has."""
    if len(text) > MAX_FIELD:
        raise field_too_long(place)
    if len(text) > MAX_TOKEN and max(map(len, text.split()), default=0) > MAX_TOKEN:
        raise _token_too_long(place)
    if "\0" in text:
        raise FileError(place, "a NUL byte, so this is binary or damaged; give plain text")
    if text.isascii():
        return
    try:
        text.encode()
    except UnicodeEncodeError:  # It has an escape, or half of a pair of surrogates.
        raise FileError(place, f"the text is not valid {encoding.upper()}; {_SAVE_AGAIN}") from None


def field_too_long(place: Place) -> FileError:
    return FileError(
        place,
        f"over {MAX_FIELD:,} characters, the limit for a record; break it up, or close its quote",
    )


def _token_too_long(place: Place) -> FileError:
    return FileError(
        place,
        f"over {MAX_TOKEN:,} characters with no white space, the limit for a token; break it up",
    )


def text_chunks(file: File, encoding: str = "auto") -> Iterator[str]:
    """The cleaned text in pieces, for lines of any length. It ends with a line's end."""
    source = Text(file, encoding)
    line = 1
    open_token = ""
    last = "\n"
    for text in filter(None, map(source.cleaned, source.chunks())):
        if source.may_have_faults:
            for number, one in enumerate(text.split("\n"), line):
                check_text(one, Place(str(file), number), source.encoding)
        first_token = "" if text[0].isspace() else text.split(None, 1)[0]
        open_token += first_token
        if len(open_token) > MAX_TOKEN:
            raise _token_too_long(Place(str(file), line))
        last = text[-1]
        if first_token != text:
            open_token = "" if last.isspace() else text.rsplit(None, 1)[-1]
        line += text.count("\n")
        yield text
    if last != "\n":
        yield "\n"


def lines(file: File, encoding: str = "auto", marks: bool = False) -> Iterator[str]:
    """Each line, without its end, of a file that holds no records: a token list, say."""
    text = Text(file, encoding)
    for _, line, _ in text.checked_lines(marks):
        if isinstance(line, FileError):
            raise line
        yield line


def read_lines(name: str | Path, encoding: str = "auto", marks: bool = False) -> Iterator[str]:
    """The lines of a file, glob or folder, or of standard input for `-`."""
    return (line for file in find_files(name) for line in lines(file, encoding, marks))


def utf8_size(text: str) -> int:
    return len(text.encode(errors="surrogatepass"))


def normalise(text: str) -> str:
    """Composed and decomposed accents become the same characters."""
    return unicodedata.normalize("NFC", text)


def without_case(text: str) -> str:
    """For comparing. Python would give Turkish `İ` a second dot."""
    return normalise(normalise(text).replace("İ", "i").casefold())
