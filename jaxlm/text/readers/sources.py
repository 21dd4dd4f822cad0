"""The text of a split or of a command's input, wherever and however it is kept."""

import contextlib
import copy
import hashlib
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import IN_MEMORY
from jaxlm.errors import FileError, Place, UsageError
from jaxlm.files import several_names
from jaxlm.text.readers.columns import NoColumn
from jaxlm.text.readers.decoding import line_blocks, lines, take_sample, text_chunks, warn_once
from jaxlm.text.readers.delimited import Row, delimited_rows
from jaxlm.text.readers.json_files import json_values
from jaxlm.text.readers.kinds import GRIDS, TABLES, kind_of
from jaxlm.text.readers.lexicons import lexicon_records
from jaxlm.text.readers.line_formats import kaldi_records, labelled_records, without_titles
from jaxlm.text.readers.parquet import parquet_rows
from jaxlm.text.readers.records import ReadingNotes, Record, make_record, with_class_names
from jaxlm.text.readers.streams import File, find_files, list_files
from jaxlm.text.readers.tables import object_records, table_records
from jaxlm.text.readers.tfds import Dataset
from jaxlm.text.readers.workbooks import workbook_sheets

_SETTINGS = ("format", "encoding", "text_column", "label_column", "header", "drop_titles")


