"""Writing records as text, each as it was stored, with any new cells or keys at its end."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxlm.text.records.cells import cell_text, is_sequence
from jaxlm.text.records.delimited import without_spaced_end
from jaxlm.text.records.reader import Reader, Record
from jaxlm.text.records.tables import Grid, Objects

_NUMBER = re.compile(r"[-+]\d+(\.\d+)?(e[-+]?\d+)?")
_REMEMBERED_ANSWERS = 2**15  # In a table of many participants, each answer comes many times.
_FORMULA = tuple("=+-@\t\r＝＋－＠")


class Answer(NamedTuple):
    """The new columns of one record."""

    values: Sequence[Any]  # For a format that has types. None is no value.
    cells: Sequence[str]


Answered = Iterable[tuple[Record, Answer | None]]
Write = Callable[[Record, Answer | None], Any]


@contextlib.contextmanager
def text_writer(
    reader: Reader,
    put: Callable[[str], Any],
    new_names: Iterable[str],
    is_exact: bool = False,
    width: int = 0,
) -> Iterator[Write]:
    """It starts with any title and header. Unless it `is_exact`, the last line is given an end.

    A sheet or a Parquet file becomes CSV, whose new cells come after at least `width` others.
    """
    names = list(new_names)
    is_array = isinstance(reader, Objects) and reader.is_array
    separator = "["

    def write(record: Record, answer: Answer | None) -> None:
        nonlocal separator
        if reader.text is None:
            put(_csv_line(record.stored, width, new_cells(reader, record, answer, names)))
            return
        body = record.stored.rstrip("\r\n")
        end = record.stored[len(body) :] or ("" if is_exact else "\n")
        if names and isinstance(reader, Grid):
            body = _with_cells(reader, record, body, new_cells(reader, record, answer, names))
        elif names and answer and record.fields and isinstance(reader, Objects):
            body = _with_keys(record, body, names, answer.values, is_exact)
        elif answer and record.fields:
            body = "\t".join([body, *answer.cells])
        put(f"{separator}\n{body}" if is_array else body + end)
        separator = ","

    for record in reader.heading:
        write(record, None)
    yield write
    if is_array:
        put("[]\n" if separator == "[" else "\n]\n")


def new_cells(
    reader: Reader, record: Record, answer: Answer | None, names: Sequence[str]
) -> Sequence[str]:
    """A header gets the names. A title and an empty line get nothing."""
    if not record.fields:
        return free_names(record.row, names) if record.row == reader.header else ()
    if answer and any(answer.cells):
        return answer.cells
    return [""] * len(names) if len(record.row or ()) > 1 else ()


def _with_cells(table: Grid, record: Record, body: str, cells: Sequence[str]) -> str:
    """They go to the right of the widest of the first rows. Any cells past that are blank."""
    if not cells:
        return body
    delimiter = table.delimiter
    missing = table.widest - len(record.row)
    body = body if delimiter == "\t" else without_spaced_end(body)
    body = body + delimiter * missing if missing >= 0 else body.rsplit(delimiter, -missing)[0]
    return body + delimiter + _joined_answer(tuple(cells), delimiter)


def _with_keys(
    record: Record, body: str, names: Sequence[str], values: Sequence[Any], in_ascii: bool
) -> str:
    """The keys go in as text, so that the object's own numbers keep their spelling."""
    is_object = isinstance(record.row, Mapping)
    taken = list(record.row) if is_object else []
    added = dict(zip(free_names(taken, names), values, strict=True))
    start = body.rstrip(" \t\x1a")[:-1].rstrip() if is_object else f'{{"text": {body}'
    comma = "" if start.endswith("{") else ", "
    return start + comma + json.dumps(added, ensure_ascii=in_ascii)[1:]


def _csv_line(stored: Any, width: int, added: Sequence[str]) -> str:
    def as_text(value: Any) -> str:
        is_nested = is_sequence(value) or isinstance(value, dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_nested else cell_text(value)

    cells = list(map(as_text, stored.values() if isinstance(stored, Mapping) else stored))
    return _joined([*cells, *[""] * (width - len(cells)), *added], ",") + "\n"


@functools.cache
def _needing_quotes(delimiter: str) -> re.Pattern[str]:
    quote = '^"' if delimiter == "\t" else '"'  # Inside a TSV's cell, a quote is just a character.
    return re.compile(f"{quote}|^ |[\r\n{re.escape(delimiter)}]")


def _joined(cells: Iterable[str], delimiter: str) -> str:
    needs_quotes = _needing_quotes(delimiter).search
    quoted = (
        '"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell
        for cell in map(inert, cells)
    )
    return delimiter.join(quoted)


_joined_answer = functools.lru_cache(_REMEMBERED_ANSWERS)(_joined)


def inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts so, unless it is just a number."""
    return f"'{cell}" if cell.startswith(_FORMULA) and not _NUMBER.fullmatch(cell) else cell


def free_names(taken: Sequence[Any], wanted: Iterable[str]) -> list[str]:
    """A name that is taken gets the least number that frees it."""

    def free(name: str) -> str:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        return next(one for one in itertools.chain([name], numbered) if one not in taken)

    return list(map(free, wanted))
