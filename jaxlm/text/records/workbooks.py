"""The rows of an Excel workbook."""

import contextlib
import datetime
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError
from jaxlm.text.records.cells import Converted, cell_text
from jaxlm.text.records.columns import fold
from jaxlm.text.records.decoding import Row
from jaxlm.text.records.discovery import split_of
from jaxlm.text.records.reader import ReadingNotes
from jaxlm.text.records.streams import File
from jaxlm.text.records.tables import Grid

MAX_WORKBOOK_STRINGS = 10**9  # Bytes. A workbook's strings are all held in memory.
_CONVERTED = bool, datetime.date, datetime.time, datetime.timedelta


class Sheet(Grid):
    title: str


def sheet_readers(file: File, data: DataSettings, notes: ReadingNotes) -> Iterator[Sheet]:
    """For the visible sheet with the most text, and for all that are like it.

    A formula gives the value that was last saved.
    """
    with file.open() as stream:
        content = io.BytesIO(stream.read())
    with _refusing_damage(file):
        parts = zipfile.ZipFile(content).infolist()
        if any(
            "sharedStrings" in part.filename and part.file_size > MAX_WORKBOOK_STRINGS
            for part in parts
        ):
            raise FileError(
                file, "holds over 1 GB of text, the limit for a workbook; save it as CSV"
            )
        # They are about styles and extensions, never values.
        with warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state them wrongly.
        filled = [sheet for sheet in sheets if any(map(any, sheet.values))]
        sheets = [sheet for sheet in filled if sheet.sheet_state == "visible"]
        if len(sheets) > 1:
            wanted = _layout(file, max(sheets, key=_characters), data)
            sheets = [sheet for sheet in sheets if _layout(file, sheet, data) == wanted]
    others = ", ".join(repr(sheet.title) for sheet in filled if sheet not in sheets)
    if sheets and others:
        notes.remark(
            f"sheets left out of {file}: {others}, as hidden, of other columns or for another "
            "split (save a sheet alone to read it)"
        )
    for sheet in sheets:
        name = f"{file}, sheet {sheet.title!r}" if sheets[1:] else str(file)
        reader = Sheet(name, _rows(file, sheet), data, notes)
        reader.title = sheet.title
        yield reader


def _characters(sheet: Any) -> int:
    return sum(len(cell_text(value)) for row in sheet.values for value in row)


def _layout(file: File, sheet: Any, data: DataSettings) -> tuple[object, str | None]:
    """Its columns' names, or else their number; and any split that its title names."""
    table = Grid(str(file), _rows(file, sheet), data, ReadingNotes())
    columns = set(map(fold, table.header)) - {""} if table.header else table.width
    return columns, split_of(sheet.title)


def _rows(file: File, sheet: Any) -> Iterator[Row]:
    """Cells to the right of all the first rows are notes in the margin, and are only stored."""
    with _refusing_damage(file):
        width = max(map(len, itertools.islice(sheet.values, 500)), default=0)
        for number, values in enumerate(sheet.values, 1):
            cells = [_cell(value, number, column) for column, value in enumerate(values, 1)]
            yield number, (cells + [""] * width)[:width], cells


def _cell(value: Any, row: int, column: int) -> str:
    if not isinstance(value, _CONVERTED) and value not in ERROR_CODES:
        return unescape(cell_text(value))
    cell = Converted(value)
    cell.problem = (
        f"Excel has turned cell {get_column_letter(column)}{row} into {cell}; "
        "format the column as text, and type that cell again"
    )
    return cell


@contextlib.contextmanager
def _refusing_damage(file: File) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, TypeError) as error:
        raise FileError(
            file, f"is not a workbook that can be read ({error}); save it again as .xlsx or CSV"
        ) from None
