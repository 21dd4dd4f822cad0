"""The file that a verb is given, as one record for each line or row."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError
from jaxlm.text.readers.decoding import line_blocks, warn_once
from jaxlm.text.readers.kinds import TABLES, kind_of
from jaxlm.text.readers.line_formats import kaldi_records, labelled_records
from jaxlm.text.readers.records import ReadingNotes, Record
from jaxlm.text.readers.sources import Source
from jaxlm.text.readers.streams import File, find_files


def input_settings(data: DataSettings, format: str | None, text_column: str | None) -> DataSettings:
    """A run's settings, for new input. Its `data.format` was that of other files, unless it forbade guessing."""
    kept = "text" if data.format == "text" and text_column is None else "auto"
    return data.replace(format=format or kept, label_column=None).unless_given(text_column=text_column)


class Input:
    """A file, glob, folder or standard input. Lines are read as they come, so a pipe may be of any length."""

    def __init__(self, path: Path, data: DataSettings, column_is_given: bool = False) -> None:
        """Unless `column_is_given` for this very input, `data.text_column` does not make it a table."""
        piped = str(path) == "-"
        self.name, self.is_typed = "standard input" if piped else str(path), piped and os.isatty(0)
        self._is_live = self.is_typed or (piped and not sys.stdin.seekable())
        self._unanswered = 0  # Lines that have been read, and have not yet been given as records.
        self.data = data.replace(encoding="auto") if piped else data
        self.kinds = dict(self._with_kind(file, not column_is_given) for file in find_files(path, data.has_classes))

    def _with_kind(self, file: File, may_be_lines: bool) -> tuple[File, str]:
        if str(file.path) != "-":
            file = file if file.path.is_file() or self.data.format == "text" else file.spooled()
            return file, kind_of(file, self.data, may_be_lines)
        kind = "text" if self.data.format == "auto" else self.data.format
        if self.data.format == "auto" and not self.is_typed:
            try:
                kind = kind_of(file.beginning(), self.data, may_be_lines)
            except UsageError:  # If the cut is not to blame, reading the lines finds the fault again.
                kind = "text"
        return file.spooled() if kind in TABLES else file, kind

    @property
    def is_table(self) -> bool:
        return all(kind in TABLES for kind in self.kinds.values())

    def source(self, file: File) -> Source:
        """One of the files, read as training would."""
        return Source(file, self.data.replace(format=self.kinds[file]))

    def caught_up(self) -> bool:
        """Whether the writer may be waiting for an answer to the records so far, before it sends another."""
        return self._is_live and not self._unanswered and not self.is_table

    def records(self) -> Iterator[Record]:
        """Blank lines, and a table's rows with no text, are records too."""
        for file, kind in self.kinds.items():
            if kind in TABLES:
                yield from self.source(file).records(keep_blanks=True)
                continue
            for record in self._line_records(file, kind):
                self._unanswered -= 1
                yield record

    def _line_records(self, file: File, kind: str) -> Iterator[Record]:
        name, notes, blocks = str(file), ReadingNotes(keeps_blanks=True), filter(None, self._blocks(file))
        first = next(blocks, [])
        lines = itertools.chain(first, itertools.chain.from_iterable(blocks))
        if kind == "text":
            return (Record(Place(name, number), (line,)) for number, line in enumerate(lines, 1))
        if self.is_typed:  # Each stands alone, so an id may be typed again.
            return (record for line in lines for record in _READERS[kind](name, [line], notes))
        if self.data.format == "auto":
            left_out = "utterance ids" if kind == "kaldi" else "labels"
            warn_once(f"The lines of {name} have {left_out}, which are left out; --format=text keeps them.")
        if kind == "kaldi":
            return kaldi_records(name, lines, notes)
        return labelled_records(name, lines, notes, len(first) if self._is_live else None)

    def _blocks(self, file: File) -> Iterator[list[str]]:
        for block in line_blocks(file, self.data.encoding):
            self._unanswered += len(block)
            yield block


_READERS: dict[str, Callable[..., Iterator[Record]]] = {"labelled": labelled_records, "kaldi": kaldi_records}
