"""The rows of an Excel workbook."""

import contextlib
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError
from jaxlm.text.readers.columns import fold
from jaxlm.text.readers.decoding import take_sample, warn_once
from jaxlm.text.readers.delimited import Row
from jaxlm.text.readers.discovery import split_of
from jaxlm.text.readers.records import ReadingNotes, cell_text
from jaxlm.text.readers.streams import File
from jaxlm.text.readers.tables import find_header

MAX_WORKBOOK_STRINGS = 10**9  # Bytes. A workbook's strings are all held in memory.
SHEETS_LEFT_OUT = "sheets left out of"  # How the remark about them begins.


def workbook_sheets(
    file: File, data: DataSettings, notes: ReadingNotes, whole: bool = False
) -> Iterator[tuple[str, Iterator[Row]]]:
    """The title and rows of the visible sheet with the most text, and of all that are like it.

    A formula gives the value that was last saved. Unless `whole`, cells to the right of all the
    first rows are left out, as notes in the margin.
    """
    import openpyxl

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
        remark = (
            f"{SHEETS_LEFT_OUT} {file}: {others}, as hidden, of other columns or for another split "
            "(save a sheet alone to read it)"
        )
        notes.remark(remark)
        warn_once(f"Warning: {remark}.")
    for sheet in sheets:
        yield sheet.title, _rows(file, sheet, whole)


def _characters(sheet: Any) -> int:
    return sum(len(cell_text(value)) for row in sheet.values for value in row)


def _layout(file: File, sheet: Any, data: DataSettings) -> tuple[object, str | None]:
    """Its columns' names, or else their number; and any split that its title names."""
    filled = (row for row in _rows(file, sheet) if "".join(row[1]).strip())
    sample = take_sample(filled, lambda row: len(row[1])) or [(1, [""])]
    first, has_header = find_header(sample, data)
    cells = sample[first][1]
    return set(map(fold, cells)) - {""} if has_header else len(cells), split_of(sheet.title)


def _rows(file: File, sheet: Any, whole: bool = False) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    with _refusing_damage(file):
        rows = ([unescape(cell_text(value)) for value in row] for row in sheet.values)
        sample = take_sample(rows, len)
        width = max(map(len, sample), default=0)
        for number, cells in enumerate(itertools.chain(sample, rows), 1):
            padded = cells + [""] * (width - len(cells))
            yield number, padded if whole else padded[:width]


@contextlib.contextmanager
def _refusing_damage(file: File) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, TypeError) as error:
        raise FileError(
            file, f"is not a workbook that can be read ({error}); save it again as .xlsx or CSV"
        ) from None
