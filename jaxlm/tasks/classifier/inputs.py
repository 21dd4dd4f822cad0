"""The texts that `classify` is given, as exactly one record for each line, row or file."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.tasks.common.held_out import CaughtUp
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.inputs import Input
from jaxlm.text.readers.kinds import TABLES
from jaxlm.text.readers.line_formats import labelled_records
from jaxlm.text.readers.records import ReadingNotes, Record, is_sequence, make_field
from jaxlm.text.readers.sources import Source


def given_records(texts: Any, data: DataSettings) -> tuple[Iterator[Record], str, CaughtUp]:
    """The records, a name for messages, and when to answer."""
    if isinstance(texts, Input):
        return _whole_files(texts) if Path(texts.name).is_dir() else texts.records(), texts.name, texts.caught_up
    if hasattr(texts, "columns") or (isinstance(texts, list) and texts and isinstance(texts[0], Mapping)):
        source = Source(texts, data)
        return source.records(keep_blanks=True), source.name, None
    items, name = [texts] if isinstance(texts, str) else texts, "the input"
    if data.format == "labelled":
        items = (" ".join(str(r.fields[0]) for r in labelled_records(name, [line], ReadingNotes())) for line in items)
    return _numbered(items, name), name, None


def _whole_files(folder: Input) -> Iterator[Record]:
    """Each plain file is one text. A table has one in each row, as in training."""
    for file, kind in folder.kinds.items():
        if kind in TABLES:
            yield from folder.source(file).records(keep_blanks=True)
        else:
            yield Record(Place(str(file)), (" ".join(lines(file, folder.data.encoding)),))


def _numbered(items: Iterable[Any], name: str) -> Iterator[Record]:
    for number, item in enumerate(items, 1):
        place = Place(name, number)
        if not (isinstance(item, str) or is_sequence(item) or item is None or item != item):
            raise FileError(place, f"expected text, not {type(item).__name__}")
        yield Record(place, (make_field(item, place),))
