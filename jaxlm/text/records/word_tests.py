"""Tests of word vectors: pairs with a human score, and analogies."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jaxlm.errors import FileError, Place

_SCORE = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_BAD_SCORE = re.compile(r".*\d.*|-?(nan|inf|infinity)|n/?a|#.*|", re.IGNORECASE)


class Pair(NamedTuple):
    words: list[str]
    score: float


class Analogy(NamedTuple):
    words: list[str]  # The first is to the second as the third is to the fourth.
    section: str


def read_word_test(name: str, lines: Iterable[str]) -> list[Pair] | list[Analogy] | None:
    """None if the lines are neither kind. Blank lines and `#` comments are passed over."""
    every = (
        (number, line.strip())
        for number, line in enumerate(lines, 1)
        if line.strip(" \t,;") and not line.startswith("#")
    )
    first_rows = list(itertools.islice(every, 200))
    rows = itertools.chain(first_rows, every)
    sample = [line for _, line in first_rows]
    if not sample:
        return None
    if 2 * sum(_pair_in(line) is not None for line in sample) >= len(sample):
        return list(_pairs(name, rows))
    if sample[0].startswith(": ") or all(len(line.split()) == 4 for line in sample):
        return list(_analogies(name, rows))
    return None


def _cells(line: str) -> tuple[list[str], str | None]:
    delimiter = next((mark for mark in "\t;," if line.count(mark) >= 2), None)
    return [cell.strip(' "') for cell in line.split(delimiter)], delimiter


def _is_heading(line: str) -> bool:
    """A title, or the columns' names; not a pair whose score is wrong."""
    cells, delimiter = _cells(line)
    return not (delimiter and all(cells[:2]) and _BAD_SCORE.fullmatch(cells[2]))


def _pair_in(line: str) -> Pair | None:
    """In a table the score is the first number after the words, which suits SimLex-999 as it is
    published.
    """
    cells, delimiter = _cells(line)
    has_phrase = any(cell.count(" ") > 2 for cell in cells[:2])
    if not all(cells[:2]) or (delimiter is None and len(cells) != 3) or has_phrase:
        return None
    scores = (float(cell.replace(",", ".")) for cell in cells[2:4] if _SCORE.fullmatch(cell))
    return next((Pair(cells[:2], score) for score in scores if math.isfinite(score)), None)


def _pairs(name: str, rows: Iterable[tuple[int, str]]) -> Iterator[Pair]:
    for index, (number, line) in enumerate(rows):
        pair = _pair_in(line)
        if pair:
            yield pair
        elif index or not _is_heading(line):
            raise FileError(
                Place(name, number), "not two words and a score; correct it, or start it with #"
            )


def _analogies(name: str, rows: Iterable[tuple[int, str]]) -> Iterator[Analogy]:
    section = ""
    for number, line in rows:
        if line.startswith(": "):
            section = line[2:].strip()
        elif len(words := line.split()) == 4:
            yield Analogy(words, section)
        else:
            raise FileError(
                Place(name, number),
                "neither four words nor a `: heading`; correct it, or remove it",
            )
