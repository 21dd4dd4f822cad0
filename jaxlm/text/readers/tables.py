"""Records from tables: delimited text, workbooks, JSON Lines, and rows that are already in memory."""

import io
import itertools
import json
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.readers.columns import choose_columns, find_header, fold
from jaxlm.text.readers.decoding import take_sample
from jaxlm.text.readers.delimited import Row
from jaxlm.text.readers.records import ReadingNotes, Record, cell_text, make_record
from jaxlm.text.readers.streams import File

MAX_WORKBOOK_STRINGS = 10**9  # Bytes. A workbook's strings are all held in memory.


def table_records(name: str, rows: Iterable[Row], data: DataSettings, notes: ReadingNotes) -> Iterator[Record]:
    def filled() -> Iterator[Row]:
        for row in rows:
            if any(cell.strip() for cell in row[1]):
                yield row
            else:
                notes.skipped["empty rows"] += 1

    remaining = filled()
    sample = take_sample(remaining, lambda row: sum(map(len, row[1])))
    if not sample:
        return
    first, has_header = find_header([cells for _, cells in sample], data.text_column, data.header)
    if first:
        notes.skipped["title rows"] += first
    header = sample[first][1] if has_header else None
    body = sample[first + has_header :]
    place = Place(name, sample[first][0])
    texts, labels = choose_columns(place, header, [cells for _, cells in body], data.text_column, data.label_column)
    notes.used_columns(header, texts, labels)
    notes.header_line = sample[first][0] if header else None
    chosen = ", ".join(repr(header[index]) if header else str(index) for index in texts)
    notes.remark(f"text from column {chosen}" + ("" if header else ", with no header row"))
    width = len(header) if header else Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    notes.width = width
    for number, cells in itertools.chain(body, remaining):
        place = Place(name, number)
        if cells == header:
            notes.skipped["repeated headers"] += 1
            continue
        if len(cells) <= max(texts) or len(cells) == 1 < width or any(cell.strip() for cell in cells[width:]):
            raise FileError(
                place,
                f"{len(cells)} cells where the table has {width}; put quotes around any text that holds the "
                "delimiter or a line break, and remove any line that is not a row",
            )
        if record := make_record(place, [cells[i] for i in texts], [(cells[i:] or [""])[0] for i in labels], notes):
            yield record


def workbook_rows(file: File, notes: ReadingNotes) -> Iterator[Row]:
    """The visible sheet with the most text. A formula gives the value that was last saved."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    with file.open() as stream:
        content = io.BytesIO(stream.read())
    try:
        parts = zipfile.ZipFile(content).infolist()
        if any("sharedStrings" in part.filename and part.file_size > MAX_WORKBOOK_STRINGS for part in parts):
            raise FileError(file, "holds over 1 GB of text, the limit for a workbook; save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions, never values.
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state them wrongly.
        sheets = [s for s in sheets if s.sheet_state == "visible" and any(map(any, s.iter_rows(values_only=True)))]
        if len(sheets) > 1:
            sheets.sort(key=lambda sheet: -sum(len(cell_text(value)) for row in sheet.values for value in row))
            notes.remark(f"only {sheets[0].title!r}, the fullest of {len(sheets)} sheets")
        notes.sheet = sheets[0].title if sheets else ""
        rows = (
            [unescape(cell_text(v)) for v in row] for sheet in sheets[:1] for row in sheet.iter_rows(values_only=True)
        )
        sample = take_sample(rows, len)
        width = max(map(len, sample), default=0)
        for number, cells in enumerate(itertools.chain(sample, rows), 1):
            yield number, (cells + [""] * width)[:width]
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, TypeError) as error:
        raise FileError(file, f"is not a workbook that can be read ({error}); save it again as .xlsx or CSV") from None


def json_lines(name: str, lines: Iterable[str], notes: ReadingNotes, **options: Any) -> Iterator[tuple[Place, Any]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            notes.skipped["empty rows"] += 1
            continue
        try:
            yield Place(name, number), json.loads(line, strict=False, **options)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply")
            raise FileError(Place(name, number), f"not JSON ({reason}); write one whole object on each line") from None


def object_records(items: Iterator[tuple[Place, Any]], data: DataSettings, notes: ReadingNotes) -> Iterator[Record]:
    """Each item is a place and a value: a text, a list of tokens, or a mapping from column names."""
    sample = take_sample(items, lambda item: len(str(item[1])))
    objects = [(place, value) for place, value in sample if isinstance(value, Mapping)]
    texts = labels = []
    if objects:
        names = list({fold(key): str(key) for _, value in objects for key in value}.values())
        rows = [[{fold(k): v for k, v in value.items()}.get(fold(name)) for name in names] for _, value in objects]
        chosen = choose_columns(objects[0][0], names, rows, data.text_column, data.label_column)
        notes.used_columns(names, *chosen)
        texts, labels = ([fold(names[index]) for index in indices] for indices in chosen)
        notes.remark(f"text from column {', '.join(repr(names[index]) for index in chosen[0])}")
    for place, value in itertools.chain(sample, items):
        if isinstance(value, Mapping) != bool(objects):
            raise FileError(place, "objects and bare values are mixed; give every row the same form")
        if objects:
            row = {fold(key): cell for key, cell in value.items()}
            record = make_record(place, [row.get(key) for key in texts], [row.get(key) for key in labels], notes)
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            raise FileError(place, "a list of objects; write one object on each line")
        else:  # As in a text file, a blank line is a line.
            record = Record(place, ("",)) if isinstance(value, str) and not value.strip() else None
            record = record or make_record(place, [value], [], notes)
        if record:
            yield record
