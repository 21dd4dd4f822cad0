"""The texts that `classify` is given, as exactly one record for each line, row or file."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.tasks.common.held_out import given_lines
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.line_formats import labelled_records
from jaxlm.text.readers.records import ReadingNotes, Record, is_sequence, make_field
from jaxlm.text.readers.sources import Source

_NOT_LINES = ("csv", "tsv", "xlsx", "jsonl")


def is_table(file: Path, format: str | None) -> bool:
    """Only a name or `format` says so, since a line of text may well hold a comma or a tab."""
    endings = {suffix.lower().lstrip(".") for suffix in file.suffixes[-2:]}
    return format in _NOT_LINES if format not in (None, "auto") else bool(endings & {*_NOT_LINES, "ndjson", "xlsm"})


def given_records(texts: Any, data: DataSettings) -> tuple[Iterator[Record], str, bool]:
    """The records, a name for messages, and whether they are being typed."""
    if isinstance(texts, Path) and is_table(texts, data.format):
        return Source(texts, data).records(), str(texts), False
    if isinstance(texts, Path) and texts.is_dir():
        files = Source(texts, data).files
        return (Record(Place(str(file)), (" ".join(lines(file, data.encoding)),)) for file in files), str(texts), False
    if hasattr(texts, "columns") or (isinstance(texts, list) and texts and isinstance(texts[0], Mapping)):
        source = Source(texts, data)
        return _with_blanks(source.records(), len(texts), source.name), source.name, False
    items, name, live = given_lines(texts, data.encoding)
    if data.format == "labelled":
        items = (" ".join(str(r.fields[0]) for r in labelled_records(name, [line], ReadingNotes())) for line in items)
    return _numbered(items, name), name, live


def _numbered(items: Iterable[Any], name: str) -> Iterator[Record]:
    for number, item in enumerate(items, 1):
        place = Place(name, number)
        if not (isinstance(item, str) or is_sequence(item) or item is None or item != item):
            raise FileError(place, f"expected text, not {type(item).__name__}")
        yield Record(place, (make_field(item, place),))


def _with_blanks(records: Iterator[Record], count: int, name: str) -> Iterator[Record]:
    done = 0
    for record in itertools.chain(records, [Record(Place(name, count + 1), ())]):
        first, done = done + 1, record.place.row or 0
        yield from (Record(Place(name, number, "row"), ("",)) for number in range(first, done))
        if done <= count:
            yield record
