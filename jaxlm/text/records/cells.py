"""What a table's cell means as a text, and as labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxlm.errors import FileError, Place, warn_once
from jaxlm.text.records.decoding import check_text

NO_CLASS = "{}"  # The label of a row that was found to be in none of the classes.
Field = str | list[str]  # A text, or ready tokens.


class Converted(str):
    """A workbook's cell that Excel has made into a boolean, a date or an error.

    Attributes:
        problem: Names the cell, and says what to do.
    """

    problem: str


def cell_text(value: Any) -> str:
    """A typed cell as its owner sees it. Text stays as it is, whatever it looks like."""
    if isinstance(value, str):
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


def chat_text(value: Any) -> str | None:
    """The contents of a list of chat messages, a line each. None if it is no such list.

    A message's content may itself be a list of parts, of which some are pictures.
    """
    if not is_sequence(value) or not all(isinstance(message, Mapping) for message in value):
        return None
    names = {name for message in value for name in message}
    keys = [key for key in ("content", "value", "text") if key in names]
    if not keys or not names & {"role", "from", "speaker", "type"}:
        return None
    contents = (message.get(keys[0]) for message in value)
    texts = (chat_text(content) if is_sequence(content) else content for content in contents)
    return "\n".join(filter(None, map(cell_text, texts)))


def make_field(value: Any, place: Place) -> Field:
    """A cell as a text or as ready tokens, within the limits that hold for files."""
    if type(value) is str:
        check_text(value, place)
        return value
    if isinstance(value, Converted):
        warn_once(f"Warning: {place}: {value.problem}.")
    field: Field | None = chat_text(value)
    if field is None:
        items = value if is_sequence(value) else [value]
        if any(isinstance(item, Mapping) for item in items):
            raise FileError(
                place, "the text is a nested object; name the field inside it, as in doc.text"
            )
        field = list(map(cell_text, items)) if is_sequence(value) else cell_text(value)
    check_text(field_text(field), place)
    return field


def field_text(field: Field) -> str:
    """As one line."""
    return field.replace("\n", " ") if isinstance(field, str) else " ".join(field)


def label_names(cells: Iterable[Any], place: Place) -> tuple[str, ...]:
    names = []
    for cell in cells:
        if type(cell) is str:
            names.append(cell.strip())
        else:
            names += map(str.strip, _names_in(cell, place))
    return tuple(names)


def _names_in(cell: Any, place: Place) -> list[str]:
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


def named_classes(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each column's classes, from the columns as Hugging Face's `datasets` describes them."""
    named = {}
    for column, feature in features.items():
        one = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(one, Mapping) and one.get("_type") == "ClassLabel":
            named[column] = one["names"]
    return named
