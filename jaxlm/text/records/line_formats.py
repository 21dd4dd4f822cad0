"""Readers of a record on each line: plain text, or text with labels or an id."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxlm.errors import FileError, Place
from jaxlm.text.records.decoding import Row, Text
from jaxlm.text.records.reader import Reader, ReadingNotes, Record

_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")
_LONGEST_TITLE = 1000
_TITLE = re.compile(rf"\n ?= [^\n]{{1,{_LONGEST_TITLE}}} = ?(?=\n)")


def lines_of(text: Text) -> tuple[str, Iterator[Row], Text]:
    """What a reader of a record on each line is made from."""
    return str(text.file), text.checked_lines(), text


def is_fasttext(sample: list[str]) -> bool:
    marked = [
        "__label__" in line and bool(_FASTTEXT.search(line)) for line in sample if line.strip()
    ]
    return 2 * sum(marked) > len(marked)


class Lines(Reader):
    """Plain text, whose blank lines count too. Nothing in a line needs to be looked at."""

    def records(self) -> Iterator[Record]:
        name = self.name
        for number, line, stored in self.rows:
            if isinstance(line, str):
                yield Record(Place(name, number), (line,), (), None, stored)
            else:
                yield Record(Place(name, number), ("",), (), None, stored, line)

    def why_skipped(self, record: Record) -> str:
        return ""


class Labelled(Reader):
    """`0 text`, `LOC:city text`, or fastText's lines, which have `__label__x` anywhere in them."""

    def __init__(self, text: Text, notes: ReadingNotes) -> None:
        super().__init__(*lines_of(text))
        sample = text.head.split("\n", 500)[:500]
        self._is_fasttext = is_fasttext(sample) or bool(_FASTTEXT.match(text.head))
        where = "each __label__ word" if self._is_fasttext else "the first word of each line"
        notes.remark(f"{where} is a label ({notes.setting('format')}=text keeps it)")

    def cells(self, value: str, place: Place) -> Sequence[Any]:
        if self._is_fasttext:
            return [_FASTTEXT.sub("", value).strip(), _FASTTEXT.findall(value)]
        words = value.split(None, 1)
        return ["".join(words[1:]), words[:1]]

    def why_skipped(self, record: Record) -> str:
        return "rows with no text" if record.labels else "empty rows"


def without_labels(line: str) -> str:
    """Less fastText's labels, or else its first word, which is a label."""
    text, count = _FASTTEXT.subn("", line)
    return text.strip() if count else "".join(line.split(None, 1)[1:])


class Keyed(Reader):
    """Kaldi's `utterance-id text`. The id is the label, and an utterance may have no words."""

    def __init__(self, text: Text, notes: ReadingNotes) -> None:
        super().__init__(*lines_of(text))
        self._seen: dict[str, Place] = {}
        self._is_typed = text.file.is_pipe and os.isatty(0)  # Then an id may well come again.
        setting = notes.setting("format")
        self._other_advice = "" if notes.fixed_advice else f", or else set {setting}=text"
        notes.remark(f"the first word of each line is an id ({setting}=text keeps it)", True)

    def cells(self, value: str, place: Place) -> Sequence[Any]:
        if not value.strip():
            return [""]
        key, *text = value.split(None, 1)
        if key in self._seen:
            raise FileError(
                place,
                f"the id {key[:40]} is already on line {self._seen[key].row}; "
                f"each line must start with an id of its own{self._other_advice}",
            )
        # This many show that they are ids, in bounded memory.
        if len(self._seen) < 100_000 and not self._is_typed:
            self._seen[key] = place
        return ["".join(text).strip(), key]

    def why_skipped(self, record: Record) -> str:
        return "" if record.labels else "empty rows"


def without_titles(chunks: Iterable[str], notes: ReadingNotes) -> Iterator[str]:
    """Take WikiText's title lines out of text that comes in chunks of any size."""
    # A title is known by the line end before it, so the first line is lent one.
    held = "\n"
    skip = 1
    for chunk in chunks:
        text, titles = _TITLE.subn("", held + chunk)
        if titles:
            notes.skipped["title lines"] += titles
        last = text.rfind("\n", -_LONGEST_TITLE - 8)
        text, held = (text[:last], text[last:]) if last >= 0 else (text, "")
        if text:
            yield text[skip:]
            skip = 0
    yield held[skip:]
