"""The rows of an Excel workbook."""

import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from jaxlm.errors import FileError
from jaxlm.text.readers.decoding import take_sample, warn_once
from jaxlm.text.readers.delimited import Row
from jaxlm.text.readers.records import ReadingNotes, cell_text
from jaxlm.text.readers.streams import File

MAX_WORKBOOK_STRINGS = 10**9  # Bytes. A workbook's strings are all held in memory.
ONE_SHEET = "only the sheet"  # How the remark about a workbook's other sheets begins.


def workbook_rows(file: File, notes: ReadingNotes, whole: bool = False) -> Iterator[Row]:
    """The visible sheet with the most text. A formula gives the value that was last saved.

    Unless `whole`, cells to the right of all the first rows are left out, as notes in the margin.
    """
    import openpyxl
    from openpyxl.utils.escape import unescape

    with file.open() as stream:
        content = io.BytesIO(stream.read())
    try:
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

            def characters(sheet: Any) -> int:
                return sum(len(cell_text(value)) for row in sheet.values for value in row)

            sheets.sort(key=characters, reverse=True)
        notes.sheet = sheets[0].title if sheets else ""
        others = ", ".join(repr(sheet.title) for sheet in filled if sheet not in sheets[:1])
        if sheets and others:
            remark = (
                f"{ONE_SHEET} {notes.sheet!r} of {file} is read, "
                f"not {others} (save a sheet alone to read it)"
            )
            notes.remark(remark)
            warn_once(f"Warning: {remark}.")
        rows = (
            [unescape(cell_text(value)) for value in row]
            for sheet in sheets[:1]
            for row in sheet.values
        )
        sample = take_sample(rows, len)
        width = max(map(len, sample), default=0)
        for number, cells in enumerate(itertools.chain(sample, rows), 1):
            padded = cells + [""] * (width - len(cells))
            yield number, padded if whole else padded[:width]
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, TypeError) as error:
        raise FileError(
            file, f"is not a workbook that can be read ({error}); save it again as .xlsx or CSV"
        ) from None
