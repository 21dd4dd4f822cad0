"""Writing a table back with its predictions: every row and column as it was, and two columns more."""

import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jaxlm.errors import FileError, UsageError
from jaxlm.files import output_path, write_atomically
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.records import ReadingNotes, Record
from jaxlm.text.readers.sources import TABLES, Source
from jaxlm.text.readers.tables import table_records

COLUMNS = ("predicted_label", "probability")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")
_Predict = Callable[[Iterator[Record]], Iterator[Any]]
T = TypeVar("T")


def label_table(source: Source, out: str | Path | None, predict: _Predict) -> None:
    """A workbook stays one if `out` is one too, and otherwise becomes CSV."""
    file, *others = source.files
    kind, path = source.format_of(file), None if out is None else output_path(out)
    if others or kind not in (*TABLES, "jsonl"):
        raise FileError(source.name, "is not one table; give a CSV, TSV, .xlsx or JSON Lines file, or set --format")
    if path is not None and path.suffix.lower() == ".xlsx":
        if kind != "xlsx":
            raise UsageError(f"only a workbook can be written as one; end {out} in .{kind}")
        write_atomically(path, _workbook(source, predict))
        return
    text = _json_lines(source, predict) if kind == "jsonl" else _delimited(source, kind, predict)
    if path is None:
        sys.stdout.writelines(text)
    else:
        write_atomically(path, (line.encode() for line in text))


def inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts so, unless it is just a number."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r＝＋－＠")) and not _NUMBER.fullmatch(cell) else cell


def _free_names(taken: Sequence[Any]) -> list[str]:
    endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    return next(names for end in endings if not set(names := [name + end for name in COLUMNS]) & set(taken))


def _matched(
    rows: Iterator[tuple[int, T]], records: Iterator[Record], predict: _Predict
) -> Iterator[tuple[int, T, Any]]:
    """Each row with its prediction, or None if it was skipped."""
    records, again = itertools.tee(records)
    predictions = zip((record.place.row for record in again), predict(records), strict=True)
    waiting, found = next(predictions, (None, None))
    for number, row in rows:
        yield number, row, found if number == waiting else None
        if number == waiting:
            waiting, found = next(predictions, (None, None))


def _additions(
    source: Source, rows: Iterator[tuple[int, list[str]]], notes: ReadingNotes, predict: _Predict
) -> Iterator[tuple[int, list[str], Sequence[str]]]:
    """Each row, filled out to the table's width, with the cells to add to it."""
    rows, again = itertools.tee(rows)
    for number, cells, found in _matched(again, table_records(source.name, rows, source.data, notes), predict):
        if number == notes.header_line:
            yield number, cells, _free_names(cells)
        elif found is None:
            yield number, cells, ()
        else:
            yield number, (cells + [""] * notes.width)[: notes.width], found.cells()  # Any beyond are blank.


def _delimited(source: Source, kind: str, predict: _Predict) -> Iterator[str]:
    delimiter, rows = source.table(source.files[0], kind)
    quote = '^"' if delimiter == "\t" else '"'  # Inside a TSV's cell, a quote is just a character.
    special = re.compile(f"{quote}|[\n{re.escape(delimiter)}]")
    width = 0
    for _, cells, added in _additions(source, rows, source.notes, predict):
        row = [*cells, *map(inert, added)]
        width = len(row) if added else width
        row += [""] * (width - len(row) if cells else 0)
        yield delimiter.join('"' + c.replace('"', '""') + '"' if special.search(c) else c for c in row) + "\n"


def _workbook(source: Source, predict: _Predict) -> bytes:
    import openpyxl

    added = list(_additions(source, source.table(source.files[0], "xlsx")[1], source.notes, predict))
    with source.files[0].open() as stream:
        book = openpyxl.load_workbook(io.BytesIO(stream.read()))
    sheet = book[source.notes.sheet] if added else book.active
    column = sheet.max_column + 1
    for number, _, cells in added:
        for offset, text in enumerate(cells):
            if offset and re.fullmatch(r"\d\.\d+", text):
                sheet.cell(number, column + offset, float(text))
            else:
                sheet.cell(number, column + offset, text).data_type = "s"  # Text, even if it looks like a formula.
    book.save(content := io.BytesIO())
    return content.getvalue()


def _json_lines(source: Source, predict: _Predict) -> Iterator[str]:
    """The keys go in as text, so that the line's own numbers keep their spelling."""
    numbered = enumerate(lines(source.files[0], source.data.encoding), 1)
    for _, line, found in _matched(numbered, source.records(), predict):
        if found is not None:
            if not line.rstrip().endswith("}"):
                line = f'{{"text": {line}}}'
            names = _free_names(list(json.loads(line, strict=False)))
            added = dict(zip(names, (found.label, found.probability), strict=True))
            line = f"{line.rstrip()[:-1]}, {json.dumps(added, ensure_ascii=False)[1:]}"
        yield line + "\n"
