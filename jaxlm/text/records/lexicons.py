"""Pronouncing dictionaries, as CMUdict, Kaldi and the Montreal Forced Aligner have them."""

import itertools
import re
from collections.abc import Iterator, Sequence

from jaxlm.errors import FileError, Place
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.reader import Reader, Record

_COMMENT = re.compile(r"^;;;.*|^#+(\s.*)?$|\s#(\s.*)?$")
_VARIANT = re.compile(r"(?<=\S)\(\d+\)$")
# Before the phones there may be a probability, and three more numbers about silence.
_TABBED = re.compile(r"([^\t]+)\t+((?:[\d.]+(?:e-?\d+)?\t){0,4})([^\t]+)")
_SPACED = re.compile(r"(\S+)\s+((?:(?:\d*\.\d+(?:e-?\d+)?|\de-\d+|1)\s+){0,4})(.+)")
_LONGEST_PHONE = 8


def _entry(line: str) -> re.Match[str] | None:
    """Its word, any numbers, and its phones."""
    return _TABBED.fullmatch(line) or _SPACED.fullmatch(line)


def _without_comment(line: str) -> str:
    return _COMMENT.sub("", line).strip()


def is_lexicon(sample: list[str]) -> bool:
    """Whether these lines are one, and are not just a table of two columns."""
    lines = list(filter(None, map(_without_comment, sample)))
    entries = list(filter(None, map(_entry, lines)))
    phones = [phone for entry in entries for phone in entry[3].split()]
    if not entries or len(entries) < 0.9 * len(lines) or max(map(len, phones)) > _LONGEST_PHONE:
        return False
    are_phones = len("".join(phones)) <= 3 * len(phones) and len(set(phones)) < 0.7 * len(phones)
    are_words = 2 * len({entry[1] for entry in entries}) > len(entries)
    tabs = {line.count("\t") for line in lines}
    has_numbers = 2 * sum("." in entry[2] for entry in entries) > len(entries)
    has_comments = any(line.startswith((";;;", "# ")) for line in sample)
    return are_words and are_phones and (0 in tabs or has_numbers or (has_comments and tabs == {1}))


class Lexicon(Reader):
    text_count = 2

    def cells(self, value: str, place: Place) -> Sequence[str]:
        text = _without_comment(value)
        entry = _entry(text)
        if text and not entry:
            raise FileError(place, "a word has no phones; add them, or remove it")
        return [entry[1].strip(), entry[3].strip()] if entry else []


def without_variant_marks(records: Iterator[Record]) -> Iterator[Record]:
    """Where the sources are single words, `read(2)` is `read` again."""
    sample = list(itertools.islice(records, 500))
    single = sum(len(field_text(record.fields[0]).split()) == 1 for record in sample)
    for record in itertools.chain(sample, records):
        source, *others = record.fields
        if single >= 0.9 * len(sample) and others and isinstance(source, str):
            yield record._replace(fields=(_VARIANT.sub("", source.rstrip()), *others))
        else:
            yield record
