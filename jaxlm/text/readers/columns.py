"""Which columns of a table hold the text and the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jaxlm.errors import FileError, Place
from jaxlm.text.readers.decoding import normalise
from jaxlm.text.readers.records import cell_text, is_sequence

TEXT_NAMES = (
    "text",
    "texts",
    "sentence",
    "tokens",
    "input_ids",
    "transcript",
    "transcription",
    "content",
    "body",
)
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "cats", "accept")
NUMBER = re.compile(r"[-+]?[\d.,]+")
# As the text column: the one called source, or else the first of two, or else any text.
ANY_SOURCE = ",,"
ANY_PAIR = ","  # As the text column: the two called source and target, or else the only two.
# As the label column: one with a usual name, or else the only one whose values repeat.
ANY_LABEL = ","


class NoColumn(FileError):
    """A table lacks the text column that was named."""


class NoLabels(FileError):
    """Text that should have labels has none."""


def fold(name: Any) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", "_", normalise(cell_text(name)).strip().casefold())


def _items(setting: str | None) -> list[str]:
    return [item.strip() for item in (setting or "").split(",") if item.strip()]


def column_names(setting: str | None) -> set[str]:
    """The columns that a setting gives by name rather than by number."""
    return {fold(item) for item in _items(setting) if not item.isdecimal()}


def choose_columns(
    place: Place,
    names: Sequence[str] | None,
    rows: Sequence[Sequence[Any]],
    text: str | None,
    label: str | None,
) -> tuple[list[int], list[int]]:
    """The text and the label columns.

    Unless set, the text is a column with a usual name, or by far the wordiest.
    """
    width = len(names) if names is not None else Counter(map(len, rows)).most_common(1)[0][0]
    folded = [fold(name) for name in names or ()]
    found = (
        ", ".join(repr(name[:30]) for name in names[:30])
        if names
        else f"0 to {width - 1}, with no header"
    )

    def resolve(key: str, item: str) -> int:
        if folded.count(fold(item)) > 1:
            raise FileError(
                place,
                f"two columns are called {item}; give data.{key} as a number, counting from 0",
            )
        if item.isdecimal() and int(item) < width:
            return int(item)
        if fold(item) in folded:
            return folded.index(fold(item))
        fault = NoLabels if key == "label_column" else NoColumn
        raise fault(place, f"there is no column {item}; set data.{key} to one of {found}")

    def chosen(key: str, setting: str | None, usual: Sequence[str]) -> list[int]:
        first_usual = [name for name in usual if name in folded][:1]
        return [resolve(key, item) for item in _items(setting) or first_usual]

    if text == ANY_SOURCE:
        has_usual_names = {"id", "", *TEXT_NAMES} & set(folded)
        is_pair = width == 2 and not has_usual_names and all(word_count(row[0]) for row in rows[:5])
        text = "source" if "source" in folded and "text" not in folded else "0" if is_pair else None
    if text == ANY_PAIR:
        if width != 2 and not {"source", "target"} <= set(folded):
            raise FileError(
                place,
                "it is not clear which columns are the source and target; "
                f"set data.text_column to two of {found}",
            )
        text = "source,target" if {"source", "target"} <= set(folded) else "0,1"
    texts = chosen("text_column", text, TEXT_NAMES)
    labels = chosen("label_column", label, LABEL_NAMES)
    if not texts:
        sizes = [
            (sum(word_count(row[i]) for row in rows if len(row) > i), i)
            for i in range(width)
            if i not in labels
        ]
        sizes.sort(reverse=True)
        if not sizes or sizes[0][0] <= 2 * sum(size for size, _ in sizes[1:2]):
            raise FileError(
                place,
                "it is not clear which column holds the text; "
                f"set data.text_column to one of {found}",
            )
        texts = [sizes[0][1]]
    labels = [index for index in labels if _items(label) or index not in texts]
    if label == ANY_LABEL and not labels:
        labels = [i for i in range(width) if i not in texts]
        if len(labels) != 1:
            labels = [i for i in labels if _repeats([row[i] for row in rows if len(row) > i])]
        if len(labels) != 1:
            raise NoLabels(
                place,
                "it is not clear which column holds the labels; "
                f"set data.label_column to one of {found}",
            )
    return texts, labels


def _repeats(cells: Sequence[Any]) -> bool:
    values = [text for cell in cells if (text := cell_text(cell).strip())]
    return 1 < len(set(values)) <= len(values) / 2


def word_count(cell: Any) -> int:
    """About the number of words, allowing for scripts that have no spaces. A number is not text."""
    if is_sequence(cell):
        return len(cell)
    text = cell_text(cell)
    if NUMBER.fullmatch(text):
        return 0
    return len(text.split()) + len(re.findall("[\u0e00-\u0eff\u3040-\u9fff]", text))
