"""What kind of file this is. Training and every verb ask here."""

import contextlib
import json
import re

from jaxlm.config.settings import DataSettings
from jaxlm.text.readers.columns import ANY_SOURCE, column_names
from jaxlm.text.readers.decoding import take_sample, text_chunks
from jaxlm.text.readers.delimited import sniff_delimiter, split_rows
from jaxlm.text.readers.headers import familiarity, looks_like_header
from jaxlm.text.readers.line_formats import sniff_line_format
from jaxlm.text.readers.streams import File

GRIDS = ("csv", "tsv", "xlsx")  # Rows of cells, whose header has to be found.
TABLES = (*GRIDS, "jsonl", "parquet")
_ENDINGS = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}
_ENDINGS |= {"xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet", "pq": "parquet"}
_FIRST_OBJECT = re.compile(r"\s*\[?\s*(?=\{)")


def kind_by_name(file: File) -> str | None:
    return _ENDINGS.get(file.name.rpartition(".")[2])


def kind_of(file: File, data: DataSettings, may_be_lines: bool = False) -> str:
    """One of the values of `data.format`.

    Setting `data.text_column` says that a file with any columns is a table. With `may_be_lines` the setting is only
    that of an earlier table, so the file must show for itself that it is one.
    """
    if data.format != "auto":
        return data.format
    if kind := kind_by_name(file):
        return kind
    head = _head(file, data)
    sample = _whole_lines(head)
    if data.text_column is not None and not may_be_lines and sample:
        if sample[0].startswith("{"):
            return "jsonl"
        if sniff_delimiter(sample, "\t"):
            return "tsv"
    if not file.folder and _has_named_keys(head, data):
        return "jsonl"
    if not file.folder and _has_header(sample, data):
        return "tsv"
    kind = sniff_line_format(file.name, sample)
    numbered = data.text_column not in (None, ANY_SOURCE) and data.text_column.replace(",", "").isdecimal()
    needs_columns = data.label_column is not None or numbered
    return "tsv" if kind == "text" and needs_columns and not file.folder and _all_have_tabs(sample) else kind


def has_header(file: File, data: DataSettings) -> bool:
    """Whether a file of text begins with a row that plainly names its columns."""
    return _has_header(_whole_lines(_head(file, data)), data)


def _head(file: File, data: DataSettings) -> str:
    with contextlib.closing(text_chunks(file, data.encoding)) as chunks:
        head = next(chunks, "")
        return head if len(head) > 2**16 else head + next(chunks, "")  # A short file's last line end may come apart.


def _whole_lines(head: str) -> list[str]:
    return take_sample(iter(head.split("\n", 500)[:-1]), len)


def _has_named_keys(head: str, data: DataSettings) -> bool:
    if not (start := _FIRST_OBJECT.match(head)):
        return False
    try:
        return familiarity(list(json.JSONDecoder(strict=False).raw_decode(head, start.end())[0]), data) >= 2
    except (ValueError, RecursionError):
        return False


def _has_header(sample: list[str], data: DataSettings) -> bool:
    """Prose has commas too, so it takes the names of columns, and rows below that have those columns."""
    named = column_names(data.text_column)
    if not any(familiarity(re.split(r'\s*["\t,;|]\s*', line[:2000]), data) for line in sample[:20]):
        return False
    if not (delimiter := sniff_delimiter(sample, "\t")):
        return False
    rows = [cells for _, cells in split_rows(sample, delimiter, strict=False) if "".join(cells).strip()]
    for index, row in enumerate(rows[:20]):
        below = rows[index + 1 :]
        known = familiarity(row, data) >= (1 if delimiter == "\t" else 3) or (
            named and named <= column_names(",".join(row))
        )
        fitting = sum(len(line) == len(row) > 1 for line in below)
        if known and fitting > 0.8 * len(below) and looks_like_header(row, below):
            return True
    return False


def _all_have_tabs(sample: list[str]) -> bool:
    """Or nearly all, since a title may stand above them and a cell may hold a line break."""
    lines = [line.strip() for line in sample if line.strip()]
    return len(lines) > 1 and sum("\t" in line for line in lines) >= 0.8 * len(lines)
