"""Finding the header of a CSV file or a sheet, below any title."""

from collections import Counter
from collections.abc import Sequence

from jaxlm.config.settings import DataSettings
from jaxlm.text.records.columns import (
    LABEL_NAMES,
    NUMBER,
    TEXT_NAMES,
    TOKEN_NAMES,
    column_names,
    fold,
    word_count,
)
from jaxlm.text.records.decoding import Row

_OTHER_NAMES = {"id", "review", "comment", "document", "message", "title", "question", "tweet"}
_OTHER_NAMES |= {"source", "target"}
_DEEPEST_HEADER = 20
Rows = Sequence[Sequence[str]]


def find_header(sample: Sequence[Row], data: DataSettings) -> tuple[int, bool]:
    """Among rows that are not empty: the index of the table's first, below any title, and whether
    it is a header.
    """
    rows = [cells for _, cells, _ in sample]
    # pandas gives no name to the column that numbers the rows.
    if data.header is None and rows[1:] and not rows[0][0] and rows[1][0] == "0":
        return 0, True
    named = column_names(data.text_column)
    filled = list(map(_filled, rows))
    usual = Counter(filled).most_common(1)[0][0]
    first = next(index for index, count in enumerate(filled) if count >= min(usual, 2))
    if data.header is not False:

        def may_be_header(index: int, row: list[str]) -> bool:
            if filled[index] < min(usual, 2):
                return False
            return (
                named <= set(map(fold, row)) if named else looks_like_header(row, rows[index + 1 :])
            )

        known = {
            index: familiarity(row, data)
            for index, row in enumerate(rows[:_DEEPEST_HEADER])
            if may_be_header(index, row)
        }
        best = max(filter(known.__getitem__, known), key=known.__getitem__, default=None)
        start = first if best is None else best
        has_named_row = named and best is not None
        below = None if has_named_row else _below_wide_title(sample, start, usual, data)
        if below:
            return below, True
        if best is not None:
            return best, True
    # A title of one cell is narrower than the table, or else is followed by a header.
    width = Counter(map(len, rows)).most_common(1)[0][0]
    is_header = data.header
    if is_header is None:
        is_header = bool(named) or _differs_in_kind(rows[first], rows[first + 1 :])
    if not is_header:
        wide_rows = (
            index for index in range(first) if len(rows[index]) >= width and not rows[index][0]
        )
        first = next(wide_rows, first)
    return first, is_header


def familiarity(row: Sequence[str], data: DataSettings) -> int:
    """Two for each name that a text or label column would have, and one for each other name that
    columns often have.
    """
    names = set(map(fold, row))
    wanted = {
        *TEXT_NAMES,
        *TOKEN_NAMES,
        *LABEL_NAMES,
        *column_names(data.text_column),
        *column_names(data.label_column),
        *column_names(data.weight_column),
    }
    return len(names & wanted) + len(names & {*wanted, *_OTHER_NAMES})


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _below_wide_title(
    sample: Sequence[Row], start: int, usual: int, data: DataSettings
) -> int | None:
    """The real header, if the rows from `start` are a title: narrower than the table, or set off by
    an empty row.
    """
    rows = [cells for _, cells, _ in sample]
    for index in range(start + 1, min(len(rows) - 1, _DEEPEST_HEADER)):
        row = rows[index]
        above = rows[start:index]
        if not looks_like_header(rows[index - 1], rows[index:]):
            break
        set_off = (
            sample[index][0] - sample[index - 1][0] > 1 == sample[index + 1][0] - sample[index][0]
        )
        known = familiarity(row, data)
        known_above = familiarity(rows[start], data)
        apart = set_off or all(_filled(title) < usual for title in above)
        is_words = (
            _filled(row) >= usual and row != rows[start] and not any(map(NUMBER.fullmatch, row))
        )
        apart = apart or (not known_above and _is_too_short(row, rows[index + 1 :]))
        outranks = known >= max(known_above, 1) or (apart and known_above < 2)
        if is_words and outranks and _differs_in_kind(row, rows[index + 1 :]):
            return index
    return None


def _is_too_short(row: Sequence[str], below: Rows) -> bool:
    """Whether it has only names of a word or two, where nearly every row below has a text."""

    def most_words(cells: Sequence[str]) -> int:
        return max(map(word_count, cells))

    longer = sum(most_words(line) > most_words(row) for line in below)
    return most_words(row) <= 3 and longer >= 0.9 * len(below)


def looks_like_header(row: Sequence[str], below: Rows) -> bool:
    """Its cells are short, and do not come again in their columns as labels would."""
    short = all(len(cell) <= 60 and len(cell.split()) <= 6 for cell in row)
    again = (
        cell and cell == other
        for line in below
        if line != row
        for cell, other in zip(row, line, strict=False)
    )
    return short and not any(again)


def _differs_in_kind(row: Sequence[str], below: Rows) -> bool:
    """A word above a column of numbers, or above a column of a few repeated values."""
    if not below or not looks_like_header(row, below):
        return False
    for index, cell in enumerate(row):
        values = [
            line[index].strip() for line in below if len(line) > index and line[index].strip()
        ]
        patterned = all(map(NUMBER.fullmatch, values)) or 5 * len(set(values)) <= len(values)
        if values and patterned and cell.strip() and not NUMBER.fullmatch(cell.strip()):
            return True
    return False