class Source:
    """Files, a TFDS split, or Python objects. It can be read any number of times."""

    def __init__(self, given: Any, data: DataSettings, name: str = "the given text") -> None:
        """`name` is for messages about text that has no name of its own."""
        self.data = data
        self.name = name
        self.notes = ReadingNotes()
        self.files: list[File] = []
        self.dataset: Dataset | None = None
        self.objects: Any = None
        if isinstance(given, str) and given == IN_MEMORY:
            raise UsageError(
                f"{name} was given from Python, so the run folder does not have it; "
                "give the text again"
            )
        if isinstance(given, str) and given.startswith("tfds:"):
            self.name = given
            self.dataset = Dataset(given)
            return
        if isinstance(given, File):
            self.name = str(given)
            self.files = [given]
            return
        paths = several_names(given)
        if not paths and isinstance(given, str | os.PathLike):
            paths = [os.fspath(given)]
        if paths:
            found = (_without_kaldi_extras(find_files(path, data.has_classes)) for path in paths)
            self.files = [_rereadable(file) for files in found for file in files]
            self.name = ", ".join("standard input" if path == "-" else path for path in paths)
        elif isinstance(given, Iterable) and not isinstance(given, Mapping | bytes):
            self.objects = list(given) if isinstance(given, Iterator) else given
        else:
            raise FileError(
                name, f"is a {type(given).__name__}; give a path, a list of texts or a data frame"
            )

    @classmethod
    def joined(cls, several: Sequence[Any], data: DataSettings) -> "Source":
        if len(several) == 1:
            (given,) = several
            return cls([given] if isinstance(given, Mapping) else given, data)
        if not all(isinstance(given, str | os.PathLike) for given in several):
            raise UsageError("several texts must all be files; join lists or data frames into one")
        return cls([Path(given) for given in several], data)

    def digest(self) -> str:
        """Changes whenever the records would."""
        digest = hashlib.sha256(json.dumps([getattr(self.data, key) for key in _SETTINGS]).encode())
        if self.objects is not None:
            for record in self.records():
                digest.update(json.dumps(record.fields).encode())
            digest.update(str(self.notes.summary()).encode())
        if self.dataset is not None:
            digest.update(self.dataset.split.encode())
        for file in list_files(self.dataset.folder) if self.dataset is not None else self.files:
            with file.open(decompress=False) as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
            digest.update(
                (
                    f"{file.name == 'text'} {bool(file.folder)} {file.name.rpartition('.')[2]} "
                    f"{content}"
                ).encode()
            )
        return digest.hexdigest()

    def records(self, keep_blanks: bool = False, keep_rows: bool = False) -> Iterator[Record]:
        """Rows or lines, with any labels.

        In a folder for each class, each plain file is one record.
        """
        self.notes = ReadingNotes(keeps_blanks=keep_blanks, keeps_rows=keep_rows)
        if not self.files:
            yield from object_records(self._items(), self.data, self.notes)
        for file in self.files:
            yield from self._file_records(file, self.format_of(file))

    def columns(self, usual: Iterable[str]) -> list[str]:
        """The names in a table's header, which is known by its having some of the `usual` ones."""
        for name in usual:
            trial = copy.copy(self)
            trial.data = self.data.replace(text_column=name, label_column=None)
            with contextlib.suppress(NoColumn):
                next(trial.records(keep_blanks=True), None)
                return trial.notes.columns
        return []

    def pieces(self) -> Iterator[str | list[str]]:
        """The text alone, a record to a line.

        Plain files come in chunks, so their lines may be of any length.
        """
        self.notes = ReadingNotes()
        if not self.files:
            yield from map(as_line, self.records())
        for file in self.files:
            kind = self.format_of(file)
            if kind == "text":
                chunks = text_chunks(file, self.data.encoding)
                yield from without_titles(chunks, self.notes) if self.data.drop_titles else chunks
            else:
                yield from map(as_line, self._file_records(file, kind))

    def _items(self) -> Iterator[tuple[Place, Any]]:
        if self.dataset is not None:
            return self.dataset.items()
        rows = frame_rows(self.objects)
        return ((Place(self.name, number, "row"), row) for number, row in enumerate(rows, 1))

    def place(self, line: int) -> Place:
        """Where a line of `pieces` came from, counting from 1."""
        return Place(self.name, line)

    def format_of(self, file: File) -> str:
        return kind_of(file, self.data)

    def table(self, file: File, kind: str) -> tuple[str, Iterator[Row]]:
        """The delimiter and every row of a CSV or TSV file."""
        rows = lines(file, self.data.encoding)
        return delimited_rows(
            str(file), take_sample(rows, len), rows, "," if kind == "csv" else "\t"
        )

    def objects_in(self, file: File, kind: str) -> Iterator[tuple[Place, Any]]:
        """Each value of a JSON file, or row of a Parquet file."""
        return (
            parquet_rows(file)
            if kind == "parquet"
            else json_values(file, self.data.encoding, self.notes)
        )

    def _sheet_records(self, file: File) -> Iterator[Record]:
        sheets = list(workbook_sheets(file, self.data, self.notes))
        for title, rows in sheets:
            name = f"{file}, sheet {title!r}" if sheets[1:] else str(file)
            yield from table_records(name, rows, self.data, self.notes)

    def _file_records(self, file: File, kind: str) -> Iterator[Record]:
        name = str(file)
        notes = self.notes
        rows = lines(file, self.data.encoding)
        if kind == "xlsx":
            return self._sheet_records(file)
        if kind in GRIDS:
            return table_records(name, self.table(file, kind)[1], self.data, notes)
        if kind in ("jsonl", "parquet"):
            return object_records(self.objects_in(file, kind), self.data, notes)
        if kind != "text":
            return _READERS[kind](name, rows, notes)
        if file.folder:
            return filter(None, [make_record(Place(name), [" ".join(rows)], [file.folder], notes)])
        return (Record(Place(name, number), (line,)) for number, line in enumerate(rows, 1))


def frame_rows(given: Any) -> Iterable[Any]:
    """The rows of a table of pandas, Polars, Arrow or Hugging Face, as dictionaries.

    Anything else stays as it is.
    """
    if hasattr(given, "itertuples"):
        names = [str(name) for name in given.columns]
        return (
            dict(zip(names, row, strict=True)) for row in given.itertuples(index=False, name=None)
        )
    if hasattr(getattr(given, "features", None), "to_dict"):
        return with_class_names(given, given.features.to_dict())
    if hasattr(given, "iter_rows"):
        return given.iter_rows(named=True)
    return given.to_pylist() if hasattr(given, "to_pylist") else given


def as_line(record: Record) -> str | list[str]:
    """A record's fields, joined into one line or one list of tokens."""
    if all(isinstance(field, str) for field in record.fields):
        return " ".join(map(str, record.fields)) + "\n"
    return [
        token
        for field in record.fields
        for token in (field.split() if isinstance(field, str) else field)
    ]


