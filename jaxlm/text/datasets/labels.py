"""From label cells to classes: one label a text, a delimited list, or a 0/1 column for each class."""

import dataclasses
import functools
import unicodedata
from collections import Counter
from collections.abc import Sequence

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.tokenizers.rules import normalise

Cells = tuple[str, ...]
_DELIMITERS = ",;|"
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "0.0", "false", "no", "n", ""), False)


@dataclasses.dataclass(frozen=True)
class Labels:
    """All that it takes to read new rows as training did."""

    multiple: bool
    delimiter: str  # Between the labels of one cell; empty if a cell is never split.
    text_columns: list[str]
    label_columns: list[str]  # If there are several, each is a class and its cells are 0 or 1.
    names: list[str] = dataclasses.field(default_factory=list)  # As the user spelt them, from most to least common.
    counts: list[int] = dataclasses.field(default_factory=list)  # Training rows with each.

    @classmethod
    def guess(cls, rows: Sequence[Cells], texts: list[str], labels: list[str], data: DataSettings) -> "Labels":
        """The layout alone. The classes are added once the training rows are known."""
        delimiter = data.label_delimiter
        if delimiter is None:
            delimiter = "" if data.multiple_labels is False else _find_delimiter({c for row in rows for c in row if c})
        multiple = data.multiple_labels
        if multiple is None:
            multiple = bool(delimiter) or any(len(row) > 1 for row in rows)
        return cls(multiple, delimiter, texts, labels)

    def parse(self, cells: Cells, place: Place) -> Cells | None:
        """A row's labels, or None if it is unlabelled."""
        if not any(cells):
            return None
        if len(self.label_columns) > 1 and len(cells) == len(self.label_columns):
            if odd := [cell for cell in cells if cell.lower() not in _FLAGS]:
                raise FileError(place, f"{odd[0][:40]!r} is not 0 or 1; with several label columns, each is a class")
            found = [name for name, cell in zip(self.label_columns, cells, strict=True) if _FLAGS[cell.lower()]]
        else:
            found = [
                part.strip() for cell in cells for part in (cell.split(self.delimiter) if self.delimiter else [cell])
            ]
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

    def look_alikes(self) -> list[list[str]]:
        """Groups of classes that differ only in case, width or a last full stop."""
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), []).append(name)
        return [group for group in groups.values() if len(group) > 1]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {normalise(name): index for index, name in enumerate(self.names)}

    def find(self, label: str) -> int | None:
        return self._ids.get(normalise(label))


def _find_delimiter(cells: set[str]) -> str:
    """A mark is a delimiter if the cells are mixtures: splitting there leaves no more distinct values than before."""
    for mark in _DELIMITERS:
        parts = {part.strip() for cell in cells for part in cell.split(mark)}
        if len(parts) < len(cells) + (parts <= cells) and any(mark in cell for cell in cells):
            return mark
    return ""
