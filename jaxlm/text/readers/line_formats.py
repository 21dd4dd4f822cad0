"""Lines with something beside the text: labels, or a Kaldi utterance id."""

import itertools
import re
from collections.abc import Iterable, Iterator

from jaxlm.errors import FileError, Place
from jaxlm.text.readers.decoding import take_sample
from jaxlm.text.readers.records import ReadingNotes, Record, make_record

_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")
_LONGEST_TITLE = 1000
_TITLE = re.compile(rf"\n ?= [^\n]{{1,{_LONGEST_TITLE}}} = ?(?=\n)")


def is_fasttext(sample: list[str]) -> bool:
    marked = [
        "__label__" in line and bool(_FASTTEXT.search(line)) for line in sample if line.strip()
    ]
    return 2 * sum(marked) > len(marked)


def labelled_records(
    name: str, lines: Iterable[str], notes: ReadingNotes, ready: int | None = None
) -> Iterator[Record]:
    """`0 text`, `LOC:city text`, or fastText's lines, which have `__label__x` anywhere in them.

    At most the first `ready` lines are read to tell which.
    """
    lines = iter(lines)
    sample = take_sample(itertools.islice(lines, ready), len)
    fasttext = is_fasttext(sample) or bool(_FASTTEXT.match("".join(sample[:1])))
    where = "each __label__ word" if fasttext else "the first word of each line"
    notes.remark(f"{where} is a label (data.format=text keeps it)")
    for number, line in enumerate(itertools.chain(sample, lines), 1):
        if not line.strip() and not notes.keeps_blanks:
            notes.skipped["empty rows"] += 1
            continue
        if fasttext:
            labels = _FASTTEXT.findall(line)
            text = _FASTTEXT.sub("", line).strip()
        else:
            words = line.split(None, 1)
            labels = words[:1]
            text = "".join(words[1:])
        record = make_record(Place(name, number), [text], labels, notes)
        if record:
            yield record


def without_labels(line: str) -> str:
    """Less fastText's labels, or else its first word, which is a label or an id."""
    text, count = _FASTTEXT.subn("", line)
    return text if count else "".join(line.split(None, 1)[1:])


def kaldi_records(name: str, lines: Iterable[str], notes: ReadingNotes) -> Iterator[Record]:
    """`utterance-id text`. The id comes back as the label, and an utterance may have no words."""
    notes.remark("the first word of each line is an utterance id (data.format=text keeps it)")
    seen: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            notes.skipped["empty rows"] += 1
            yield from [Record(Place(name, number), ("",))] * notes.keeps_blanks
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
