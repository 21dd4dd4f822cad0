"""The texts that `classify` is given, as exactly one record for each line, row or file."""

import numbers
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place
from jaxlm.tasks.common.inputs import FROM_PYTHON, CaughtUp, checked_text, python_items
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.inputs import Input
from jaxlm.text.readers.kinds import TABLES
from jaxlm.text.readers.line_formats import labelled_records
from jaxlm.text.readers.records import ReadingNotes, Record, is_sequence, make_field


def given_records(texts: Any, data: DataSettings) -> tuple[Iterator[Record], str, CaughtUp]:
    """The records, a name for messages, and when to answer."""
    if isinstance(texts, Input):
        return _whole_files(texts) if Path(texts.name).is_dir() else texts.records(), texts.name, texts.caught_up
    items = enumerate(python_items(texts, data), 1)
    return (_as_record(item, Place(FROM_PYTHON, number), data) for number, item in items), FROM_PYTHON, None


def _whole_files(folder: Input) -> Iterator[Record]:
    """Each plain file is one text. A table has one in each row, as in training."""
    for file, kind in folder.kinds.items():
        if kind in TABLES:
            yield from folder.source(file).records(keep_blanks=True)
        else:
            yield Record(Place(str(file)), (" ".join(lines(file, folder.data.encoding)),))


def _as_record(item: Any, place: Place, data: DataSettings) -> Record:
    """An item is a record, a text, or a list of its tokens."""
    if isinstance(item, Record):
        return item
    if is_sequence(item) and all(isinstance(token, str | numbers.Integral) for token in item):
        return Record(place, (make_field(item, place),))
    text = checked_text(item, place)
    if data.format == "labelled":
        text = " ".join(str(record.fields[0]) for record in labelled_records(place.file, [text], ReadingNotes()))
    return Record(place, (make_field(text, place),))
