"""What every reader yields, and what it has to say about its reading."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlm.errors import FileError, Place, UsageError
from jaxlm.text.readers.decoding import MAX_FIELD, MAX_TOKEN, token_too_long

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Record(NamedTuple):
    """One row, line or file of a source."""

    place: Place
    fields: tuple[str | list[str], ...]  # Each is text, or ready tokens.
    labels: tuple[str, ...] = ()


@dataclasses.dataclass
class ReadingNotes:
    """Nothing is skipped or guessed without being written down here."""

    skipped: Counter[str] = dataclasses.field(default_factory=Counter)
    remarks: dict[str, None] = dataclasses.field(default_factory=dict)
    # A row with no text gives a record too, for a command that answers every row.
    keeps_blanks: bool = False
    # Of the last table: the columns that were used, as the settings would name them, and its
    # layout.
    text_columns: list[str] = dataclasses.field(default_factory=list)
    label_columns: list[str] = dataclasses.field(default_factory=list)
    width: int = 0
    header_line: int | None = None
    sheet: str = ""

    def used_columns(
        self, names: Sequence[str] | None, texts: Sequence[int], labels: Sequence[int]
    ) -> None:
        def name(index: int) -> str:
            usable = (
                names
                and names[index].strip()
                and "," not in names[index]
                and not names[index].isdecimal()
            )
            if names and usable and names.count(names[index]) == 1:
                return names[index].strip()
            return str(index)

        self.text_columns = list(map(name, texts))
        self.label_columns = list(map(name, labels))

    def remark(self, text: str) -> None:
        self.remarks[text] = None

    def summary(self) -> list[str]:
        return [
            *list(self.remarks)[:5],
            *(f"{reason} skipped: {count:,}" for reason, count in self.skipped.items()),
        ]


def cell_text(value: Any) -> str:
    """A typed cell as its owner sees it. Text stays as it is, whatever it looks like."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    is_nan = isinstance(value, float) and value != value
    if value is None or is_nan or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def is_sequence(value: Any) -> bool:
    """Whether a cell holds several values, as a list or an array does."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def make_field(value: Any, place: Place) -> str | list[str]:
    """A cell as one line of text, or as ready tokens, within the limits that hold for files."""
    if isinstance(value, dict) or (
        isinstance(value, list) and value and isinstance(value[0], dict)
    ):
        raise FileError(
            place, "the text is a nested object; flatten it, or set data.text_column to another key"
        )
    field = (
        [cell_text(item) for item in value]
        if is_sequence(value)
        else cell_text(value).replace("\n", " ")
    )
    text = field_text(field)
    if len(text) > MAX_FIELD:
        raise field_too_long(place)
    if len(text) > MAX_TOKEN and max(map(len, text.split()), default=0) > MAX_TOKEN:
        raise token_too_long(place)
    bad = _NOT_TEXT.search(text)
    if bad:
        raise FileError(
            place, f"{bad[0]!a} is not a character of text; remove it, or save the text as UTF-8"
        )
    return field


def field_text(field: str | list[str]) -> str:
    return field if isinstance(field, str) else " ".join(field)


def field_too_long(place: Place) -> UsageError:
    return FileError(
        place,
        f"a field of over {MAX_FIELD:,} characters, the limit; close its quote, or break it up",
    )


def make_record(
    place: Place, texts: Sequence[Any], labels: Sequence[Any], notes: ReadingNotes
) -> Record | None:
    """None for a row with no text, which is counted."""
    fields = tuple(make_field(text, place) for text in texts)
    filled = (field.strip() if isinstance(field, str) else field for field in fields)
    if not notes.keeps_blanks and not any(filled):
        notes.skipped["rows with no text"] += 1
        return None
    listed = (label if is_sequence(label) else [label] for label in labels)
    names = (cell_text(item).strip() for items in listed for item in items)
    return Record(place, fields, tuple(names))
