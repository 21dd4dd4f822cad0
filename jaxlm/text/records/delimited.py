"""The rows of a CSV or TSV file, as text.

No cell is ever converted, so `NA` and `007` stay as they are.
"""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.records.decoding import MAX_FIELD, Row, Text, field_too_long
from jaxlm.text.records.reader import ReadingNotes, take_sample
from jaxlm.text.records.tables import Grid

# Spaces after the quote that closes a row are no fault.
_SPACED_END = re.compile(r'(?<!")("(?:"")*+) ++$')
_QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')
_UNCLOSED = 'a quoted field is not closed; close it, and write any quote inside it as ""'


def delimited_reader(text: Text, preferred: str, data: DataSettings, notes: ReadingNotes) -> Grid:
    """The `preferred` delimiter is used unless another fits better."""
    lines = text.lines()
    sample = take_sample(lines)
    # Excel's way to name the delimiter.
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?', sample[0][1])):
        sample[0] = 1, "", sample[0][2]
        delimiter = hint[1]
    else:
        delimiter = sniff_delimiter([line for _, line, _ in sample], preferred) or preferred
    first_rows = split_sample([line for _, line, _ in sample], delimiter)
    width = _usual_width(first_rows)[0]
    is_literal = delimiter == "\t" and _has_stray_quotes(sample[:-1])
    rows = _split(str(text.file), itertools.chain(sample, lines), delimiter, width, is_literal)
    return Grid(str(text.file), text.checked(rows), data, notes, text, delimiter)


def _usual_width(rows: Iterable[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def sniff_delimiter(sample: list[str], preferred: str) -> str | None:
    """The one that most often gives the same number of cells, or None for a table of one column."""
    scores = {}
    for delimiter in dict.fromkeys(preferred + ",\t;|"):
        width, share = _usual_width(split_sample(sample, delimiter))
        if width > 1 and share >= 0.5:
            is_tabbed = delimiter == "\t" and (preferred == "\t" or share > 0.9)
            scores[delimiter] = is_tabbed, share, width
    return max(scores, key=scores.__getitem__, default=None)


def split_sample(sample: list[str], delimiter: str) -> list[list[str]]:
    """The cells of a file's first lines, if this were its delimiter."""
    lines = ((0, line, "") for line in sample)
    rows = _split("", lines, delimiter)
    return [cells for _, cells, _ in rows if not isinstance(cells, FileError)]


def _has_stray_quotes(sample: list[Row]) -> bool:
    """Whether a TSV file's writer took a quote for a character like any other."""
    stored = (text for _, _, text in _split("", iter(sample), "\t") if '"' in text)
    cells = (cell for text in stored for cell in text.rstrip("\r\n").split("\t"))
    return any('"' in cell and not _QUOTED.fullmatch(cell) for cell in cells)


def without_spaced_end(line: str) -> str:
    return _SPACED_END.sub(r"\1", line) if line.endswith(" ") else line


def _split(
    name: str, lines: Iterator[Row], delimiter: str, width: int = 0, is_literal: bool = False
) -> Iterator[Row]:
    """A line that opens a quote and never closes it is a row by itself, and reading goes on.

    In a CSV file that row is a fault. In a TSV file its quotes are just characters, as they are
    wherever they would swallow a row or change its `width`. If the file `is_literal`, they are so
    unless they plainly had to be added.
    """
    is_tsv = delimiter == "\t"
    taken: list[Row] = []
    again: deque[Row] = deque()

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield (line[1] if is_tsv else without_spaced_end(line[1])) + "\n"

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=not is_tsv)

    def has_true_quotes(cells: list[str]) -> bool:
        inside = "".join(cells)
        has_tab = "\t" in inside
        if (taken[1:] and has_tab) or ((taken[1:] or has_tab) and width not in (0, len(cells))):
            return False
        return not is_literal or bool(re.search('["\n\t]', inside))

    reader = new_reader()
    spaced = f"{delimiter} "
    while first := (again.popleft() if again else next(lines, None)):
        number, line, stored = first
        has_spaces_to_skip = not is_tsv and (spaced in line or line.startswith(" "))
        if '"' not in line and not has_spaces_to_skip and 0 < len(line) <= MAX_FIELD:
            yield number, line.split(delimiter), stored
            continue
        again.appendleft(first)
        # The csv module's limit holds for the whole process, so it is ours only for a moment.
        limit = csv.field_size_limit(MAX_FIELD)
        cells: Any
        try:
            cells = next(reader)
        except csv.Error as error:
            place = Place(name, number)
            cells = field_too_long(place) if "limit" in str(error) else FileError(place, _UNCLOSED)
        finally:
            csv.field_size_limit(limit)
        if isinstance(cells, FileError) or (is_tsv and '"' in line and not has_true_quotes(cells)):
            cells = line.split("\t") if is_tsv else cells
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader = new_reader()
        yield number, cells, "".join([stored for _, _, stored in taken])
        taken.clear()
