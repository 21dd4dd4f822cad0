"""What kind of file this is. Training and every command ask here."""

import contextlib
import json
import re
from collections.abc import Iterable, Set

from jaxlm.config.settings import DataSettings
from jaxlm.text.readers.columns import ANY_PAIR, ANY_SOURCE, column_names
from jaxlm.text.readers.decoding import take_sample, text_chunks
from jaxlm.text.readers.delimited import delimited_rows, sniff_delimiter, split_rows
from jaxlm.text.readers.lexicons import is_lexicon
from jaxlm.text.readers.line_formats import is_fasttext
from jaxlm.text.readers.streams import File
from jaxlm.text.readers.tables import familiarity, looks_like_header
from jaxlm.text.readers.word_tests import pair_in

GRIDS = ("csv", "tsv", "xlsx")  # Rows of cells, whose header has to be found.
TABLES = (*GRIDS, "jsonl", "parquet")
_ENDINGS = {
    "csv": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
}
_ENDINGS |= {"xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet", "pq": "parquet"}
_FIRST_OBJECT = re.compile(r"\s*\[?\s*(?=\{)")
_FIRST_CELL = re.compile(r'\s*"?([^\s",;|]*)"?([\t,;|]?)')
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
    wants_pairs = data.text_column == ANY_PAIR
    if wants_pairs and kind in (None, "tsv") and is_lexicon(_whole_lines(_head(file, data))):
        return "lexicon"
    if kind:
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


def nbest_kind(sample: list[str]) -> str:
    """One of "jsonl", "moses" and "kaldi", from an n-best list's first lines."""
    if any(line.lstrip().startswith(("{", "[{")) or line.strip() == "[" for line in sample):
        return "jsonl"
    return "moses" if any("|||" in line for line in sample) else "kaldi"


def word_test_kind(sample: list[str]) -> str | None:
    """Either "pairs" or "analogies", or None if these first lines are no test of word vectors."""
    if not sample:
        return None
    if 2 * sum(pair_in(line) is not None for line in sample) >= len(sample):
        return "pairs"
    if sample[0].startswith(": ") or all(len(line.split()) == 4 for line in sample):
        return "analogies"
    return None


def transcript_kind(file: File, kind: str, lines: list[str], ids: Set[str]) -> str:
    """A table's delimiter, "kaldi" for `id words` lines, or "text" for bare lines in order.

    `kind` is what `kind_of` says, and the `ids` of the utterances that are wanted tell the rest.
    """
    firsts = [line.split(None, 1)[0] for line in lines if line.strip()]
    enough = min(len(ids), len(firsts)) / 2
    is_keyed = sum(first in ids for first in firsts) > enough
    cells = filter(None, map(_FIRST_CELL.match, lines))
    marks = [cell[2] for cell in cells if cell[2] and cell[1] in ids]
    may_be_table = kind in ("csv", "tsv") and not is_keyed
    if marks and (may_be_table or len(marks) > enough):
        return max(",\t;|", key=marks.count)
    if may_be_table:
        delimiter = "," if kind_by_name(file) == "csv" else "\t"
        rows = list(delimited_rows(str(file), lines[:500], iter(lines[500:]), delimiter)[1])
        if 2 * sum(len(cells) > 1 for _, cells in rows) > len(rows):
            return delimiter
    return "text" if are_numbers(ids) and not is_keyed and not are_numbers(firsts) else "kaldi"


def are_numbers(ids: Iterable[str]) -> bool:
    return all(map(str.isdecimal, ids))


def has_header(file: File, data: DataSettings) -> bool:
    """Whether a file of text begins with a row that plainly names its columns."""
    return _has_header(_whole_lines(_head(file, data)), data)


def _head(file: File, data: DataSettings) -> str:
    with contextlib.closing(text_chunks(file, data.encoding)) as chunks:
        head = next(chunks, "")
        # A short file's last line end may come apart.
        return head if len(head) > 2**16 else head + next(chunks, "")


def _whole_lines(head: str) -> list[str]:
    return take_sample(iter(head.split("\n", 500)[:-1]), len)


def _has_named_keys(head: str, data: DataSettings) -> bool:
    start = _FIRST_OBJECT.match(head)
    if not start:
        return False
    try:
        first_object, _ = json.JSONDecoder(strict=False).raw_decode(head, start.end())
        return familiarity(list(first_object), data) >= 2
    except (ValueError, RecursionError):
        return False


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
    rows = [
        cells for _, cells in split_rows(sample, delimiter, strict=False) if "".join(cells).strip()
    ]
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
