"""A file's records as they are stored, a chunk at a time, and writing some of them back."""

import codecs
import contextlib
import io
import itertools
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.readers.columns import choose_columns
from jaxlm.text.readers.decoding import MAX_FIELD, check_is_text, find_encoding, take_sample
from jaxlm.text.readers.delimited import delimited_rows, split_rows
from jaxlm.text.readers.line_formats import without_labels
from jaxlm.text.readers.records import field_text, field_too_long, make_field
from jaxlm.text.readers.streams import File
from jaxlm.text.readers.tables import find_header
from jaxlm.text.writers.tables import free_names, inert, joined_cells

CHUNK_CHARACTERS = 2**19
_RECORD_CHARACTERS = 16  # A record takes as much memory as this many more.
_HEAD_BYTES = 2**19
_MARK = "\ufeff"
_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}

Values = Mapping[str, Any]  # What is added to a record.


class Stored(NamedTuple):
    """One record."""

    content: Any  # As the file has it.
    size: int  # In bytes, without compression.
    text: str = ""  # With its line breaks.
    fault: str = ""  # Why it cannot be read, with its place.
    place: Place | None = None


Write = Callable[[Sequence[Stored], Sequence[Values] | None], None]


def in_chunks(records: Iterable[Stored]) -> Iterator[list[Stored]]:
    """They depend on the file alone, and so the scores do not depend on who works on them."""
    chunk = []
    size = 0
    for record in records:
        chunk.append(record)
        size += max(len(record.text), record.size // 16) + _RECORD_CHARACTERS
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            size = 0
    yield chunk


def text_of(cells: Iterable[Any], place: Place) -> str:
    """What `make_field` allows, with the line breaks kept."""
    fields = [(cell, make_field(cell, place)) for cell in cells]
    return "\n".join(cell if isinstance(cell, str) else field_text(field) for cell, field in fields)


class Lines:
    """A record on each line. Bytes that are not text survive, as escapes, to be written back."""

    def __init__(self, file: File, kind: str, data: DataSettings) -> None:
        self.file = file
        self.kind = kind
        self.data = data
        with file.open() as stream:
            head = stream.read(_HEAD_BYTES)
        mark = next(filter(head.startswith, _BY_MARK), None)
        self.mark = _MARK if mark else ""
        self.encoding = _BY_MARK[mark] if mark else self._unmarked_encoding(head)
        check_is_text(file, head, self.encoding)
        self._newline = "\r" if b"\r" in head and b"\n" not in head else "\n"
        self._errors = (
            "surrogatepass" if self.encoding[:5] in ("utf-1", "utf-3") else "surrogateescape"
        )

    def _unmarked_encoding(self, head: bytes) -> str:
        if self.kind == "jsonl" or self.data.encoding.replace("_", "-").lower() == "utf-8-sig":
            return "utf-8"
        whole_lines = head.rpartition(b"\n")[0] if len(head) == _HEAD_BYTES else head
        return find_encoding(whole_lines) if self.data.encoding == "auto" else self.data.encoding

    def encoded(self, text: str) -> bytes:
        return text.encode(self.encoding, self._errors)

    def _lines(self) -> Iterator[str]:
        """One that is over the limit comes in parts."""
        with self.file.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, self._errors, self._newline)
            try:
                text.read(len(self.mark))
                yield from iter(lambda: text.readline(MAX_FIELD), "")
            except UnicodeError:
                raise FileError(
                    self.file, f"is not valid {self.encoding}; save it as UTF-8"
                ) from None

    def records(self) -> Iterator[Stored]:
        number = 1
        is_cut = False
        for line in self._lines():
            place = Place(str(self.file), number)
            was_cut = is_cut
            is_cut = len(line) == MAX_FIELD and not line.endswith(self._newline)
            number += not is_cut
            yield self._stored(line, place, line.strip("\r\n"), is_cut or was_cut)

    def _stored(self, content: str, place: Place, value: Any, is_cut: bool = False) -> Stored:
        size = len(self.encoded(content))
        try:
            if is_cut:
                raise field_too_long(place)
            return Stored(content, size, text_of(self._cells(value, place), place), place=place)
        except FileError as error:
            return Stored(content, size, fault=str(error), place=place)

    def _cells(self, line: Any, place: Place) -> list[Any]:
        if self.kind == "text":
            return [line]
        return [without_labels(line)]

    def _heading(self, names: Sequence[str]) -> str:
        """What every output starts with."""
        return self.mark

    def _annotated(self, content: str, values: Values) -> str:
        return content + "".join(f"\t{'' if x is None else x}" for x in values.values())

    @contextlib.contextmanager
    def writing(self, stream: Any, names: Sequence[str] = ()) -> Iterator[Write]:
        """`names` are those of any values to be added."""

        def write(records: Sequence[Stored], added: Sequence[Values] | None) -> None:
            contents = [record.content for record in records]
            for index, values in enumerate(added or ()):
                body = contents[index].rstrip("\r\n")
                contents[index] = self._annotated(body, values) + contents[index][len(body) :]
            stream.write(self.encoded("".join(contents)))

        stream.write(self.encoded(self._heading(names)))
        yield write