def _without_kaldi_extras(files: list[File]) -> list[File]:
    """Of a Kaldi data folder, only `text` is text."""
    kaldi = {
        str(file).rpartition(os.sep)[0] + os.sep
        for file in files
        if file.name in ("wav.scp", "utt2spk")
    }
    return [file for file in files if file.name == "text" or not str(file).startswith(tuple(kaldi))]


def _rereadable(file: File) -> File:
    return file if file.path.is_file() else file.spooled()


def input_settings(data: DataSettings, format: str | None, text_column: str | None) -> DataSettings:
    """A run's settings, for new input.

    Its `data.format` was that of other files, unless it forbade guessing.
    """
    kept = "text" if data.format == "text" and text_column is None else "auto"
    return data.replace(format=format or kept, label_column=None).unless_given(
        text_column=text_column
    )


class Input:
    """A file, glob, folder or standard input.

    Lines are read as they come, so a pipe may be of any length.
    """

    def __init__(self, path: Path, data: DataSettings, column_is_given: bool = False) -> None:
        """Unless `column_is_given` for this very input, `data.text_column` does not make it a
        table.
        """
        piped = str(path) == "-"
        self.name = "standard input" if piped else str(path)
        self.is_typed = piped and os.isatty(0)
        self._is_live = self.is_typed or (piped and not sys.stdin.seekable())
        self._unanswered = 0  # Lines that have been read, and have not yet been given as records.
        self.data = data.replace(encoding="auto") if piped else data
        self.kinds = dict(
            self._with_kind(file, not column_is_given)
            for file in find_files(path, data.has_classes)
        )

    def _with_kind(self, file: File, may_be_lines: bool) -> tuple[File, str]:
        if str(file.path) != "-":
            file = file if file.path.is_file() or self.data.format == "text" else file.spooled()
            return file, kind_of(file, self.data, may_be_lines)
        kind = "text" if self.data.format == "auto" else self.data.format
        if self.data.format == "auto" and not self.is_typed:
            try:
                kind = kind_of(file.beginning(), self.data, may_be_lines)
            except UsageError:
                # If the cut is not to blame, reading the lines finds the fault again.
                kind = "text"
        return file.spooled() if kind in TABLES else file, kind

    @property
    def is_table(self) -> bool:
        return all(kind in TABLES for kind in self.kinds.values())

    def source(self, file: File) -> Source:
        """One of the files, read as training would."""
        return Source(file, self.data.replace(format=self.kinds[file]))

    def caught_up(self) -> bool:
        """Whether the writer may be waiting for an answer to the records so far, before it sends
        another.
        """
        return self._is_live and not self._unanswered and not self.is_table

    def records(self, keep_rows: bool = False) -> Iterator[Record]:
        """Blank lines, and a table's rows with no text, are records too."""
        for file, kind in self.kinds.items():
            if kind in TABLES:
                yield from self.source(file).records(keep_blanks=True, keep_rows=keep_rows)
                continue
            for record in self._line_records(file, kind):
                self._unanswered -= 1
                yield record

    def _line_records(self, file: File, kind: str) -> Iterator[Record]:
        name = str(file)
        notes = ReadingNotes(keeps_blanks=True)
        blocks = filter(None, self._blocks(file))
        first = next(blocks, [])
        lines = itertools.chain(first, itertools.chain.from_iterable(blocks))
        if kind == "text":
            return (Record(Place(name, number), (line,)) for number, line in enumerate(lines, 1))
        if kind == "lexicon":
            return lexicon_records(name, lines, notes)
        if self.is_typed:  # Each stands alone, so an id may be typed again.
            return (record for line in lines for record in _READERS[kind](name, [line], notes))
        if self.data.format == "auto":
            left_out = "utterance ids" if kind == "kaldi" else "labels"
            warn_once(
                f"The lines of {name} have {left_out}, which are left out; "
                "--format=text keeps them."
            )
        if kind == "kaldi":
            return kaldi_records(name, lines, notes)
        return labelled_records(name, lines, notes, len(first) if self._is_live else None)

    def _blocks(self, file: File) -> Iterator[list[str]]:
        for block in line_blocks(file, self.data.encoding):
            self._unanswered += len(block)
            yield block


_READERS: dict[str, Callable[..., Iterator[Record]]] = {
    "labelled": labelled_records,
    "kaldi": kaldi_records,
    "lexicon": lexicon_records,
}
