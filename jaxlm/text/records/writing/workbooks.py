"""Adding cells to a workbook.

A library that loads and saves a workbook drops what it does not know: charts, and the values of
formulas. So only the sheets' XML is edited here, and every other part is copied as it is.
"""

import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lxml import etree
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter, range_boundaries

from jaxlm.errors import FileError
from jaxlm.text.records.streams import File
from jaxlm.text.records.writing.texts import Answered, new_cells

_MOST_COLUMNS = 16_384
_KEEPS_SPACES = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}

Cells = Sequence[str | float]


def with_answers(
    file: File, out: Path | None, sheets: Iterable[tuple[Any, Answered]], types: Mapping[str, type]
) -> bytes:
    """The workbook, with new cells to the right of all that each sheet holds.

    `out` is None if the result is to replace it.
    """
    with file.open() as stream:
        content = stream.read()
    added: dict[str, dict[int | None, Cells]] = {}
    for sheet, answered in sheets:
        added[sheet.title] = {}
        for record, answer in itertools.chain(((one, None) for one in sheet.heading), answered):
            cells = new_cells(sheet, record, answer, list(types))
            if any(cells):
                added[sheet.title][record.place.row] = list(map(_typed, cells, types.values()))
    reader = ExcelReader(io.BytesIO(content), read_only=True)
    reader.read_manifest()
    reader.read_workbook()
    by_part = {link.target: added.get(about.name) for about, link in reader.parser.find_sheets()}
    written = io.BytesIO()
    with reader.archive as book, zipfile.ZipFile(written, "w") as copy:
        ending = ".xlsm" if b"macroEnabled" in book.read("[Content_Types].xml") else ".xlsx"
        if out and not File(out).name.endswith(ending):
            raise FileError(out, f"must end in {ending}, or Excel would not open it")
        if not out and any(name.startswith("_xmlsignatures/") for name in book.namelist()):
            raise FileError(file, "is signed, and new cells would undo that; name another file")
        for part in book.infolist():
            stored = book.read(part)
            new = by_part.get(part.filename)
            copy.writestr(part, _with_cells(str(file), stored, new) if new else stored)
    return written.getvalue()


def _typed(cell: str, kind: type) -> str | float:
    return float(cell) if kind is not str and re.fullmatch(r"-?\d+(\.\d+)?", cell) else cell


def _with_cells(name: str, xml: bytes, added: Mapping[int | None, Cells]) -> bytes:
    sheet = etree.fromstring(xml, etree.XMLParser(resolve_entities=False, huge_tree=True))
    rows = sheet.findall("{*}sheetData/{*}row")
    first = _last_column(sheet, rows) + 1
    last = first + max(map(len, added.values()), default=0) - 1
    if last > _MOST_COLUMNS:
        raise FileError(
            name,
            "has no room for more columns; clear the cells at its far right, or write it as CSV",
        )
    number = 0
    for row in rows:
        number = int(float(row.get("r", number + 1)))
        for column, value in enumerate(added.get(number, ()), first):
            _add_cell(row, f"{get_column_letter(column)}{number}", value)
            row.attrib.pop("spans", None)  # An optional hint, which would now be wrong.
    for dimension in sheet.iterfind("{*}dimension"):
        dimension.set("ref", f"A1:{get_column_letter(last)}{number}")
    return etree.tostring(
        sheet.getroottree(), encoding="UTF-8", xml_declaration=True, standalone=True
    )


def _last_column(sheet: Any, rows: Sequence[Any]) -> int:
    last = 0
    for row in rows:
        column = 0
        for cell in row.iterfind("{*}c"):
            column = range_boundaries(cell.get("r"))[0] if cell.get("r") else column + 1
        last = max(last, column)
    merged = (
        range_boundaries(cells.get("ref"))[2]
        for cells in sheet.iterfind("{*}mergeCells/{*}mergeCell")
    )
    return max(last, *merged, 0)


def _add_cell(row: Any, reference: str, value: str | float) -> None:
    """Text stays text, even if it looks like a formula."""
    space = row.tag.removesuffix("row")
    cell = etree.SubElement(row, f"{space}c", r=reference)
    if isinstance(value, float):
        etree.SubElement(cell, f"{space}v").text = repr(value)
    else:
        cell.set("t", "inlineStr")
        text = etree.SubElement(etree.SubElement(cell, f"{space}is"), f"{space}t", _KEEPS_SPACES)
        text.text = ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
    row.extend(row.findall("{*}extLst"))  # It must stay last.
