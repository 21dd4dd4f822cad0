"""The texts that a classifier is given."""

import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place
from jaxlm.inference.inputs import (
    FROM_PYTHON,
    Given,
    checked_text,
    python_items,
)
from jaxlm.text.records.cells import is_sequence, make_field
from jaxlm.text.records.kinds import TABLES
from jaxlm.text.records.line_formats import without_labels
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Input, WholeFile


def given_records(texts: Any, data: DataSettings) -> Given:
    if not isinstance(texts, Input):
        items = enumerate(python_items(texts, data), 1)
        from_python = (_as_record(item, Place(FROM_PYTHON, number), data) for number, item in items)
        return Given(from_python, FROM_PYTHON, None)
    if Path(texts.name).is_dir():
        return Given(_whole_files(texts), texts.name, texts.caught_up)
    return Given(texts.records(keep_blanks=True, keep_rows=True), texts.name, texts.caught_up)


def _whole_files(folder: Input) -> Iterator[Record]:
    """Each plain file is one text. A table has one in each row, as in training."""
    for file, kind in folder.kinds.items():
        if kind in TABLES:
            yield from Input(file, folder.data).records(keep_blanks=True)
        else:
            yield from WholeFile(file, folder.data.encoding).records()


def _as_record(item: Any, place: Place, data: DataSettings) -> Record:
    """An item is a record, a text, or a list of its tokens."""
    if isinstance(item, Record):
        return item
    if (
        not isinstance(item, str)
        and is_sequence(item)
        and all(isinstance(token, str | numbers.Integral) for token in item)
    ):
        return Record(place, (make_field(item, place),))
    text = checked_text(item, place)
    text = without_labels(text) if data.format == "labelled" else text
    return Record(place, (make_field(text, place),))
