"""Writing a table back with a model's answers: every cell as it came, and some columns more."""

import functools
import io
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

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

_BINARY = {"xlsx": "a workbook", "parquet": "a Parquet file"}
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?(e[-+]?\d+)?")
_FORMULA = tuple("=+-@\t\r＝＋－＠")
_PARQUET_ROWS = 8192
_MARK = "\ufeff"  # The byte-order mark.

T = TypeVar("T")


class Answer(NamedTuple):
    """For one row."""

    values: Sequence[Any]  # For a format that has types. None is no value.
    cells: Sequence[str]


class Added(NamedTuple):
    """New columns."""

    types: Mapping[str, type]  # By name: str, float or int.
    answer: Callable[[Iterator[Record]], Iterator[Answer | None]]  # One for each record.
    picks_rows: bool = False  # A row whose answer is None is left out.

    @property
    def blank(self) -> list[str]:
        return [""] * len(self.types)

    def names(self, taken: Sequence[Any]) -> list[str]:
        return free_names(taken, list(self.types))


def write_with_columns(given: Input, out: str | Path | None, new: Added) -> None:
    """A workbook or a Parquet file stays one if `out` is one too, and otherwise becomes CSV."""
    (file, kind), *others = given.kinds.items()
    if others or not given.is_table:
        raise FileError(
            given.name,
            "is not one table; give a CSV, TSV, .xlsx, JSON or Parquet file, or set --format",
        )
    source = given.source(file)
    if out is None:
        for number, text in enumerate(_as_text(source, kind, new)):
            sys.stdout.write(text if number else text.removeprefix(_MARK))
        return
    path = output_path(out)
    in_place = path.exists() and file.path.exists() and os.path.samefile(path, file.path)
    if in_place and is_archive(file.path):
        raise FileError(
            out, "is the archive that is being read, whose files would be lost; name another"
        )
    wanted = kind if in_place else kind_by_name(File(path))
    if new.picks_rows and in_place:
        raise FileError(out, "is the table itself, whose other rows would be lost; name another")
    if new.picks_rows and wanted == "xlsx":
        raise FileError(out, "would have only some rows, which a workbook cannot; end it in .csv")
    if wanted in _BINARY and wanted != kind:
        ending = "csv" if kind in _BINARY else kind
        raise UsageError(f"only {_BINARY[wanted]} can be written as one; end {out} in .{ending}")
    with open_output(path) as raw, compressed_as_named(path.name, raw) as stream:
        if wanted == "xlsx":
            stream.write(_workbook(source, File(path), in_place, new))
        elif wanted == "parquet":
            _write_parquet(source, new, stream)
        else:
            for text in _as_text(source, kind, new):
                stream.write(text.encode(errors="backslashreplace"))


def _as_text(source: Source, kind: str, new: Added) -> Iterator[str]:
    writers = {"jsonl": _json, "parquet": _parquet_as_csv, "xlsx": _workbook_as_csv}
    return writers[kind](source, new) if kind in writers else _delimited(source, kind, new)


def inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts so, unless it is just a number."""
    return f"'{cell}" if cell.startswith(_FORMULA) and not _NUMBER.fullmatch(cell) else cell


def free_names(taken: Sequence[Any], wanted: Sequence[str]) -> list[str]:
    """A name that is taken gets the least number that frees it."""

    def free(name: str) -> str:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        return next(one for one in itertools.chain([name], numbered) if one not in taken)

    return list(map(free, wanted))


def _matched(
    rows: Iterable[tuple[int, T]], records: Iterator[Record], new: Added
) -> Iterator[tuple[int, T, Any]]:
    """Each row with its prediction, or None if it was skipped."""
    records, again = itertools.tee(records)
    predictions = zip((record.place.row for record in again), new.answer(records), strict=True)
    waiting, found = next(predictions, (None, None))
    for number, row in rows:
        yield number, row, found if number == waiting else None
        if number == waiting:
            waiting, found = next(predictions, (None, None))


def _additions(
    source: Source, rows: Iterable[Row], new: Added, width: int | None = None
) -> Iterator[tuple[int, list[str], Sequence[str]]]:
    """Each of the table's rows, with the cells to add to it. A title or an empty row gets none.

    Any cells past `width` are notes in the margin.
    """
    rows, again = itertools.tee(rows)
    trimmed = ((number, cells[:width]) for number, cells in again)
    records = table_records(source.name, trimmed, source.data, source.notes)
    header = None
    has_begun = False
    for number, cells, found in _matched(rows, records, new):
        if number == source.notes.header_line:
            header = cells
        has_begun = has_begun or header is not None or found is not None
        if cells == header:
            yield number, cells, new.names(cells)
        elif found is not None:
            yield number, cells, found.cells
        else:
            is_row = has_begun and len(cells) > 1 and not new.picks_rows
            yield number, cells, new.blank if is_row else ()


def _delimited(source: Source, kind: str, new: Added) -> Iterator[str]:
    """Each row keeps its own text, with its quotes, spaces and line ends."""
    file = source.files[0]
    width = max((len(cells) for _, cells in source.table(file, kind)[1]), default=0)
    delimiter, rows = source.table(file, kind)
    lines = exact_lines(file, source.data.encoding)
    for row, following in itertools.pairwise(
        itertools.chain(_additions(source, rows, new), [None])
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
        if added or not new.picks_rows:
            yield "".join(itertools.chain(*own)) + last + (end or "\n")


@functools.cache
def _needing_quotes(delimiter: str) -> re.Pattern[str]:
    quote = '^"' if delimiter == "\t" else '"'  # Inside a TSV's cell, a quote is just a character.
    return re.compile(f"{quote}|^ |[\r\n{re.escape(delimiter)}]")


def joined_cells(cells: Iterable[str], delimiter: str) -> str:
    special = _needing_quotes(delimiter)
    quoted = (
        '"' + cell.replace('"', '""') + '"' if special.search(cell) else cell for cell in cells
    )
    return delimiter.join(quoted)


def _csv_line(cells: Iterable[str]) -> str:
    """From typed cells. CSV has no type for text, so one that looks like a formula is marked."""
    return joined_cells(map(inert, cells), ",") + "\n"


def _workbook_as_csv(source: Source, new: Added) -> Iterator[str]:
    """One sheet follows another, each with its own header."""
    sheets = _sheets(source, whole=True)
    width = max((len(cells) for rows in sheets.values() for _, cells in rows), default=0)
    for rows in sheets.values():
        first_rows = take_sample((cells for _, cells in rows), len)
        for _, cells, added in _additions(source, rows, new, max(map(len, first_rows))):
            if added or not new.picks_rows:
                yield _csv_line([*cells, *[""] * (width - len(cells)), *added])


def _sheets(source: Source, whole: bool = False) -> dict[str, list[Row]]:
    sheets = workbook_sheets(source.files[0], source.data, source.notes, whole)
    return {title: list(rows) for title, rows in sheets}


def _workbook(source: Source, out: File, in_place: bool, new: Added) -> bytes:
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
        for number, _, cells in _additions(source, rows, new):
            if any(cells):
                added[title][number] = list(map(_typed, cells, new.types.values()))
    written = io.BytesIO()
    workbooks.write_workbook(str(file), content, added, written)
    return written.getvalue()


def _typed(cell: str, kind: type) -> str | float:
    return float(cell) if kind is not str and re.fullmatch(r"-?\d+(\.\d+)?", cell) else cell


def _parquet_as_csv(source: Source, new: Added) -> Iterator[str]:
    def as_text(value: Any) -> str:
        is_nested = is_sequence(value) or isinstance(value, dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_nested else cell_text(value)

    rows = ((place.row or 0, row) for place, row in parquet_rows(source.files[0], as_stored=True))
    for number, row, found in _matched(rows, source.records(), new):
        if number == 1:
            yield _csv_line([*row, *new.names(list(row))])
        if found or not new.picks_rows:
            yield _csv_line([*map(as_text, row.values()), *(found.cells if found else new.blank)])


def _write_parquet(source: Source, new: Added, out: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    answers = new.answer(source.records(keep_blanks=True))
    types = {str: pa.string(), float: pa.float64(), int: pa.int64()}
    with open_parquet(source.files[0]) as table:
        schema = table.schema_arrow
        for name, kind in zip(new.names(schema.names), new.types.values(), strict=True):
            schema = schema.append(pa.field(name, types[kind]))
        with pq.ParquetWriter(out, schema) as writer:
            for batch in table.iter_batches(_PARQUET_ROWS):
                some = list(itertools.islice(answers, len(batch)))
                rows = [found.values if found else [None] * len(new.types) for found in some]
                columns = map(list, zip(*rows, strict=True))
                whole = pa.record_batch([*batch.columns, *columns], schema=schema)
                is_answered = [found is not None for found in some]
                writer.write_batch(whole.filter(is_answered) if new.picks_rows else whole)


def _json(source: Source, new: Added) -> Iterator[str]:
    """An array stays one.

    The keys go in as text, so that an object's own numbers keep their spelling.
    """
    file = source.files[0]
    array = is_array(file, source.data.encoding)
    has_begun = False
    texts = enumerate(exact_texts(file, source.data.encoding), 1)
    for _, text, found in _matched(texts, source.records(), new):
        text = text.strip(f"{_MARK}\x1a")
        if found is not None:
            if not text.rstrip().endswith("}"):
                text = f'{{"text": {text}}}'
            names = new.names(list(json.loads(text, strict=False, parse_int=str)))
            added = dict(zip(names, found.values, strict=True))
            text = f"{text.rstrip()[:-1].rstrip()}, {json.dumps(added, ensure_ascii=False)[1:]}"
        elif new.picks_rows:
            continue
        yield f"{',' if has_begun else '['}\n{text}" if array else f"{text}\n"
        has_begun = True
    if array:
        yield "\n]\n" if has_begun else "[]\n"