class JsonLines(Lines):
    def __init__(self, file: File, kind: str, data: DataSettings) -> None:
        super().__init__(file, kind, data)
        with contextlib.closing(self._lines()) as lines:  # type: ignore[type-var]
            values = list(map(_parsed, take_sample(lines, len)))
        objects = [value for value in values if isinstance(value, dict)]
        names = list({key: None for value in objects for key in value})
        rows = [list(map(value.get, names)) for value in objects]
        place = Place(str(file), 1)
        columns = choose_columns(place, names, rows, data.text_column, None)[0] if names else []
        self._keys = [names[column] for column in columns]

    def _cells(self, line: Any, place: Place) -> list[Any]:
        value = _parsed(line) if line.strip() else ""
        if (not self._keys and isinstance(value, list)) or isinstance(value, str):
            return [value]
        if not isinstance(value, dict):
            raise FileError(place, "not a JSON object")
        missing = [key for key in self._keys or ["text"] if key not in value]
        if missing:
            raise FileError(place, f"the record has no {missing[0]!r}")
        return [value[key] for key in self._keys or ["text"]]

    def _annotated(self, content: str, values: Values) -> str:
        """The keys go in as text, so that the record's own keep their spelling."""
        if not content.strip():
            return content
        body = content.rstrip() if content.rstrip().endswith("}") else f'{{"text": {content}}}'
        named = zip(free_names(list(_parsed(body)), list(values)), values.values(), strict=True)
        return f"{body[:-1]}, {json.dumps(dict(named))[1:]}"


def _parsed(line: str) -> Any:
    try:
        return json.loads(line, strict=False, parse_int=str)
    except (ValueError, RecursionError):
        return None


class Delimited(Lines):
    """CSV and TSV. Every output has the header, and any title above it."""

    def __init__(self, file: File, kind: str, data: DataSettings) -> None:
        super().__init__(file, kind, data)
        with contextlib.closing(self._lines()) as lines:  # type: ignore[type-var]
            sample = [line.rstrip("\r\n") for line in take_sample(lines, len)]
        self._delimiter = delimited_rows("", sample, iter(()), "," if kind == "csv" else "\t")[0]
        with contextlib.closing(self._rows()) as rows:  # type: ignore[type-var]
            first_rows = take_sample(rows, lambda row: len(row[1]))
        filled = [
            (number, cells) for number, _, cells in first_rows if "".join(cells or ()).strip()
        ]
        self._top: list[str] = []
        self._header: list[str] | None = None
        self._columns = [0]
        self._width = 1
        if filled:
            first, has_header = find_header(filled, data)
            line, cells = filled[first]
            self._header = cells if has_header else None
            self._width = len(cells)
            self._top = [content for number, content, _ in first_rows if number < line + has_header]
            body = [cells for _, cells in filled[first + has_header :]]
            place = Place(str(file), line)
            self._columns = choose_columns(place, self._header, body, data.text_column, None)[0]

    def _rows(self) -> Iterator[tuple[int, str, Any]]:
        """Each one's line, content and cells.

        A line that opens a quote and never closes it has None, and reading goes on after it.
        """
        lines = self._lines()
        held: deque[str] = deque()
        number = 1

        def bare_lines() -> Iterator[str]:
            yield from [line.rstrip("\r\n") for line in held]
            for line in lines:
                held.append(line)
                yield line.rstrip("\r\n")

        while True:
            try:
                for _, cells in self._split(bare_lines()):
                    count = 1 + sum(cell.count("\n") for cell in cells)
                    yield number, "".join(held.popleft() for _ in range(count)), cells
                    number += count
                return
            except FileError as error:
                if error.file:  # The file's own fault, and not a row's.
                    raise
                yield number, held.popleft(), None
                number += 1

    def _split(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        if self._delimiter == "\t":
            return delimited_rows("", take_sample(lines, len), lines, "\t")[1]
        return split_rows(lines, self._delimiter, strict=True)

    def records(self) -> Iterator[Stored]:
        for number, content, cells in itertools.islice(self._rows(), len(self._top), None):
            yield self._stored(content, Place(str(self.file), number), cells)

    def _cells(self, line: Any, place: Place) -> list[Any]:
        if line is None:
            raise FileError(place, "a quoted field is not closed")
        if line == self._header or not "".join(line).strip():
            return []
        if len(line) <= max(self._columns) or "".join(line[self._width :]).strip():
            raise FileError(place, f"{len(line)} cells where the table has {self._width}")
        return [line[column] for column in self._columns]

    def _heading(self, names: Sequence[str]) -> str:
        top = "".join(self._top)
        if not names or self._header is None:
            return self.mark + top
        body = top.rstrip("\r\n")
        added = joined_cells(["", *free_names(self._header, names)], self._delimiter)
        return self.mark + body + added + top[len(body) :]

    def _annotated(self, content: str, values: Values) -> str:
        if not content.strip():
            return content
        cells = next(self._split(iter(content.replace("\r\n", "\n").split("\n"))))[1]
        added = ["" if value is None else inert(str(value)) for value in values.values()]
        filler = [""] * (1 + max(self._width - len(cells), 0))
        return content.rstrip(" " * content.rstrip().endswith('"')) + joined_cells(
            [*filler, *added], self._delimiter
        )
