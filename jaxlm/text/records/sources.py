"""The text of a split or of a command's input, wherever and however it is kept."""

import dataclasses
import hashlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import IN_MEMORY
from jaxlm.errors import FileError, Place, UsageError
from jaxlm.files import as_url, several_names
from jaxlm.text.records.cells import field_text, make_field, named_classes
from jaxlm.text.records.columns import Columns, NoColumn
from jaxlm.text.records.decoding import Text, lines, text_chunks
from jaxlm.text.records.delimited import delimited_reader
from jaxlm.text.records.json_files import json_reader
from jaxlm.text.records.kinds import TABLES, kind_of
from jaxlm.text.records.lexicons import Lexicon
from jaxlm.text.records.line_formats import Keyed, Labelled, Lines, lines_of, without_titles
from jaxlm.text.records.listing import find_files, list_files
from jaxlm.text.records.reader import Reader, ReadingNotes, Record
from jaxlm.text.records.streams import BULK, File
from jaxlm.text.records.tables import Grid, Objects

_SETTINGS = ("format", "encoding", "text_column", "label_column", "header", "drop_titles")


class Source:
    """Files, a TFDS split, or Python objects. It can be read any number of times."""

    _has_whole_files = True  # In a folder for each class, each plain file is one record.

    def __init__(
        self,
        given: Any,
        data: DataSettings,
        name: str = "the given text",
        has_options: bool = False,
    ) -> None:
        """`name` is for messages about text that has no name of its own.

        It `has_options` if it was given to a command or a method, and not in a config.
        """
        self.data = data
        self.name = name
        self.notes = ReadingNotes(has_options)
        self.files: list[File] = []
        self.dataset: Any = None
        self.objects: Any = None
        if isinstance(given, str) and given == IN_MEMORY:
            raise UsageError(
                f"{name} was given from Python, so the run folder does not have it; "
                "give the text again"
            )
        paths = several_names(given)
        if not paths and isinstance(given, str | os.PathLike):
            paths = [os.fspath(given)]
        if isinstance(given, str) and given.startswith("tfds:"):
            from jaxlm.text.records.tfds import Dataset  # It is slow to import.

            self.name = given
            self.dataset = Dataset(given)
        elif isinstance(given, File):
            self.name = str(given)
            self.files = [given]
        elif paths:
            found = (_without_kaldi_extras(find_files(path, data.has_classes)) for path in paths)
            self.files = [self._readable(file) for files in found for file in files]
            self.name = ", ".join(str(File(Path(path), url=as_url(path))) for path in paths)
        elif has_rows(given) and not isinstance(given, Mapping | bytes):
            self.objects = list(given) if isinstance(given, Iterator) else given
        else:
            raise FileError(
                name, f"is a {type(given).__name__}; give a path, a list of texts or a data frame"
            )

    @classmethod
    def joined(cls, several: Sequence[Any], data: DataSettings) -> "Source":
        """What a command or a method was given, as one text."""
        if len(several) == 1:
            given = list(several) if isinstance(several[0], Mapping) else several[0]
        elif all(isinstance(one, str | os.PathLike) for one in several):
            given = list(map(Path, several))
        else:
            raise UsageError("several texts must all be files; join lists or data frames into one")
        return cls(given, data, has_options=True)

    def _readable(self, file: File) -> File:
        return file.spooled() if file.is_pipe else file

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
            ending = file.name.rpartition(".")[2]
            digest.update(f"{file.name == 'text'} {bool(file.folder)} {ending} {content}".encode())
        return digest.hexdigest()

    def format_of(self, file: File) -> str:
        return kind_of(file, self.data)

    def readers(self) -> Iterator[Reader]:
        """One for each file or sheet. Their records are all that is stored, damaged ones too."""
        self.notes = self.notes.afresh()
        if self.dataset is not None:
            rows = _numbered(self.dataset.items())
            classes = self.dataset.classes()
            yield Objects(self.name, rows, self.data, self.notes, None, "example", classes)
        elif not self.files:
            yield object_reader(self.name, self.objects, self.data, self.notes)
        for file in self.files:
            yield from self.file_readers(file, self.format_of(file))

    def file_readers(self, file: File, kind: str) -> Iterator[Reader]:
        # These two are slow to import.
        if kind == "xlsx":
            from jaxlm.text.records.workbooks import sheet_readers

            yield from sheet_readers(file, self.data, self.notes)
        elif kind == "parquet":
            from jaxlm.text.records.parquet import Parquet

            yield Parquet(file, self.data, self.notes)
        elif kind == "text" and file.folder and self._has_whole_files:
            yield WholeFile(file, self.data.encoding)
        else:
            yield self._text_reader(Text(file, self.data.encoding), kind)

    def _text_reader(self, text: Text, kind: str) -> Reader:
        if kind in ("csv", "tsv"):
            return delimited_reader(text, "," if kind == "csv" else "\t", self.data, self.notes)
        if kind == "jsonl":
            return json_reader(text, self.data, self.notes)
        if kind == "lexicon":
            self.notes.remark("each line is a word and its phones", True)
            return Lexicon(*lines_of(text))
        if kind == "text":
            return Lines(*lines_of(text))
        return (Keyed if kind == "kaldi" else Labelled)(text, self.notes)

    def records(self, keep_blanks: bool = False, keep_rows: bool = False) -> Iterator[Record]:
        """The rows or lines that are data. A damaged one is refused.

        With `keep_rows`, a record's `row` is a mapping by column, or None if it has no columns.
        """

        def of(reader: Reader) -> Iterator[Record]:
            records = sound_records(reader, None if keep_blanks else self.notes)
            return (with_named_row(reader, record) for record in records) if keep_rows else records

        return itertools.chain.from_iterable(map(of, self.readers()))

    def columns(self, usual: Iterable[str]) -> Columns | None:
        """Those of the first table, whose header is known by having some of the `usual` names."""
        self.data = self.data.replace(label_column=",".join(filter(None, usual)))
        return getattr(next(self.readers(), None), "columns", None)

    def pieces(self) -> Iterator[str | list[str]]:
        """The text alone, a record to a line.

        Plain files come in chunks, so their lines may be of any length.
        """
        self.notes = self.notes.afresh()
        if not self.files:
            yield from map(as_line, self.records())
        for file in self.files:
            kind = self.format_of(file)
            if kind == "text":
                chunks = text_chunks(file, self.data.encoding)
                yield from without_titles(chunks, self.notes) if self.data.drop_titles else chunks
                continue
            for reader in self.file_readers(file, kind):
                yield from map(as_line, sound_records(reader, self.notes))

    def place(self, line: int) -> Place:
        """Where a line of `pieces` came from, counting from 1."""
        return Place(self.name, line)


