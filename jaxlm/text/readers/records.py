"""What every reader yields, and what it has to say about its reading."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxlm.errors import FileError, Place, UsageError
from jaxlm.text.readers.decoding import MAX_FIELD, MAX_TOKEN, token_too_long

NO_CLASS = "{}"  # The label of a row that was found to be in none of the classes.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Record(NamedTuple):
    """One row, line or file of a source."""

    place: Place
    fields: tuple[str | list[str], ...]  # Each is text, or ready tokens.
    labels: tuple[str, ...] = ()
    row: Mapping[Any, Any] | None = None  # All its cells, if `ReadingNotes.keeps_rows`.


@dataclasses.dataclass
class ReadingNotes:
    """Nothing is skipped or guessed without being written down here."""

    skipped: Counter[str] = dataclasses.field(default_factory=Counter)
    remarks: dict[str, None] = dataclasses.field(default_factory=dict)
    # A row with no text gives a record too, for a command that answers every row.
    keeps_blanks: bool = False
    keeps_rows: bool = False
    # Of the last table: the columns that were used, as the settings would name them, and its
    # layout.
    columns: list[str] = dataclasses.field(default_factory=list)
    text_columns: list[str] = dataclasses.field(default_factory=list)
    label_columns: list[str] = dataclasses.field(default_factory=list)
    width: int = 0
    header_line: int | None = None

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

        self.columns = list(names or ())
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
    if type(value) is str:
        return value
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
    names = (name.strip() for label in labels for name in _label_names(label, place))
    return Record(place, fields, tuple(names))


def _label_names(cell: Any, place: Place) -> list[str]:
    if type(cell) is str:
        return [cell]
    items = list(cell) if is_sequence(cell) else [cell]
    if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):
        items = [dict(items)]  # As Arrow gives a map.
    if len(items) == 1 and isinstance(items[0], Mapping):
        chosen = chosen_classes(items[0])
        if chosen is not None:
            return chosen or [NO_CLASS] * bool(items[0])
    if any(isinstance(item, Mapping) or is_sequence(item) for item in items):
        raise FileError(
            place,
            "the label is a nested object; "
            'give a name, a list of names, or scores as in {"billing": 1, "late": 0}',
        )
    return list(map(cell_text, items))


def chosen_classes(scores: Mapping[Any, Any]) -> list[str] | None:
    """Of spaCy's `cats`, those that score a half or more. None if these are not such scores."""
    try:
        values = {str(name): float(score or 0) for name, score in scores.items()}
    except (TypeError, ValueError):
        return None
    if not all(0 <= value <= 1 for value in values.values()):
        return None
    chosen = [name for name, value in values.items() if value >= 0.5]
    return [f"not {name}" for name in values] if len(values) == 1 and not chosen else chosen


def class_names(value: Any, names: Sequence[str]) -> Any:
    """For a class's number or several, as Hugging Face and TFDS keep them. -1 is no label."""
    if is_sequence(value):
        return [class_names(item, names) for item in value]
    if value is None or isinstance(value, str) or value >= len(names):
        return value
    return names[value] if value >= 0 else ""


def with_class_names(rows: Iterable[Any], features: Mapping[str, Any]) -> Iterator[Any]:
    """`features` describes the columns, as Hugging Face's `datasets` writes that in JSON."""
    named = {}
    for column, feature in features.items():
        one = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(one, Mapping) and one.get("_type") == "ClassLabel":
            named[column] = one["names"]
    for row in rows:
        yield row | {key: class_names(row[key], named[key]) for key in named.keys() & row.keys()}
