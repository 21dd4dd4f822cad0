"""What kind of file this is. Training and every command ask here."""

import contextlib
import json
import re

from jaxlm.config.settings import DataSettings
from jaxlm.text.records.columns import ANY_PAIR, ANY_SOURCE, column_names
from jaxlm.text.records.decoding import Text
from jaxlm.text.records.delimited import sniff_delimiter, split_sample
from jaxlm.text.records.headers import familiarity, looks_like_header
from jaxlm.text.records.lexicons import is_lexicon
from jaxlm.text.records.line_formats import is_fasttext
from jaxlm.text.records.streams import File

TABLES = ("csv", "tsv", "xlsx", "jsonl", "parquet")
_ENDINGS = {kind: kind for kind in TABLES}
_ENDINGS |= {"tab": "tsv", "ndjson": "jsonl", "json": "jsonl", "xlsm": "xlsx", "pq": "parquet"}
_FIRST_KEY = re.compile(r'\s*\[?\s*(?=\{\s*")')
_FEWEST_TO_GUESS = 10


def kind_by_name(file: File) -> str | None:
    return _ENDINGS.get(file.name.rpartition(".")[2])


def kind_of(file: File, data: DataSettings, may_be_lines: bool = False) -> str:
    """One of the values of `data.format`.

    Setting `data.text_column` says that a file with any columns is a table. With `may_be_lines` the
    setting is only that of an earlier table, so the file must show for itself that it is one.
    """
    if data.format != "auto":
        return data.format
    kind = kind_by_name(file)
    may_be_lexicon = data.text_column == ANY_PAIR and kind in (None, "tsv")
    if kind and not may_be_lexicon:
        return kind
    with file.open() as stream:
        if stream.read(5) == b"PAR1\x15":
            return "parquet"
    head = _head(file, data)
    sample = _first_lines(head)
    if may_be_lexicon and is_lexicon(sample):
        return "lexicon"
    if kind:
        return kind
    has_columns = data.text_column is not None and not may_be_lines
    if (has_columns or not file.folder) and _starts_with_object(head):
        return "jsonl"
    if has_columns and sniff_delimiter(sample, "\t"):
        return "tsv"
    if not file.folder and _has_header(sample, data):
        return "tsv"
    kind = _kind_of_lines(file.name, sample)
    numbered = (
        data.text_column not in (None, ANY_SOURCE) and data.text_column.replace(",", "").isdecimal()
    )
    needs_columns = data.label_column is not None or numbered
    return (
        "tsv"
        if kind == "text" and needs_columns and not file.folder and _all_have_tabs(sample)
        else kind
    )


def _kind_of_lines(name: str, sample: list[str]) -> str:
    """One of "labelled", "kaldi" and "text", from a file's name and first lines."""
    rows = [line.split(None, 1) for line in sample if line.strip()]
    firsts = [row[0] for row in rows]
    if is_fasttext(sample):
        return "labelled"
    if firsts and name == "text" and all(re.search(r"[\d_-]", first) for first in firsts):
        return "kaldi"
    if len(firsts) < _FEWEST_TO_GUESS:
        return "text"
    if all(re.fullmatch(r"[A-Z]+:[a-z]+", first) for first in firsts):
        return "labelled"
    are_small = all(re.fullmatch(r"[-+]?\d{1,2}", first) for first in firsts)
    recur = 3 * len(set(firsts)) <= len(firsts)
    have_words = 2 * sum(bool(re.search(r"[^\W\d]", row[-1])) for row in rows) > len(rows)
    return "labelled" if are_small and recur and have_words else "text"


def has_header(file: File, data: DataSettings) -> bool:
    """Whether a file of text begins with a row that plainly names its columns."""
    return _has_header(_first_lines(_head(file, data)), data)


def _head(file: File, data: DataSettings) -> str:
    with contextlib.closing(Text(file, data.encoding)) as text:
        return text.head


def _first_lines(head: str) -> list[str]:
    """The last may be cut short."""
    return head.removesuffix("\n").split("\n", 500)[:500]


def _starts_with_object(head: str) -> bool:
    """A long one may run past the head."""
    start = _FIRST_KEY.match(head)
    if not start:
        return False
    try:
        return bool(json.JSONDecoder(strict=False).raw_decode(head, start.end()))
    except (ValueError, RecursionError):
        return "\n" not in head


def _has_header(sample: list[str], data: DataSettings) -> bool:
    """Prose has commas too, so it takes the names of columns, and rows below that have those
    columns.
    """
    named = column_names(data.text_column)
    if not any(familiarity(re.split(r'\s*["\t,;|]\s*', line[:2000]), data) for line in sample[:20]):
        return False
    delimiter = sniff_delimiter(sample, "\t")
    if not delimiter:
        return False
    rows = [cells for cells in split_sample(sample, delimiter) if "".join(cells).strip()]
    for index, row in enumerate(rows[:20]):
        below = rows[index + 1 :]
        is_familiar = familiarity(row, data) >= (1 if delimiter == "\t" else 3)
        known = is_familiar or (named and named <= column_names(",".join(row)))
        fitting = sum(len(line) == len(row) > 1 for line in below)
        if known and fitting > 0.8 * len(below) and looks_like_header(row, below):
            return True
    return False


def _all_have_tabs(sample: list[str]) -> bool:
    """Or nearly all, since a title may stand above them and a cell may hold a line break."""
    lines = [line.strip() for line in sample if line.strip()]
    return len(lines) > 1 and sum("\t" in line for line in lines) >= 0.8 * len(lines)