class WholeFile(Reader):
    """A plain file as one text, whose label is its folder."""

    def __init__(self, file: File, encoding: str) -> None:
        self._place = Place(str(file))
        self._text = " ".join(lines(file, encoding))
        self._labels = (file.folder.strip(),)

    def records(self) -> Iterator[Record]:
        yield Record(self._place, (make_field(self._text, self._place),), self._labels)


def sound_records(reader: Reader, notes: ReadingNotes | None = None) -> Iterator[Record]:
    """A reader's data, up to any damage. Rows with no text are skipped if there are `notes`."""

    def is_wanted(record: Record) -> bool:
        reason = "" if record.text.strip() else reader.why_skipped(record)
        if notes and reason:
            notes.skipped[reason] += 1
        return not reason

    records = filter(is_data, reader.records())
    return filter(is_wanted, records) if notes else records


def is_data(record: Record) -> bool:
    """A damaged record is refused. An object that lacks the text's key only has no text."""
    if record.fault and not isinstance(record.fault, NoColumn):
        raise record.fault
    return bool(record.fields)


def with_named_row(reader: Reader, record: Record) -> Record:
    row = reader.by_name(record.row) if isinstance(reader, Grid) else record.row
    return record._replace(row=row if isinstance(row, Mapping) else None)


def object_reader(name: str, given: Any, data: DataSettings, notes: ReadingNotes) -> Objects:
    """For a list or an iterator, or for a table of pandas, Polars, Arrow or Hugging Face."""
    features: Any = getattr(getattr(given, "features", None), "to_dict", dict)()
    return Objects(name, _numbered(frame_rows(given)), data, notes, classes=named_classes(features))


