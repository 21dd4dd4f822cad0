"""A record, and the reader that every format's records come from."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jaxlm.errors import FileError, Place, in_command, warn_once
from jaxlm.text.records.cells import Field, label_names, make_field
from jaxlm.text.records.decoding import Row, Text


class Record(NamedTuple):
    """One row, line or file of a source."""

    place: Place
    fields: tuple[Field, ...]  # A title, a header or a comment has none.
    labels: tuple[str, ...] = ()
    row: Any = None  # All its cells: a list, or a mapping by column.
    stored: Any = None  # As the file has it, to be written back.
    fault: FileError | None = None  # Why it cannot be read.

    @property
    def text(self) -> str:
        """Its fields, with any line breaks in them."""
        if len(self.fields) == 1 and isinstance(self.fields[0], str):
            return self.fields[0]
        texts = [field if isinstance(field, str) else " ".join(field) for field in self.fields]
        return " ".join(texts)


@dataclasses.dataclass
class ReadingNotes:
    """Nothing is skipped or guessed without being written down here."""

    # The text is for a command or a method, whose options say how to read it; not for training.
    has_options: bool = False
    fixed_advice: str = ""  # How to mend the columns, if the user has no option that chooses them.
    skipped: Counter[str] = dataclasses.field(default_factory=Counter)
    remarks: dict[str, None] = dataclasses.field(default_factory=dict)
    # The columns that were read from the last table, as the settings would name them.
    text_columns: list[str] = dataclasses.field(default_factory=list)
    label_columns: list[str] = dataclasses.field(default_factory=list)

    def afresh(self) -> "ReadingNotes":
        return ReadingNotes(self.has_options, self.fixed_advice)

    def setting(self, key: str) -> str:
        """What the user would type to set this."""
        if not self.has_options:
            return f"data.{key}"
        return f"--{key.replace('_', '-')}" if in_command.get() else key

    def remark(self, text: str, is_plain: bool = False) -> None:
        """Training shows its remarks together. A method keeps one that `is_plain` to itself."""
        self.remarks[text] = None
        if self.has_options and (in_command.get() or not is_plain):
            warn_once(f"Note: {text}.")

    def summary(self) -> list[str]:
        return [
            *list(self.remarks)[:5],
            *(f"{reason} skipped: {count:,}" for reason, count in self.skipped.items()),
        ]


class Reader:
    """The records of one file, sheet or collection. A subclass knows a format."""

    unit = "line"
    heading: Sequence[Record] = ()  # A table's title and header, which stand above its records.
    header: list[str] | None = None
    text_count = 1  # How many of a row's cells are its fields. The others are its labels.

    def __init__(self, name: str, rows: Iterable[Row], text: Text | None = None) -> None:
        self.name = name
        self.rows = rows
        self.text = text

    def cells(self, value: Any, place: Place) -> Sequence[Any]:
        """The fields and then the labels of a row; or nothing, if it is no data."""
        return [value]

    def records(self) -> Iterator[Record]:
        """One for every row, so that together they hold all that the file does."""
        count = self.text_count
        for number, value, stored in self.rows:
            place = Place(self.name, number, self.unit)
            try:
                if isinstance(value, FileError):
                    raise value
                cells = self.cells(value, place)
                fields = tuple(map(make_field, cells[:count], itertools.repeat(place)))
                labels = label_names(cells[count:], place) if len(cells) > count else ()
                record = Record(place, fields, labels, value, stored)
            except FileError as fault:
                row = None if value is fault else value
                record = Record(place, ("",) * count, (), row, stored, fault)
            yield record

    def why_skipped(self, record: Record) -> str:
        """What a record with no text is counted as in training; or nothing, if it is kept."""
        return "rows with no text"

    def size(self, record: Record) -> int:
        """In bytes, without compression."""
        return len(self.text.encoded(record.stored)) if self.text else record.stored.size


def take_sample(rows: Iterator[Row]) -> list[Row]:
    """Take the first rows, enough to tell a layout from: 500, or fewer if they are large."""
    sample = []
    total = 0
    for row in rows:
        sample.append(row)
        total += getattr(row[2], "size", None) or len(str(row[1]))
        if len(sample) == 500 or (total > 2**20 and len(sample) >= 5):
            break
    return sample
