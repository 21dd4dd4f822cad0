"""Which reader suits a file, and printing the records that pass."""

import sys

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError
from jaxlm.filtering.judging import Judge
from jaxlm.filtering.parquet import Parquet
from jaxlm.filtering.records import Delimited, JsonLines, Lines, in_chunks
from jaxlm.text.readers.json_files import is_array
from jaxlm.text.readers.kinds import kind_of
from jaxlm.text.readers.sources import Input
from jaxlm.text.readers.streams import File

Reader = Lines | Parquet
_READERS: dict[str, type[Reader]] = {"jsonl": JsonLines, "csv": Delimited, "tsv": Delimited}
_READERS |= dict.fromkeys(("text", "labelled", "kaldi"), Lines)


def _kind(file: File, data: DataSettings, column_is_given: bool) -> str:
    """A fault among the first lines is one record's, and is found again when that is read."""
    try:
        return kind_of(file, data, not column_is_given)
    except FileError as error:
        if error.row is None:
            raise
        return "text"


def _is_one_array(file: File, data: DataSettings) -> bool:
    try:
        return is_array(file, data.encoding)
    except FileError:  # Likewise.
        return False


def can_print(given: Input) -> bool:
    """Whether its records are whole lines of text, with more in them than what is scored."""
    return all(
        kind in _READERS
        and kind != "text"
        and (file.copy is not None or file.path.is_file())
        and not (kind == "jsonl" and _is_one_array(file, given.data))
        for file, kind in given.kinds.items()
    )


def open_records(file: File, data: DataSettings, column_is_given: bool) -> Reader:
    kind = _kind(file, data, column_is_given)
    if kind == "parquet":
        return Parquet(file, kind, data)
    if kind in ("xlsx", "lexicon") or (kind == "jsonl" and _is_one_array(file, data)):
        raise FileError(file, "cannot be filtered; save it as JSON Lines, CSV or Parquet")
    return _READERS[kind](file, kind, data)


def print_passing(judge: Judge, given: Input) -> tuple[int, int]:
    """Returns how many records were printed, and how many read. A damaged one stops it."""
    kept = total = 0
    for file, kind in given.kinds.items():
        reader = _READERS[kind](file, kind, given.data)
        with reader.writing(sys.stdout.buffer) as write:
            for records in in_chunks(reader.records()):
                verdicts = judge([record.text for record in records])
                for record, verdict in zip(records, verdicts, strict=True):
                    if record.fault or verdict.fault:
                        fault = record.fault or f"{record.place}: {verdict.fault}"
                        raise UsageError(f"{fault}; jaxlm filter sets such records aside")
                passing = np.flatnonzero(judge.passes(np.array(list(map(judge.cost, verdicts)))))
                write([records[index] for index in passing], None)
                kept += len(passing)
                total += len(records)
    return kept, total
