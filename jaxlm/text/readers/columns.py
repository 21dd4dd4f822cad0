"""Which row of a table is its header, and which columns hold the text and the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jaxlm.errors import FileError, Place
from jaxlm.text.readers.decoding import normalise
from jaxlm.text.readers.records import cell_text, is_sequence

TEXT_NAMES = ("text", "texts", "sentence", "tokens", "input_ids", "transcript", "transcription", "content", "body")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment")
_OTHER_NAMES = ("id", "review", "comment", "document", "message", "title", "question", "source", "target", "tweet")
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_DEEPEST_HEADER = 20
ANY_PAIR = ","  # As the text column: the two called source and target, or else the only two.
ANY_LABEL = ","  # As the label column: one with a usual name, or else the only one whose values repeat.


class NoLabels(FileError):
    """Text that should have labels has none."""


def fold(name: Any) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", "_", normalise(cell_text(name)).strip().casefold())


def _items(setting: str | None) -> list[str]:
    return [item.strip() for item in (setting or "").split(",") if item.strip()]


def find_header(rows: Sequence[Sequence[str]], text_column: str | None, header: bool | None) -> tuple[int, bool]:
    """The index of the table's first row, below any title, and whether that row is a header."""
    named = {fold(item) for item in _items(text_column) if not item.isdecimal()}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    for index, row in enumerate(rows[:_DEEPEST_HEADER] if header is not False else []):
        names = {fold(cell) for cell in row}
        plausible = filled[index] >= min(usual, 2) and (named or _looks_like_header(row, rows[index + 1 :]))
        if plausible and (named <= names if named else names & {*TEXT_NAMES, *LABEL_NAMES, *_OTHER_NAMES}):
            return index, True
    # A title has one cell, and is narrower than the table or else is followed by a header.
    width = Counter(map(len, rows)).most_common(1)[0][0]
    first = next(index for index, count in enumerate(filled) if count >= min(usual, 2))
    is_header = bool(named) or _differs_in_kind(rows[first], rows[first + 1 :]) if header is None else header
    if not is_header:
        first = next((index for index in range(first) if len(rows[index]) >= width and not rows[index][0]), first)
    return first, is_header


def _looks_like_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Its cells are short, and do not come again in their columns as labels would."""
    short = all(len(cell) <= 60 and len(cell.split()) <= 6 for cell in row)
    again = any(cell and cell == other for line in below if line != row for cell, other in zip(row, line, strict=False))
    return short and not again


def _differs_in_kind(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A word above a column of numbers, or above a column of a few repeated values."""
    if not below or not _looks_like_header(row, below):
        return False
    for index, cell in enumerate(row):
        values = [line[index].strip() for line in below if len(line) > index and line[index].strip()]
        patterned = all(map(_NUMBER.fullmatch, values)) or 5 * len(set(values)) <= len(values)
        if values and patterned and cell.strip() and not _NUMBER.fullmatch(cell.strip()):
            return True
    return False


def choose_columns(
    place: Place, names: Sequence[str] | None, rows: Sequence[Sequence[Any]], text: str | None, label: str | None
) -> tuple[list[int], list[int]]:
    """The text and the label columns. Unless set, the text is a column with a usual name, or by far the wordiest."""
    width = len(names) if names is not None else Counter(map(len, rows)).most_common(1)[0][0]
    folded = [fold(name) for name in names or ()]
    found = ", ".join(repr(name[:30]) for name in names[:30]) if names else f"0 to {width - 1}, with no header"

    def resolve(key: str, item: str) -> int:
        if folded.count(fold(item)) > 1:
            raise FileError(place, f"two columns are called {item}; give data.{key} as a number, counting from 0")
        if item.isdecimal() and int(item) < width:
            return int(item)
        if fold(item) in folded:
            return folded.index(fold(item))
        fault = NoLabels if key == "label_column" else FileError
        raise fault(place, f"there is no column {item}; set data.{key} to one of {found}")

    def chosen(key: str, setting: str | None, usual: Sequence[str]) -> list[int]:
        return [resolve(key, item) for item in _items(setting) or [name for name in usual if name in folded][:1]]

    if text == ANY_PAIR:
        if width != 2 and not {"source", "target"} <= set(folded):
            raise FileError(
                place,
                f"it is not clear which columns are the source and target; set data.text_column to two of {found}",
            )
        text = "source,target" if {"source", "target"} <= set(folded) else "0,1"
    texts, labels = chosen("text_column", text, TEXT_NAMES), chosen("label_column", label, LABEL_NAMES)
    if not texts:
        sizes = [(sum(_size(row[i]) for row in rows if len(row) > i), i) for i in range(width) if i not in labels]
        sizes.sort(reverse=True)
        if not sizes or sizes[0][0] <= 2 * sum(size for size, _ in sizes[1:2]):
            raise FileError(
                place, f"it is not clear which column holds the text; set data.text_column to one of {found}"
            )
        texts = [sizes[0][1]]
    labels = [index for index in labels if _items(label) or index not in texts]
    if label == ANY_LABEL and not labels:
        labels = [i for i in range(width) if i not in texts]
        labels = labels if len(labels) == 1 else [i for i in labels if _repeats([r[i] for r in rows if len(r) > i])]
        if len(labels) != 1:
            raise NoLabels(
                place, f"it is not clear which column holds the labels; set data.label_column to one of {found}"
            )
    return texts, labels


def _repeats(cells: Sequence[Any]) -> bool:
    values = [text for cell in cells if (text := cell_text(cell).strip())]
    return 1 < len(set(values)) <= len(values) / 2


def _size(cell: Any) -> int:
    """About the number of words, allowing for scripts that have no spaces. A number is not text."""
    if is_sequence(cell):
        return len(cell)
    text = cell_text(cell)
    if _NUMBER.fullmatch(text):
        return 0
    return len(text.split()) + len(re.findall("[\u0e00-\u0eff\u3040-\u9fff]", text))
