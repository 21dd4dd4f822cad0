"""Writing a table back with its predictions: every cell as it came, and two columns more."""

import io
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jaxlm.errors import FileError, UsageError
from jaxlm.files import open_output, output_path
from jaxlm.text.readers.decoding import exact_lines, take_sample
from jaxlm.text.readers.delimited import Row, without_spaced_end
from jaxlm.text.readers.json_files import exact_texts, is_array
from jaxlm.text.readers.kinds import kind_by_name
from jaxlm.text.readers.parquet import open_parquet, parquet_rows
from jaxlm.text.readers.records import Record, cell_text, is_sequence
from jaxlm.text.readers.sources import Input, Source
from jaxlm.text.readers.streams import File, compressed_as_named, is_archive
from jaxlm.text.readers.tables import table_records
from jaxlm.text.readers.workbooks import workbook_sheets

COLUMNS = ("predicted_label", "probability")
_BINARY = {"xlsx": "a workbook", "parquet": "a Parquet file"}
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?(e[-+]?\d+)?")
_PARQUET_ROWS = 8192
_MARK = "\ufeff"  # The byte-order mark.

Predict = Callable[[Iterator[Record]], Iterator[Any]]
T = TypeVar("T")


def write_with_predictions(given: Input, out: str | Path | None, predict: Predict) -> None:
    """A workbook or a Parquet file stays one if `out` is one too, and otherwise becomes CSV."""
    (file, kind), *others = given.kinds.items()
    if others or not given.is_table:
        raise FileError(
            given.name,
            "is not one table; give a CSV, TSV, .xlsx, JSON or Parquet file, or set --format",
        )
    source = given.source(file)
    if out is None:
        for number, text in enumerate(_as_text(source, kind, predict)):
            sys.stdout.write(text if number else text.removeprefix(_MARK))
        return
    path = output_path(out)
    in_place = path.exists() and file.path.exists() and os.path.samefile(path, file.path)
    if in_place and is_archive(file.path):
        raise FileError(
            out, "is the archive that is being read, whose files would be lost; name another"
        )
    wanted = kind if in_place else kind_by_name(File(path))
    if wanted in _BINARY and wanted != kind:
        ending = "csv" if kind in _BINARY else kind
        raise UsageError(f"only {_BINARY[wanted]} can be written as one; end {out} in .{ending}")
    with open_output(path) as raw, compressed_as_named(path.name, raw) as stream:
        if wanted == "xlsx":
            stream.write(_workbook(source, File(path), in_place, predict))
        elif wanted == "parquet":
            _write_parquet(source, predict, stream)
        else:
            for text in _as_text(source, kind, predict):
                stream.write(text.encode(errors="backslashreplace"))


def _as_text(source: Source, kind: str, predict: Predict) -> Iterator[str]:
    writers = {"jsonl": _json, "parquet": _parquet_as_csv, "xlsx": _workbook_as_csv}
    return writers[kind](source, predict) if kind in writers else _delimited(source, kind, predict)


def inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts so, unless it is just a number."""
    return (
        f"'{cell}"
        if cell.startswith(tuple("=+-@\t\r＝＋－＠")) and not _NUMBER.fullmatch(cell)
        else cell
    )


def free_names(taken: Sequence[Any], wanted: Sequence[str] = COLUMNS) -> list[str]:
    names = list(wanted)
    numbers = itertools.count(2)
    while set(names) & set(taken):
        number = next(numbers)
        names = [f"{name}_{number}" for name in wanted]
    return names


def _matched(
    rows: Iterable[tuple[int, T]], records: Iterator[Record], predict: Predict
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
    source: Source, rows: Iterable[Row], predict: Predict, width: int | None = None
) -> Iterator[tuple[int, list[str], Sequence[str]]]:
    """Each of the table's rows, with the cells to add to it. A title or an empty row gets none.

    Any cells past `width` are notes in the margin.
    """
    rows, again = itertools.tee(rows)
    trimmed = ((number, cells[:width]) for number, cells in again)
    records = table_records(source.name, trimmed, source.data, source.notes)
    header = None
    has_begun = False
    for number, cells, found in _matched(rows, records, predict):
        if number == source.notes.header_line:
            header = cells
        has_begun = has_begun or header is not None or found is not None
        if cells == header:
            yield number, cells, free_names(cells)
        elif found is not None:
            yield number, cells, found.cells()
        else:
            yield number, cells, ("", "") if has_begun and len(cells) > 1 else ()


def _delimited(source: Source, kind: str, predict: Predict) -> Iterator[str]:
    """Each row keeps its own text, with its quotes, spaces and line ends."""
    file = source.files[0]
    width = max((len(cells) for _, cells in source.table(file, kind)[1]), default=0)
    delimiter, rows = source.table(file, kind)
    lines = exact_lines(file, source.data.encoding)
    for row, following in itertools.pairwise(
        itertools.chain(_additions(source, rows, predict), [None])
    ):
        assert row is not None
        number, cells, added = row
        own = list(itertools.islice(lines, following and following[0] - number))
        if len(own) > 1 and own[-1] == ("\x1a", ""):  # DOS's end-of-file mark.
            own.pop()
        last, end = own.pop()
        if added:
            last = last if delimiter == "\t" else without_spaced_end(last)
            last += delimiter * (width - len(cells) + 1) + joined_cells(
                map(inert, added), delimiter
            )
        yield "".join(itertools.chain(*own)) + last + (end or "\n")


def joined_cells(cells: Iterable[str], delimiter: str) -> str:
    quote = '^"' if delimiter == "\t" else '"'  # Inside a TSV's cell, a quote is just a character.
    special = re.compile(f"{quote}|^ |[\r\n{re.escape(delimiter)}]")
    quoted = (
        '"' + cell.replace('"', '""') + '"' if special.search(cell) else cell for cell in cells
    )
    return delimiter.join(quoted)


def _csv_line(cells: Iterable[str]) -> str:
    """From typed cells. CSV has no type for text, so one that looks like a formula is marked."""
    return joined_cells(map(inert, cells), ",") + "\n"


def _workbook_as_csv(source: Source, predict: Predict) -> Iterator[str]:
    """One sheet follows another, each with its own header."""
    sheets = _sheets(source, whole=True)
    width = max((len(cells) for rows in sheets.values() for _, cells in rows), default=0)
    for rows in sheets.values():
        first_rows = take_sample((cells for _, cells in rows), len)
        for _, cells, added in _additions(source, rows, predict, max(map(len, first_rows))):
            yield _csv_line([*cells, *[""] * (width - len(cells)), *added])


def _sheets(source: Source, whole: bool = False) -> dict[str, list[Row]]:
    sheets = workbook_sheets(source.files[0], source.data, source.notes, whole)
    return {title: list(rows) for title, rows in sheets}


def _workbook(source: Source, out: File, in_place: bool, predict: Predict) -> bytes:
    from jaxlm.text.writers import workbooks

    file = source.files[0]
    sheets = _sheets(source)
    with file.open() as stream:
        content = stream.read()
    ending = ".xlsm" if workbooks.has_macros(content) else ".xlsx"
    if not (in_place or out.name.endswith(ending)):
        raise FileError(out, f"must end in {ending}, as {file} should, or Excel would not open it")
    if in_place and workbooks.is_signed(content):
        raise FileError(out, "is signed, and new cells would undo that; name another file")
    added: dict[str, dict[int, workbooks.Cells]] = {title: {} for title in sheets}
    for title, rows in sheets.items():
        for number, _, cells in _additions(source, rows, predict):
            if any(cells):
                label, probability = cells
                is_number = re.fullmatch(r"\d\.\d+", probability)
                added[title][number] = label, float(probability) if is_number else probability
    written = io.BytesIO()
    workbooks.write_workbook(str(file), content, added, written)
    return written.getvalue()


def _parquet_as_csv(source: Source, predict: Predict) -> Iterator[str]:
    def as_text(value: Any) -> str:
        is_nested = is_sequence(value) or isinstance(value, dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_nested else cell_text(value)

    rows = ((place.row or 0, row) for place, row in parquet_rows(source.files[0], as_stored=True))
    for number, row, found in _matched(rows, source.records(), predict):
        if number == 1:
            yield _csv_line([*row, *free_names(list(row))])
        yield _csv_line([*map(as_text, row.values()), *(found.cells() if found else ("", ""))])


def _write_parquet(source: Source, predict: Predict, out: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    predictions = predict(source.records(keep_blanks=True))
    with open_parquet(source.files[0]) as table:
        label, probability = free_names(table.schema_arrow.names)
        schema = table.schema_arrow.append(pa.field(label, pa.string()))
        schema = schema.append(pa.field(probability, pa.float64()))
        batches = table.iter_batches(_PARQUET_ROWS)
        with pq.ParquetWriter(out, schema) as writer:
            for batch in batches:
                some = list(itertools.islice(predictions, len(batch)))
                added = [[found.label for found in some], [found.probability for found in some]]
                writer.write_batch(pa.record_batch([*batch.columns, *added], schema=schema))


def _json(source: Source, predict: Predict) -> Iterator[str]:
    """An array stays one.

    The keys go in as text, so that an object's own numbers keep their spelling.
    """
    file = source.files[0]
    array = is_array(file, source.data.encoding)
    number = 0
    texts = enumerate(exact_texts(file, source.data.encoding), 1)
    for number, text, found in _matched(texts, source.records(), predict):
        text = text.strip(f"{_MARK}\x1a")
        if found is not None:
            if not text.rstrip().endswith("}"):
                text = f'{{"text": {text}}}'
            names = free_names(list(json.loads(text, strict=False, parse_int=str)))
            added = dict(zip(names, (found.label, found.probability), strict=True))
            text = f"{text.rstrip()[:-1].rstrip()}, {json.dumps(added, ensure_ascii=False)[1:]}"
        yield f"{'[' if number == 1 else ','}\n{text}" if array else f"{text}\n"
    if array:
        yield "\n]\n" if number else "[]\n"
