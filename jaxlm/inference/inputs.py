"""What a command is given: a file, one text or record, or many."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from jaxlm.config.checks import TEXT_FORMATS
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, suggestion
from jaxlm.text.batching.padding import GROUP_LINES
from jaxlm.text.records.cells import chat_text, is_sequence
from jaxlm.text.records.columns import TEXT_NAMES, TOKEN_NAMES, column_names, fold
from jaxlm.text.records.reader import ReadingNotes, Record
from jaxlm.text.records.sources import (
    Input,
    frame_rows,
    has_rows,
    input_settings,
    object_reader,
    sound_records,
)

FROM_PYTHON = "the input"  # Its name in messages.
CaughtUp = Callable[[], bool] | None  # See `Input.caught_up`.
T = TypeVar("T")


class Given(NamedTuple):
    """Texts or records that are being read, a name for messages, and when to answer."""

    items: Iterable[Any]
    name: str
    caught_up: CaughtUp


def open_input(
    path: Path, data: DataSettings, format: str | None, text_column: str | None
) -> Input:
    """`data` is the run's settings, and the others are the command's options."""
    if format not in (None, *TEXT_FORMATS):
        raise UsageError(f"there is no format {format}; {suggestion(str(format), TEXT_FORMATS)}")
    return Input(path, input_settings(data, format, text_column), text_column is not None)


def checked_text(value: Any, place: Place) -> str:
    if not isinstance(value, str):
        raise FileError(place, f"expected text, not {type(value).__name__}")
    return value


def _as_record(value: Any, text_column: str | None) -> Mapping[Any, Any] | None:
    """A dictionary, a named tuple, or a data frame's row, as a mapping.

    Anything else gives None.
    """
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return value._asdict()
    # A row of pandas has the columns' names as its index.
    if hasattr(value, "iloc") and value.ndim == 1:
        names = {*TEXT_NAMES, *TOKEN_NAMES, "source", *column_names(text_column)}
        if fold(value.name) not in names and names & set(map(fold, value.index[:1000])):
            return value.to_dict()
    return None


def is_one(given: Any, text_column: str | None) -> bool:
    """Whether a method is to give one result, and not a list."""
    return isinstance(given, str) or _as_record(given, text_column) is not None


def python_items(given: Any, data: DataSettings, other_columns: str | None = None) -> Iterator[Any]:
    """A `Record` for each record or row, and any other input as it is, for the command to check.

    `other_columns` are read from records that lack those of `data.text_column`.
    """
    if isinstance(given, bytes | bytearray) or not has_rows(given):
        kind = type(given).__name__
        raise UsageError(
            f"expected text, a record, a list of either, a data frame or a Path, not {kind}"
        )
    is_alone = is_one(given, data.text_column)
    # A column's missing cells are blank.
    if not is_alone and hasattr(given, "isna") and given.ndim == 1:
        return (
            "" if is_missing else cell for cell, is_missing in zip(given, given.isna(), strict=True)
        )
    items = iter([given] if is_alone else frame_rows(given))
    first = list(itertools.islice(items, 1))
    record = _as_record(first[0], data.text_column) if first else None
    if record is None:
        return itertools.chain(first, items)
    if other_columns and not column_names(data.text_column) <= set(map(fold, record)):
        data = data.replace(text_column=other_columns)
    rows = (_as_record(item, data.text_column) or item for item in itertools.chain(first, items))
    notes = ReadingNotes(has_options=True)
    records = sound_records(object_reader(FROM_PYTHON, rows, data, notes))
    if not is_alone:
        return records
    only = list(records)
    for key, value in record.items():
        if fold(key) in map(fold, notes.text_columns):
            _check_one_text(key, value)
    return iter(only)


def _check_one_text(key: Any, value: Any) -> None:
    """A list stands for a text's tokens.

    With spaces in it, it is more likely to be a batch of texts.
    """
    if not is_sequence(value):
        checked_text(value, Place(f"the record's {key}"))
    elif chat_text(value) is None and any(len(str(token).split()) > 1 for token in value):
        raise UsageError(f"the record's {key} is a list of texts; give that list itself")


def given_lines(
    lines: Any,
    data: DataSettings,
    format: str | None = None,
    text_column: str | None = None,
    other_columns: str | None = None,
) -> Given:
    """The lines, or the records' texts."""
    if isinstance(lines, Path):
        lines = open_input(lines, data, format, text_column)
    if isinstance(lines, Input):
        lines = Given(lines.records(keep_blanks=True), lines.name, lines.caught_up)
    if not isinstance(lines, Given):
        data = input_settings(data, format, text_column)
        items = python_items(lines, data, None if text_column else other_columns)
        lines = Given(items, FROM_PYTHON, None)
    texts = (item.text if isinstance(item, Record) else item for item in lines.items)
    return lines._replace(items=texts)


def in_groups(
    items: Iterable[T],
    caught_up: CaughtUp,
    most: int = GROUP_LINES,
    size: Callable[[T], int] = lambda item: 1,
) -> Iterator[list[T]]:
    """A group ends when it is full, or when whoever writes the items may be waiting for their
    answers.
    """
    group = []
    held = 0
    for item in items:
        group.append(item)
        held += size(item)
        if held >= most or (caught_up and caught_up()):
            yield group
            group = []
            held = 0
    if group:
        yield group