def _numbered(values: Iterable[Any]) -> Iterator[tuple[int, Any, None]]:
    return ((number, value, None) for number, value in enumerate(values, 1))


def has_rows(given: Any) -> bool:
    """Arrow's tables are not iterable."""
    return isinstance(given, Iterable) or hasattr(given, "columns")


def frame_rows(given: Any) -> Iterable[Any]:
    """A data frame's rows, as dictionaries. Anything else stays as it is."""
    if hasattr(given, "itertuples"):
        names = [str(name) for name in given.columns]
        return (
            dict(zip(names, row, strict=True)) for row in given.itertuples(index=False, name=None)
        )
    if hasattr(given, "iter_rows"):
        return given.iter_rows(named=True)
    return given.to_pylist() if hasattr(given, "to_pylist") else given


def as_line(record: Record) -> str | list[str]:
    """A record's fields, joined into one line or one list of tokens."""
    if all(isinstance(field, str) for field in record.fields):
        return " ".join(map(field_text, record.fields)) + "\n"
    return [
        token
        for field in record.fields
        for token in (field.split() if isinstance(field, str) else field)
    ]


def _without_kaldi_extras(files: list[File]) -> list[File]:
    """Of a Kaldi data folder, only `text` is text."""
    kaldi = {file.place.parent for file in files if file.name in ("wav.scp", "utt2spk")}
    if not kaldi:
        return files
    return [file for file in files if file.name == "text" or kaldi.isdisjoint(file.place.parents)]


def input_settings(data: DataSettings, format: str | None, text_column: str | None) -> DataSettings:
    """A run's settings, for new input.

    Its `data.format` was that of other files, unless it forbade guessing. So was its encoding.
    """
    kept = "text" if data.format == "text" and text_column is None else "auto"
    encoding = data.encoding if data.encoding.startswith("auto") else f"auto,{data.encoding}"
    data = data.replace(format=format or kept, encoding=encoding, label_column=None)
    return data.unless_given(text_column=text_column)


class Input(Source):
    """The files that a command answers, record by record.

    Lines from standard input are read as they come, so there may be any number of them.
    """

    _has_whole_files = False

    def __init__(self, given: Path | File, data: DataSettings, has_columns: bool = False) -> None:
        """`data.text_column` makes it a table only if the user said that it `has_columns`."""
        self._may_be_lines = not has_columns
        self.kinds: dict[File, str] = {}
        self._text: Text | None = None
        self._last_line: int | None = None
        super().__init__(given, data, has_options=True)
        for file in self.files:
            if file not in self.kinds:
                self.kinds[file] = kind_of(file, data, self._may_be_lines)

    def _readable(self, file: File) -> File:
        """A pipe is copied to disk, unless its beginning shows that it has lines."""
        kind = self.data.format
        if not file.is_pipe:
            return file
        if str(file.path) == "-" and kind == "auto":
            kind = "text" if sys.stdin.isatty() else self._kind_of_beginning(file)
        if kind in (*TABLES, "auto"):
            return file.spooled()
        self.kinds[file] = kind
        return file

    def _kind_of_beginning(self, file: File) -> str:
        """From the bytes that are ready, which stay to be read. `auto` if they are too few."""
        ready = sys.stdin.buffer.peek()  # type: ignore[union-attr]
        whole_lines = ready[: ready.rfind(b"\n") + 1]
        if len(ready) >= BULK and not whole_lines:
            return "auto"
        beginning = dataclasses.replace(file, copy=whole_lines or ready)
        try:
            return kind_of(beginning, self.data, self._may_be_lines)
        except UsageError:
            return "auto"

    def format_of(self, file: File) -> str:
        return self.kinds[file]

    def _text_reader(self, text: Text, kind: str) -> Reader:
        reader = super()._text_reader(text, kind)
        if text.file.is_pipe and not (str(text.file.path) == "-" and sys.stdin.seekable()):
            self._text = text
            reader.rows = map(self._noting_line, reader.rows)
        return reader

    def _noting_line(self, row: Any) -> Any:
        self._last_line = row[0]
        return row

    @property
    def is_table(self) -> bool:
        return all(kind in TABLES for kind in self.kinds.values())

    def caught_up(self) -> bool:
        """Whether the writer may be waiting for an answer to the records so far."""
        return self._text is not None and self._text.lines_read == self._last_line
