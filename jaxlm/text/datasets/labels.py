"""From cells to classes: one label a text, a list, a label in each of several columns, or a 0/1 column each."""

import dataclasses
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.datasets.label_cells import (
    are_bare_lists,
    as_typed_alike,
    commonest_spellings,
    list_items,
    may_be_decimals,
    other_spellings,
    plain_value,
)
from jaxlm.text.tokenizers.rules import normalise

Cells = tuple[str, ...]
_DELIMITERS = ",;|"
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "false", "no", "n", ""), False)


@dataclasses.dataclass(frozen=True)
class Labels:
    """All that it takes to read new rows as training did."""

    multiple: bool
    delimiter: str  # Between the labels of one cell; empty if a cell is never split.
    text_columns: list[str]
    label_columns: list[str]  # If there are several, each is a class and its cells are 0 or 1, unless `cells_name`.
    names: list[str] = dataclasses.field(default_factory=list)  # As the user spelt them, from most to least common.
    counts: list[int] = dataclasses.field(default_factory=list)  # Training rows with each.
    cells_name: bool = False  # Each cell of several label columns names a label.
    lists: bool = False  # A cell such as ['a', 'b'] is a list.
    bare_lists: bool = False  # So is [a, b].
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)  # The class of `1.0`, where there is also `1`.

    @classmethod
    def guess(cls, rows: Mapping[Cells, Place], texts: list[str], labels: list[str], data: DataSettings) -> "Labels":
        """The layout alone, from the distinct rows. The classes are added once the training rows are known."""
        cells = {cell: place for row, place in reversed(list(rows.items())) for cell in row if cell}
        bare = are_bare_lists(cells)
        lists = {cell: items for cell in cells if (items := list_items(cell, bare)) is not None}
        several = any(len(items) > 1 for items in lists.values())
        keep_whole = data.multiple_labels is False and several
        cells_name = len(labels) > 1 and not _are_flags([row for row in rows if len(row) == len(labels)])
        delimiter = data.label_delimiter
        if delimiter is None:
            others = {cell: place for cell, place in cells.items() if cell not in lists}
            is_split = data.multiple_labels is not False and (cells_name or len(labels) < 2)
            delimiter = _find_delimiter(set(others)) if is_split else ""
            if delimiter == "," and data.multiple_labels is None and may_be_decimals(others):
                raise _two_readings(
                    *min((item for item in others.items() if "," in item[0]), key=lambda item: item[1].row or 0)
                )
        multiple = data.multiple_labels
        if multiple is None:
            multiple = bool(delimiter) or several or any(len(row) > 1 for row in rows)
        layout = cls(multiple, delimiter, texts, labels, [], [], cells_name, not keep_whole, bare)
        found = {label for cell in cells for label in layout._split(cell)} if cells_name or len(labels) < 2 else ()
        return dataclasses.replace(layout, spellings=other_spellings(found))

    def _split(self, cell: str) -> list[str]:
        if self.lists and (items := list_items(cell, self.bare_lists)) is not None:
            return items
        return [part.strip() for part in (cell.split(self.delimiter) if self.delimiter else [cell])]

    def parse(self, cells: Cells, place: Place) -> Cells | None:
        """A row's labels, or None if it is unlabelled."""
        if not any(cells):
            return None
        if len(cells) == len(self.label_columns) > 1 and not self.cells_name:
            if odd := [cell for cell in cells if _flag(cell) is None]:
                raise FileError(
                    place,
                    f"{odd[0][:40]!r} is not 0 or 1; of several label columns, either each is a class, "
                    "or every cell names a label",
                )
            found = [name for name, cell in zip(self.label_columns, cells, strict=True) if _flag(cell)]
        elif not (found := [self.spellings.get(label, label) for cell in cells for label in self._split(cell)]):
            return None  # An empty list, as in JSON.
        labels = tuple(dict.fromkeys(filter(None, found)))
        if len(labels) != 1 and not self.multiple:
            raise FileError(place, f"{len(labels)} labels where one is expected; set data.multiple_labels=true")
        return labels

    def with_classes(self, rows: Sequence[Cells], name: str) -> "Labels":
        spellings = {normalise(label): label for row in reversed(rows) for label in row}
        counts = Counter(spellings[normalise(label)] for row in rows for label in row)
        if len(counts) < 2:
            only = f"only one class, {next(iter(counts))[:40]!r}" if counts else "no labels"
            raise FileError(name, f"has {only}; give rows of at least two classes, or check data.label_column")
        if len(rows) >= 20 and len(counts) > 0.8 * counts.total():
            raise FileError(
                name,
                f"has {len(counts):,} classes in {len(rows):,} rows, so these are hardly labels; "
                "check data.label_column and data.label_delimiter",
            )
        names = sorted(counts, key=lambda label: (-counts[label], label))
        return dataclasses.replace(self, names=names, counts=[counts[label] for label in names])

    def joining_spellings(self, rows: Sequence[Cells]) -> "Labels":
        """`Billing` and `billing.` become one class. `rows` are as `parse` gave them."""
        joined = commonest_spellings(Counter(label for row in rows for label in row))
        earlier = {label: joined.get(other, other) for label, other in self.spellings.items()}
        return dataclasses.replace(self, spellings=earlier | joined)

    def look_alikes(self) -> list[list[str]]:
        """Groups of classes that may be one or several: letters in either case, or numbers such as 1.1 and 1.10."""
        groups: dict[str, list[str]] = {}
        for name in self.names:
            short = re.sub(r"^([-+]?\d+\.\d*?)0+$", r"\1", name)
            groups.setdefault(unicodedata.normalize("NFKC", short).casefold().rstrip("."), []).append(name)
        return [group for group in groups.values() if len(group) > 1]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        """A class is found by its own spelling first, and otherwise by its value."""
        numbered = list(enumerate(map(normalise, self.names)))
        return {as_typed_alike(plain_value(name)): i for i, name in numbered[::-1]} | {name: i for i, name in numbered}

    def find(self, label: str) -> int | None:
        found = self._ids.get(label := normalise(label))
        return self._ids.get(as_typed_alike(plain_value(label))) if found is None else found


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(plain_value(cell).lower())


def _are_flags(rows: Sequence[Cells]) -> bool:
    """Whether several columns are meant to be 0 or 1, so that any other cell is a mistake and not a label's name."""
    columns = [[cell for cell in column if cell] for column in zip(*rows, strict=True)]
    if any(column and None not in map(_flag, column) for column in columns):
        return True
    # A row names a label only once, and a label's number has no fraction.
    numbers = [[plain_value(c) for c in row if _flag(c) is not None or re.fullmatch(r"[\d.]+", c)] for row in rows]
    return any("." in "".join(row) or len(set(filter(None, row))) < sum(map(bool, row)) for row in numbers)


def _two_readings(cell: str, place: Place) -> FileError:
    first, _, second = cell.partition(",")
    return FileError(
        place,
        f"{cell!r} may be one class, a number with a decimal comma, or the two labels {first} and {second}; "
        "set data.multiple_labels to false for the one, or to true for the two",
    )


def _find_delimiter(cells: set[str]) -> str:
    """A mark is a delimiter if the cells are mixtures: splitting there leaves no more distinct values than before."""
    for mark in _DELIMITERS:
        parts = {part.strip() for cell in cells for part in cell.split(mark)}
        if len(parts) < len(cells) + (parts <= cells) and any(mark in cell for cell in cells):
            return mark
    return ""
