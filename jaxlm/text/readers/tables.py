"""Records from rows of cells, whose header has to be found, and from objects such as JSON's."""

import functools
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.readers.columns import (
    LABEL_NAMES,
    NUMBER,
    TEXT_NAMES,
    choose_columns,
    column_names,
    fold,
    word_count,
)
from jaxlm.text.readers.decoding import take_sample
from jaxlm.text.readers.delimited import Row
from jaxlm.text.readers.records import ReadingNotes, Record, make_record

_OTHER_NAMES = (
    "id",
    "review",
    "comment",
    "document",
    "message",
    "title",
    "question",
    "source",
    "target",
    "tweet",
)
_DEEPEST_HEADER = 20
Rows = Sequence[Sequence[str]]


def find_header(sample: Sequence[Row], data: DataSettings) -> tuple[int, bool]:
    """Among rows that are not empty: the index of the table's first, below any title, and whether
    it is a header.
    """
    rows = [cells for _, cells in sample]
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
        *LABEL_NAMES,
        *column_names(data.text_column),
        *column_names(data.label_column),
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
    rows = [cells for _, cells in sample]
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


def table_records(
    name: str, rows: Iterable[Row], data: DataSettings, notes: ReadingNotes
) -> Iterator[Record]:
    empty: deque[int] = deque()  # The empty rows that are still owed a record.

    def filled() -> Iterator[Row]:
        for row in rows:
            if any(cell.strip() for cell in row[1]):
                yield row
            else:
                notes.skipped["empty rows"] += 1
                empty.extend(row[:1] if notes.keeps_blanks else ())

    def blanks(before: float) -> Iterator[Record]:
        while empty and empty[0] < before:
            number = empty.popleft()
            if number > sample[first][0] or not (first or has_header):
                yield Record(Place(name, number), ("",) * len(texts))

    remaining = filled()
    sample = take_sample(remaining, lambda row: sum(map(len, row[1])))
    if not sample:
        return
    first, has_header = find_header(sample, data)
    if first:
        notes.skipped["title rows"] += first
    header = sample[first][1] if has_header else None
    body = sample[first + has_header :]
    place = Place(name, sample[first][0])
    texts, labels = choose_columns(
        place, header, [cells for _, cells in body], data.text_column, data.label_column
    )
    notes.used_columns(header, texts, labels)
    notes.header_line = sample[first][0] if header else None
    chosen = ", ".join(repr(header[index]) if header else str(index) for index in texts)
    notes.remark(f"text from column {chosen}" + ("" if header else ", with no header row"))
    width = len(header) if header else Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    notes.width = width
    names = [
        header[index] if header and header.count(header[index]) == 1 else str(index)
        for index in range(width)
    ]
    for number, cells in itertools.chain(body, remaining):
        if empty:
            yield from blanks(number)
        place = Place(name, number)
        if cells == header:
            notes.skipped["repeated headers"] += 1
            continue
        is_short = len(cells) <= max(texts) or len(cells) == 1 < width
        if is_short or any(cell.strip() for cell in cells[width:]):
            raise FileError(
                place,
                f"{len(cells)} cells where the table has {width}; put quotes around any text that "
                "holds the delimiter or a line break, and remove any line that is not a row",
            )
        record = make_record(
            place, [cells[i] for i in texts], [(cells[i:] or [""])[0] for i in labels], notes
        )
        if record and notes.keeps_rows:
            record = record._replace(row=dict(zip(names, cells, strict=False)))
        if record:
            yield record
    yield from blanks(math.inf)


def object_records(
    items: Iterator[tuple[Place, Any]], data: DataSettings, notes: ReadingNotes
) -> Iterator[Record]:
    """Each item is a place and a value: a text, a list of tokens, or a mapping by column."""
    sample = take_sample(items, lambda item: len(str(item[1])))
    objects = [(place, value) for place, value in sample if isinstance(value, Mapping)]
    texts = labels = []
    fold_key = functools.lru_cache(1024)(fold)  # Every row has the same few keys.
    if objects:
        names = list({fold(key): str(key) for _, value in objects for key in value}.values())
        by_key = [{fold_key(key): cell for key, cell in value.items()} for _, value in objects]
        rows = [[cells.get(fold_key(name)) for name in names] for cells in by_key]
        chosen = choose_columns(objects[0][0], names, rows, data.text_column, data.label_column)
        notes.used_columns(names, *chosen)
        texts, labels = ([fold(names[index]) for index in indices] for indices in chosen)
        notes.remark(f"text from column {', '.join(repr(names[index]) for index in chosen[0])}")
    for place, value in itertools.chain(sample, items):
        if isinstance(value, Mapping) != bool(objects):
            raise FileError(
                place, "objects and bare values are mixed; give every row the same form"
            )
        if objects:
            row = {fold_key(key): cell for key, cell in value.items()}
            record = make_record(
                place, [row.get(key) for key in texts], [row.get(key) for key in labels], notes
            )
            if record and notes.keeps_rows:
                record = record._replace(row=value)
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            raise FileError(place, "a list of objects; write one object on each line")
        else:  # As in a text file, a blank line is a line.
            record = Record(place, ("",)) if isinstance(value, str) and not value.strip() else None
            record = record or make_record(place, [value], [], notes)
        if record:
            yield record
