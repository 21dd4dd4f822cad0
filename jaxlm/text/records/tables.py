"""Readers of records that have columns: rows of cells, and objects such as JSON's."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.records.cells import class_names
from jaxlm.text.records.columns import Columns, NoColumn, fold
from jaxlm.text.records.decoding import Row, Text
from jaxlm.text.records.headers import find_header
from jaxlm.text.records.reader import Reader, ReadingNotes, Record, take_sample

_DEEPEST_FIELD = 5
_MAPPINGS = dict, Mapping  # The first is quicker to test for.
Keys = tuple[Any, ...]  # The way to a field, from the outside in.


class Table(Reader):
    """Its columns are chosen when its records are asked for, unless `use` has been called."""

    columns: Columns | None = None  # None if the table has no rows, or only bare values.
    data: DataSettings
    chosen: Sequence[int] = ()

    def use(self, texts: Sequence[int], labels: Sequence[int]) -> None:
        self.text_count = len(texts)
        self.chosen = [*texts, *labels]

    def records(self) -> Iterator[Record]:
        if self.columns and not self.chosen:
            self.use(*self.columns.choose(self.data))
        return super().records()


class Grid(Table):
    """The rows of a CSV file, a TSV file or a sheet."""

    def __init__(
        self,
        name: str,
        rows: Iterator[Row],
        data: DataSettings,
        notes: ReadingNotes,
        text: Text | None = None,
        delimiter: str = "",
    ) -> None:
        self.data = data
        self.notes = notes
        self.delimiter = delimiter
        self.width = 0
        sample: list[Row] = []
        filled: list[Row] = []
        while not filled and (more := take_sample(rows)):
            sample += more
            filled = [row for row in more if isinstance(row[1], FileError) or _is_filled(row[1])]
        if filled and isinstance(filled[0][1], FileError):
            raise filled[0][1]
        sound = [row for row in filled if not isinstance(row[1], FileError)]
        first_line = self._find_layout(name, sound) if sound else len(sample) + 1
        self.heading = [
            Record(Place(name, number), (), (), cells, stored)
            for number, cells, stored in sample
            if number < first_line
        ]
        for record in self.heading:
            if isinstance(record.row, FileError):
                raise record.row
            if record.row != self.header:
                notes.skipped["title rows" if _is_filled(record.row) else "empty rows"] += 1
        super().__init__(name, itertools.chain(sample[len(self.heading) :], rows), text)

    def _find_layout(self, name: str, sample: list[Row]) -> int:
        """Set the header and the columns. Returns the line that the records begin on."""
        first, has_header = find_header(sample, self.data)
        line, top, _ = sample[first]
        body = sample[first + has_header :]
        rows = [cells for _, cells, _ in body]
        if has_header:
            self.header = top
            if self._has_row_names(body):
                top.insert(0, "")
        self.width = len(top) if has_header else Counter(map(len, rows)).most_common(1)[0][0]
        self.widest = max(len(cells) for _, cells, _ in sample)
        cells = [[row[at] for row in rows if len(row) > at] for at in range(self.width)]
        names = self.header or [""] * self.width
        self.columns = Columns(Place(name, line), names, cells, self.notes)
        return line + has_header if first or has_header else 1

    def _has_row_names(self, body: list[Row]) -> bool:
        """R starts each row with a name of its own, and leaves that column out of the header."""
        are_wider = all(len(cells) == len(self.header or ()) + 1 for _, cells, _ in body)
        are_distinct = len({cells[0] for _, cells, _ in body}) == len(body)
        is_plain = self.delimiter == "\t" or all(stored[0] == '"' for *_, stored in body)
        has_last_cells = any(cells[-1].strip() for _, cells, _ in body)
        return are_wider and are_distinct and is_plain and has_last_cells

    def cells(self, value: list[str], place: Place) -> Sequence[Any]:
        if value == self.header:
            self.notes.skipped["repeated headers"] += 1
            return []
        if len(value) != self.width:
            is_short = len(value) <= max(self.chosen[: self.text_count]) or len(value) == 1
            if (is_short and _is_filled(value)) or _is_filled(value[self.width :]):
                raise FileError(
                    place,
                    f"{len(value)} cells where the table has {self.width}; put quotes around any "
                    "text that holds the delimiter or a line break, and remove any other lines",
                )
            value = value + [""] * self.width
        return [value[column] for column in self.chosen]

    def why_skipped(self, record: Record) -> str:
        return super().why_skipped(record) if _is_filled(record.row or ()) else "empty rows"

    @functools.cached_property
    def _keys(self) -> list[str]:
        """A column is known by its number if it has no name of its own."""
        if self.header is None:
            return list(map(str, range(self.width)))
        counts = Counter(self.header)
        return [name if counts[name] == 1 else str(at) for at, name in enumerate(self.header)]

    def by_name(self, cells: Sequence[str]) -> dict[str, str]:
        return dict(zip(self._keys, cells, strict=False))


def _is_filled(cells: Iterable[str]) -> bool:
    return bool("".join(cells).strip())


class Objects(Table):
    """Each row is a text, a list of tokens, or a mapping by column; or `...` for an empty line."""

    is_array = False  # In its file, the rows are the items of one JSON array.

    def __init__(
        self,
        name: str,
        rows: Iterator[Row],
        data: DataSettings,
        notes: ReadingNotes,
        text: Text | None = None,
        unit: str = "row",
        classes: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`classes` has the names for any columns that hold classes' numbers."""
        sample = take_sample(rows)
        super().__init__(name, itertools.chain(sample, rows), text)
        self.data = data
        self.unit = unit
        self._classes = classes or {}
        cells = defaultdict(list)
        spelt: dict[Keys, Keys] = {}
        objects = [value for _, value, _ in sample if isinstance(value, Mapping)]
        for keys, cell in itertools.chain.from_iterable(map(_all_fields, objects)):
            cells[spelt.setdefault(tuple(map(fold, keys)), keys)].append(cell)
        self._keys = list(cells)
        if objects:
            names = [".".join(map(str, keys)) for keys in cells]
            self.columns = Columns(Place(name, sample[0][0], unit), names, [*cells.values()], notes)

    def cells(self, value: Any, place: Place) -> Sequence[Any]:
        if value is ...:
            return []
        if isinstance(value, _MAPPINGS) != bool(self.columns):
            raise FileError(place, "objects and bare values are mixed; give each row the same form")
        if not self.columns:
            return [value]
        cells = []
        for position, column in enumerate(self.chosen):
            keys = self._keys[column]
            cell = _field(value, keys, ... if position < self.text_count else None)
            if cell is ...:
                raise NoColumn(place, f"the record has no {self.columns.listed([column])}")
            names = self._classes.get(keys[0])
            cells.append(class_names(cell, names) if names else cell)
        return cells

    def why_skipped(self, record: Record) -> str:
        """As in a text file, a blank line is a line."""
        return "" if isinstance(record.row, str) else super().why_skipped(record)


def _all_fields(value: Mapping[Any, Any], outer: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, cell in value.items():
        yield (*outer, key), cell
        if isinstance(cell, dict) and len(outer) < _DEEPEST_FIELD:
            yield from _all_fields(cell, (*outer, key))


def _field(value: Any, keys: Keys, if_missing: Any) -> Any:
    for key in keys:
        if not isinstance(value, _MAPPINGS):
            return None if value is None else if_missing
        if key not in value:
            key = next((other for other in value if fold(other) == fold(key)), key)
        value = value.get(key, if_missing)
    return value
