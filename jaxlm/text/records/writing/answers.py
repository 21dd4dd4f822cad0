"""Writing a command's input back with a model's answers: every cell as it came, and some more."""

import codecs
import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxlm.errors import FileError, UsageError
from jaxlm.files import open_output, output_path
from jaxlm.text.records.kinds import kind_by_name
from jaxlm.text.records.listing import is_archive
from jaxlm.text.records.reader import Reader, Record
from jaxlm.text.records.sources import Input, is_data
from jaxlm.text.records.streams import File, compressed_as_named
from jaxlm.text.records.writing.texts import Answer, Answered, Write, text_writer

_BINARY = {"xlsx": "a workbook", "parquet": "a Parquet file"}


class Added(NamedTuple):
    """New columns."""

    types: Mapping[str, type]  # By name: str, float or int.
    answer: Callable[[Iterator[Record]], Iterator[Answer | None]]  # One for each record.
    picks_rows: bool = False  # A row whose answer is None is left out.


@contextlib.contextmanager
def writer_as_stored(
    reader: Reader, name: str, stream: Any, types: Mapping[str, type]
) -> Iterator[Write]:
    """In the reader's own format and encoding, and compressed if the output's `name` ends so."""
    if reader.text is None:
        from jaxlm.text.records.writing.parquet import parquet_writer

        with parquet_writer(reader, stream, types) as write:
            yield write
        return
    encoded = reader.text.encoded
    with compressed_as_named(name, stream) as packed:
        packed.write(encoded(reader.text.mark))
        with text_writer(reader, lambda text: packed.write(encoded(text)), types, True) as write:
            yield write


def write_with_columns(given: Input, out: str | Path | None, new: Added) -> None:
    """A workbook or a Parquet file stays one if `out` is one too, and otherwise becomes CSV."""
    if new.types and (given.files[1:] or not given.is_table):
        raise FileError(
            given.name,
            "is not one table; give a CSV, TSV, .xlsx, JSON or Parquet file, or set --format",
        )
    if out is None:
        _write_text(given, sys.stdout.write, new)
        return
    path = output_path(out)
    file = given.files[0]
    in_place = path.exists() and file.path.exists() and os.path.samefile(path, file.path)
    kind = _kind_to_write(given.kinds[file], file, path, in_place, new)
    with open_output(path) as raw:
        if kind == "parquet":
            for reader, answered in _answered(given, new):
                with writer_as_stored(reader, path.name, raw, new.types) as write:
                    for record, answer in answered:
                        write(record, answer)
            return
        with compressed_as_named(path.name, raw) as stream:
            if kind == "xlsx":
                from jaxlm.text.records.writing.workbooks import with_answers

                sheets = _answered(given, new)
                stream.write(with_answers(file, None if in_place else path, sheets, new.types))
            else:
                encoder = codecs.getwriter("utf-8")(stream, "backslashreplace")
                _write_text(given, encoder.write, new, keeps_mark=True)


def _kind_to_write(kind: str, file: File, out: Path, in_place: bool, new: Added) -> str | None:
    if in_place and is_archive(file.path):
        raise FileError(
            out, "is the archive that is being read, whose files would be lost; name another"
        )
    wanted = kind if in_place else kind_by_name(File(out))
    if new.picks_rows and in_place:
        raise FileError(out, "is the table itself, whose other rows would be lost; name another")
    if new.picks_rows and wanted == "xlsx":
        raise FileError(out, "would have only some rows, which a workbook cannot; end it in .csv")
    if wanted in _BINARY and wanted != kind:
        ending = "csv" if kind in _BINARY else kind
        raise UsageError(f"only {_BINARY[wanted]} can be written as one; end {out} in .{ending}")
    return wanted


def _write_text(
    given: Input, put: Callable[[str], Any], new: Added, keeps_mark: bool = False
) -> None:
    """In UTF-8. One sheet follows another, each with its own header."""
    workbooks = [file for file, kind in given.kinds.items() if kind == "xlsx"]
    sheets = (sheet for file in workbooks for sheet in given.file_readers(file, "xlsx"))
    width = max((len(row[2]) for sheet in sheets for row in sheet.rows), default=0)
    for reader, answered in _answered(given, new):
        if keeps_mark and reader.text and reader.text.encoding == "utf-8":
            put(reader.text.mark)
        with text_writer(reader, put, new.types, width=width) as write:
            for record, answer in answered:
                write(record, answer)


def _answered(given: Input, new: Added) -> Iterator[tuple[Reader, Answered]]:
    """For each file or sheet, the records to write with their answers. What is no data has none."""
    # Each reader comes first with no record, so that a table with no rows is written too.
    every = ((one, record) for one in given.readers() for record in _after_none(one))
    items, ahead = itertools.tee(every)
    answers = new.answer(record for _, record in ahead if record and is_data(record))
    for reader, own in itertools.groupby(items, lambda item: item[0]):
        records = (record for _, record in own if record)
        pairs = ((record, next(answers) if is_data(record) else None) for record in records)
        yield reader, (pair for pair in pairs if pair[1] or not new.picks_rows)
    next(answers, None)  # It may have something to say at the end.


def _after_none(reader: Reader) -> Iterator[Record | None]:
    return itertools.chain([None], reader.records())
