"""Lines with something in front of the text: labels, or a Kaldi utterance id."""

import re
from collections.abc import Iterable, Iterator

from jaxlm.errors import FileError, Place
from jaxlm.text.readers.records import ReadingNotes, Record, make_record

_FASTTEXT = "__label__"
_FEWEST_TO_GUESS = 10
_LONGEST_TITLE = 1000
_TITLE = re.compile(rf"\n ?= [^\n]{{1,{_LONGEST_TITLE}}} = ?(?=\n)")


def sniff_line_format(name: str, sample: list[str]) -> str:
    """ "labelled", "kaldi" or "text", from a file's name and first lines. Every one of them must fit."""
    rows = [line.split(None, 1) for line in sample if line.strip()]
    firsts = [row[0] for row in rows]
    if firsts and all(first.startswith(_FASTTEXT) for first in firsts):
        return "labelled"
    if firsts and name == "text" and all(re.search(r"[\d_-]", first) for first in firsts):
        return "kaldi"
    if len(firsts) >= _FEWEST_TO_GUESS:
        if all(re.fullmatch(r"[A-Z]+:[a-z]+", first) for first in firsts):
            return "labelled"
        numbers = all(re.fullmatch(r"[-+]?\d{1,2}", first) for first in firsts) and 3 * len(set(firsts)) <= len(firsts)
        if numbers and 2 * sum(bool(re.search(r"[^\W\d]", row[-1])) for row in rows) > len(rows):
            return "labelled"
    return "text"


def labelled_records(name: str, lines: Iterable[str], notes: ReadingNotes) -> Iterator[Record]:
    """`0 text`, `LOC:city text`, or fastText's `__label__a __label__b text`."""
    notes.remark("the first word of each line is a label (data.format=text keeps it)")
    fasttext = None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            notes.skipped["empty rows"] += 1
            continue
        marked = re.match(rf"(?:\s*{_FASTTEXT}\S+)+", line)
        fasttext = bool(marked) if fasttext is None else fasttext
        if fasttext:
            labels = [word.removeprefix(_FASTTEXT) for word in marked[0].split()] if marked else []
            texts = [line[marked.end() if marked else 0 :].lstrip()]
        else:
            label, *texts = line.split(None, 1)
            labels = [label]
        if record := make_record(Place(name, number), texts, labels, notes):
            yield record


def kaldi_records(name: str, lines: Iterable[str], notes: ReadingNotes) -> Iterator[Record]:
    """`utterance-id text`. The id comes back as the label, and an utterance may have no words."""
    notes.remark("the first word of each line is an utterance id (data.format=text keeps it)")
    seen: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            notes.skipped["empty rows"] += 1
            continue
        utterance, *text = line.split(None, 1)
        if utterance in seen:
            raise FileError(
                Place(name, number),
                f"the id {utterance} is already on line {seen[utterance]}; "
                "each line must start with an id of its own, or else the format is `text`",
            )
        if len(seen) < 100_000:  # Enough to show that these are ids, in bounded memory.
            seen[utterance] = number
        yield Record(Place(name, number), ("".join(text).strip(),), (utterance,))


def without_titles(chunks: Iterable[str], notes: ReadingNotes) -> Iterator[str]:
    """Take WikiText's title lines out of text that comes in chunks of any size."""
    held, skip = "\n", 1  # A title is known by the line end before it, so the first line is lent one.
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
