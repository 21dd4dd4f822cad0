"""Writing a table back with its predictions: every row and column as it was, and two columns more."""

import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jaxlm.errors import UsageError
from jaxlm.files import output_path, write_atomically
from jaxlm.text.decoding import lines
from jaxlm.text.records import Account, Record
from jaxlm.text.sources import TABLES, Source
from jaxlm.text.tables import table_records

COLUMNS = ("predicted_label", "probability")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")
_Predict = Callable[[Iterator[Record]], Iterator[Any]]
T = TypeVar("T")


def label_table(source: Source, out: str | Path | None, predict: _Predict) -> None:
    """A workbook stays one if `out` is one too, and otherwise becomes CSV."""
    file, *others = source.files
    kind, path = source.format_of(file), None if out is None else output_path(out)
    if others or kind not in (*TABLES, "jsonl"):
        raise UsageError(f"{source.name} is not one table; give a CSV, TSV, .xlsx or JSON Lines file, or set --format")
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


def _matched(rows: Iterator[tuple[int, T]], predictions: Iterator[Any]) -> Iterator[tuple[int, T, Any]]:
    """Each row with its prediction, or None if it was skipped."""
    waiting = next(predictions, None)
    for number, row in rows:
        if waiting is not None and waiting.place.endswith(f" {number}"):
            yield number, row, waiting
            waiting = next(predictions, None)
        else:
            yield number, row, None


def _additions(
    source: Source, rows: Iterator[tuple[int, list[str]]], account: Account, predict: _Predict
) -> Iterator[tuple[int, list[str], Sequence[str]]]:
    """Each row, filled out to the table's width, with the cells to add to it."""
    rows, again = itertools.tee(rows)
    for number, cells, found in _matched(again, predict(table_records(source.name, rows, source.data, account))):
        if number == account.header_line:
            yield number, cells, _free_names(cells)
        elif found is None:
            yield number, cells, ()
        else:
            yield number, (cells + [""] * account.width)[: account.width], found.cells()  # Any beyond are blank.


def _delimited(source: Source, kind: str, predict: _Predict) -> Iterator[str]:
    delimiter, rows = source.table(source.files[0], kind)
    quote = '^"' if delimiter == "\t" else '"'  # Inside a TSV's cell, a quote is just a character.
    special = re.compile(f"{quote}|[\n{re.escape(delimiter)}]")
    width = 0
    for _, cells, added in _additions(source, rows, source.account, predict):
        row = [*cells, *map(inert, added)]
        width = len(row) if added else width
        row += [""] * (width - len(row) if cells else 0)
        yield delimiter.join('"' + c.replace('"', '""') + '"' if special.search(c) else c for c in row) + "\n"


def _workbook(source: Source, predict: _Predict) -> bytes:
    import openpyxl

    added = list(_additions(source, source.table(source.files[0], "xlsx")[1], source.account, predict))
    with source.files[0].open() as stream:
        book = openpyxl.load_workbook(io.BytesIO(stream.read()))
    sheet = book[source.account.sheet] if added else book.active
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
    for _, line, found in _matched(numbered, predict(source.records())):
        if found is not None:
            if not line.rstrip().endswith("}"):
                line = f'{{"text": {line}}}'
            added = dict(
                zip(_free_names(list(json.loads(line, strict=False))), (found.label, found.probability), strict=True)
            )
            line = f"{line.rstrip()[:-1]}, {json.dumps(added, ensure_ascii=False)[1:]}"
        yield line + "\n"
