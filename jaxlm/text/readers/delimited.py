"""The rows of a CSV or TSV file, as text.

No cell is ever converted, so `NA` and `007` stay as they are.
"""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from jaxlm.errors import FileError, Place, UsageError
from jaxlm.text.readers.decoding import MAX_FIELD
from jaxlm.text.readers.records import field_too_long

Row = tuple[int, list[str]]  # With the line that it starts on.
# Spaces after the quote that closes a row are no fault.
_SPACED_END = re.compile(r'(?<!")("(?:"")*+) ++$')
_INSIDE = r'[^"]*+(?:""[^"]*+)*+'
_QUOTED, _OPENING, _MIDDLE, _CLOSING = (
    re.compile(f) for f in (f'"{_INSIDE}"', f'"{_INSIDE}', _INSIDE, f'{_INSIDE}"')
)


def _usual_width(rows: Iterable[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def sniff_delimiter(sample: list[str], preferred: str) -> str | None:
    """The one that most often gives the same number of cells, or None for a table of one column."""
    scores = {}
    for delimiter in dict.fromkeys(preferred + ",\t;|"):
        try:
            rows = [cells for _, cells in split_rows(sample, delimiter, strict=False)]
        except UsageError:
            continue
        width, share = _usual_width(rows)
        if width > 1 and share >= 0.5:
            scores[delimiter] = (
                delimiter == "\t" and (preferred == "\t" or share > 0.9),
                share,
                width,
            )
    return max(scores, key=scores.__getitem__, default=None)


def delimited_rows(
    name: str, sample: list[str], rest: Iterator[str], preferred: str
) -> tuple[str, Iterator[Row]]:
    """The delimiter and the rows. `sample` is the first lines, and `rest` the others."""
    # Excel's way to name the delimiter.
    if sample and (hint := re.fullmatch(r'"?sep=(.)"?', sample[0])):
        sample = ["", *sample[1:]]
        delimiter = hint[1]
    else:
        delimiter = sniff_delimiter(sample, preferred) or preferred
    lines = itertools.chain(sample, rest)
    if delimiter != "\t":
        return delimiter, split_rows(lines, delimiter, strict=True, name=name)
    rows = [cells for _, cells in _tab_rows(sample, None)]
    stray = any(
        '"' in cell and not _QUOTED.fullmatch(cell) for cells in rows[:-1] for cell in cells
    )
    quoted = _tab_rows(lines, _usual_width(rows)[0])
    return delimiter, (
        (number, [_unquote(cell, stray) for cell in cells]) for number, cells in quoted
    )


def without_spaced_end(line: str) -> str:
    return _SPACED_END.sub(r"\1", line) if line.endswith(" ") else line


def split_rows(lines: Iterable[str], delimiter: str, strict: bool, name: str = "") -> Iterator[Row]:
    if delimiter == "\t":
        yield from _tab_rows(lines, None)
        return
    ended = (without_spaced_end(line) + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, strict=strict, skipinitialspace=True)
    start = 1
    try:
        while (cells := _next_row(reader)) is not None:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise field_too_long(Place(name, start)) from None
        problem = 'a quoted field is not closed; close it, and write any quote inside it as ""'
        raise FileError(Place(name, start), problem) from None


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """The csv module's limit on a field holds for the whole process, so it is ours only while a row
    is read.
    """
    limit = csv.field_size_limit(MAX_FIELD)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(limit)


def _unquote(cell: str, stray_quotes: bool) -> str:
    """In a file with stray quotes, a quote is a character, unless it plainly had to be added."""
    if _QUOTED.fullmatch(cell) and (not stray_quotes or re.search('""|\n|\t', cell[1:-1])):
        return cell[1:-1].replace('""', '"')
    return cell


def _tab_rows(lines: Iterable[str], width: int | None) -> Iterator[Row]:
    """Rows with their quotes still on.

    A quoted field may run over several lines only if it holds no tab and the row then has the
    table's width. Any row that a stray quote could swallow holds a tab, so none is.
    """
    numbered = enumerate(lines, 1)
    ahead: deque[tuple[int, str]] = deque()

    def upcoming() -> Iterator[str]:
        yield from [line for _, line in ahead]
        for item in numbered:
            ahead.append(item)
            yield item[1]

    while item := (ahead.popleft() if ahead else next(numbered, None)):
        cells = item[1].split("\t")
        if width != 1 and _OPENING.fullmatch(cells[-1]):
            joined, used = _join_lines(cells, upcoming())
            if used and width in (None, len(joined)):
                cells = joined
                for _ in range(used):
                    ahead.popleft()
        # A tab inside a quoted field.
        if '"' in item[1] and width is not None and len(cells) > width:
            merged = re.findall(f'("{_INSIDE}"|[^\t]*)\t', item[1] + "\t")
            cells = merged if len(merged) == width else cells
        yield item[0], cells


def _join_lines(cells: list[str], following: Iterator[str]) -> tuple[list[str], int]:
    """Carry on an open quoted field.

    Returns the row and the number of further lines in it, or 0 if it never closes.
    """
    done = cells[:-1]
    field = cells[-1:]
    size = 0
    for used, line in enumerate(following, 1):
        first, *others = line.split("\t")
        field.append(first)
        size += len(line) + 1
        if _CLOSING.fullmatch(first):
            done += ["\n".join(field), *others]
            if not others or not _OPENING.fullmatch(others[-1]):
                return done, used
            field = [done.pop()]
        elif others or size > MAX_FIELD or not _MIDDLE.fullmatch(first):
            break
    return cells, 0
