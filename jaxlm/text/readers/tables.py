"""Records from rows of cells, and from objects: JSON, Parquet, and rows that are already in memory."""

import functools
import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.readers.columns import choose_columns, fold
from jaxlm.text.readers.decoding import take_sample
from jaxlm.text.readers.delimited import Row
from jaxlm.text.readers.headers import find_header
from jaxlm.text.readers.records import ReadingNotes, Record, make_record


def table_records(name: str, rows: Iterable[Row], data: DataSettings, notes: ReadingNotes) -> Iterator[Record]:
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
            if (number := empty.popleft()) > sample[first][0] or not (first or has_header):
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
    texts, labels = choose_columns(place, header, [cells for _, cells in body], data.text_column, data.label_column)
    notes.used_columns(header, texts, labels)
    notes.header_line = sample[first][0] if header else None
    chosen = ", ".join(repr(header[index]) if header else str(index) for index in texts)
    notes.remark(f"text from column {chosen}" + ("" if header else ", with no header row"))
    width = len(header) if header else Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    notes.width = width
    for number, cells in itertools.chain(body, remaining):
        if empty:
            yield from blanks(number)
        place = Place(name, number)
        if cells == header:
            notes.skipped["repeated headers"] += 1
            continue
        if len(cells) <= max(texts) or len(cells) == 1 < width or any(cell.strip() for cell in cells[width:]):
            raise FileError(
                place,
                f"{len(cells)} cells where the table has {width}; put quotes around any text that holds the "
                "delimiter or a line break, and remove any line that is not a row",
            )
        if record := make_record(place, [cells[i] for i in texts], [(cells[i:] or [""])[0] for i in labels], notes):
            yield record
    yield from blanks(math.inf)


def object_records(items: Iterator[tuple[Place, Any]], data: DataSettings, notes: ReadingNotes) -> Iterator[Record]:
    """Each item is a place and a value: a text, a list of tokens, or a mapping from column names."""
    sample = take_sample(items, lambda item: len(str(item[1])))
    objects = [(place, value) for place, value in sample if isinstance(value, Mapping)]
    texts = labels = []
    fold_key = functools.lru_cache(1024)(fold)  # Every row has the same few keys.
    if objects:
        names = list({fold(key): str(key) for _, value in objects for key in value}.values())
        rows = [
            [{fold_key(k): v for k, v in value.items()}.get(fold_key(name)) for name in names] for _, value in objects
        ]
        chosen = choose_columns(objects[0][0], names, rows, data.text_column, data.label_column)
        notes.used_columns(names, *chosen)
        texts, labels = ([fold(names[index]) for index in indices] for indices in chosen)
        notes.remark(f"text from column {', '.join(repr(names[index]) for index in chosen[0])}")
    for place, value in itertools.chain(sample, items):
        if isinstance(value, Mapping) != bool(objects):
            raise FileError(place, "objects and bare values are mixed; give every row the same form")
        if objects:
            row = {fold_key(key): cell for key, cell in value.items()}
            record = make_record(place, [row.get(key) for key in texts], [row.get(key) for key in labels], notes)
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            raise FileError(place, "a list of objects; write one object on each line")
        else:  # As in a text file, a blank line is a line.
            record = Record(place, ("",)) if isinstance(value, str) and not value.strip() else None
            record = record or make_record(place, [value], [], notes)
        if record:
            yield record
