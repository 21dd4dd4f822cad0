"""Writing a table back with its predictions: every row and column as it was, and two columns more."""

import io
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jaxlm.errors import FileError, UsageError
from jaxlm.files import output_path, write_atomically
from jaxlm.text.readers.inputs import Input
from jaxlm.text.readers.json_files import is_array, json_texts
from jaxlm.text.readers.parquet import open_parquet
from jaxlm.text.readers.records import ReadingNotes, Record, cell_text, is_sequence
from jaxlm.text.readers.sources import Source
from jaxlm.text.readers.tables import table_records

COLUMNS = ("predicted_label", "probability")
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?(e[-+]?\d+)?")
_PARQUET_ROWS = 8192
_Predict = Callable[[Iterator[Record]], Iterator[Any]]
T = TypeVar("T")


def label_table(given: Input, out: str | Path | None, predict: _Predict) -> None:
    """A workbook or a Parquet file stays one if `out` is one too, and otherwise becomes CSV."""
    (file, kind), *others = given.kinds.items()
    source, path = given.source(file), None if out is None else output_path(out)
    if others or not given.is_table:
        raise FileError(given.name, "is not one table; give a CSV, TSV, .xlsx, JSON or Parquet file, or set --format")
    if path is not None and (ending := path.suffix.lower()[1:]) in ("xlsx", "parquet"):
        if kind != ending:
            kept = "csv" if kind in ("xlsx", "parquet") else kind
            what = "a workbook" if ending == "xlsx" else "a Parquet file"
            raise UsageError(f"only {what} can be written as one; end {out} in .{kept}")
        write_atomically(path, _workbook(source, predict) if kind == "xlsx" else _parquet(source, predict))
        return
    if kind == "jsonl":
        text = _json(source, predict)
    else:
        text = _parquet_as_csv(source, predict) if kind == "parquet" else _delimited(source, kind, predict)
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
    width = 0
    for _, cells, added in _additions(source, rows, source.notes, predict):
        row = [*(map(inert, cells) if kind == "xlsx" else cells), *map(inert, added)]  # CSV has no type for text.
        width = len(row) if added else width
        yield _line(row + [""] * (width - len(row) if cells else 0), delimiter)


def _line(cells: Iterable[str], delimiter: str) -> str:
    quote = '^"' if delimiter == "\t" else '"'  # Inside a TSV's cell, a quote is just a character.
    special = re.compile(f"{quote}|[\r\n{re.escape(delimiter)}]")
    return delimiter.join('"' + c.replace('"', '""') + '"' if special.search(c) else c for c in cells) + "\n"


def _parquet_as_csv(source: Source, predict: _Predict) -> Iterator[str]:
    rows = ((place.row or 0, row) for place, row in source.objects_in(source.files[0], "parquet"))
    for number, row, found in _matched(rows, source.records(), predict):
        if number == 1:
            yield _line(map(inert, [*row, *_free_names(list(row))]), ",")
        cells = [
            json.dumps(v, ensure_ascii=False, default=str) if is_sequence(v) else cell_text(v) for v in row.values()
        ]
        yield _line(map(inert, [*cells, *(found.cells() if found else ("", ""))]), ",")


def _parquet(source: Source, predict: _Predict) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    predictions = predict(source.records(keep_blanks=True))
    with open_parquet(source.files[0]) as table, tempfile.TemporaryFile() as written:
        label, probability = _free_names(table.schema_arrow.names)
        schema = table.schema_arrow.append(pa.field(label, pa.string())).append(pa.field(probability, pa.float64()))
        with pq.ParquetWriter(written, schema) as writer:
            for batch in table.iter_batches(_PARQUET_ROWS):
                some = list(itertools.islice(predictions, len(batch)))
                added = [[found.label for found in some], [found.probability for found in some]]
                writer.write_batch(pa.record_batch([*batch.columns, *added], schema=schema))
        written.seek(0)
        yield from iter(lambda: written.read(2**20), b"")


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


def _json(source: Source, predict: _Predict) -> Iterator[str]:
    """An array stays one. The keys go in as text, so that an object's own numbers keep their spelling."""
    file, encoding = source.files[0], source.data.encoding
    array, number = is_array(file, encoding), 0
    numbered = ((place.row or 0, text) for place, text in json_texts(file, encoding))
    for number, text, found in _matched(numbered, source.records(), predict):
        if found is not None:
            if not text.rstrip().endswith("}"):
                text = f'{{"text": {text}}}'
            names = _free_names(list(json.loads(text, strict=False)))
            added = dict(zip(names, (found.label, found.probability), strict=True))
            text = f"{text.rstrip()[:-1].rstrip()}, {json.dumps(added, ensure_ascii=False)[1:]}"
        yield f"{'[' if number == 1 else ','}\n{text}" if array else f"{text}\n"
    if array:
        yield "\n]\n" if number else "[]\n"
