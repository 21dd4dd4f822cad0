"""Which lines are held out for validation, when the user gives none.

A line's side is drawn from the seed and its own text. So it stays the same when other lines are
added, removed or shuffled, and under every tokenizer.
"""

import functools
import hashlib
import re
import string
from collections.abc import Iterable, Iterator

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place
from jaxlm.text.corpus.cache import Piece
from jaxlm.text.corpus.ids import HELD_OUT
from jaxlm.text.corpus.word_draws import random_bits
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.decoding import normalise
from jaxlm.text.records.sources import Source

_BLANK = 0  # The key of a line with no text.
_MARKS = (string.punctuation + string.whitespace).encode()
_LONG_LINE = 50_000  # Characters. A longer line is divided into stretches, which count as lines.
_STRETCH = re.compile(r".{1000}\S*|.+", re.DOTALL)
_FEW_COPIES = 20


def line_key(line: Piece) -> int:
    """The same for lines that differ only in case, spacing and plain punctuation."""
    text = normalise(field_text(line)).casefold().strip().encode(errors="replace")
    if not text:
        return _BLANK
    letters = text.translate(None, _MARKS) or text
    return int.from_bytes(hashlib.blake2b(letters, digest_size=8).digest())


def draws(keys: Iterable[int], seed: int) -> np.ndarray:
    """For each key, a number from 0 to 1. The lowest are held out."""
    bits, _ = random_bits(np.fromiter(keys, np.uint64), (seed, 7))
    return bits / 2**32


def held_lines(keys: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Marks about `share` of the lines, and at least one. Copies go together.

    Blank lines stay in training, and so does a line whose copies would swamp the held-out ones.
    """
    distinct, inverse, copies = np.unique(keys, return_inverse=True, return_counts=True)
    drawn = draws(distinct, seed)
    drawn[distinct == _BLANK] = np.inf
    is_common = copies > max(_FEW_COPIES, share * len(keys) / 10)
    if np.isfinite(drawn[~is_common]).any():
        drawn[is_common] = np.inf
    held = drawn < share
    if held.sum() == np.count_nonzero(distinct != _BLANK) or not held.any():
        held = drawn == drawn.min()
    return held[inverse]


def each_line(pieces: Iterable[Piece], longest: float = np.inf) -> Iterator[Piece]:
    """Each line with its end, or as ready tokens. One that is over `longest` comes in stretches."""
    begun = ""
    is_long = False
    for piece in pieces:
        if not isinstance(piece, str):
            yield piece
            continue
        *lines, begun = (begun + piece).split("\n")
        for line in lines:
            if is_long or len(line) > longest:
                yield from _STRETCH.findall(f"{line}\n")
            else:
                yield f"{line}\n"
            is_long = False
        if is_long or len(begun) > longest:
            is_long = True
            *stretches, begun = _STRETCH.findall(begun) or [""]
            yield from stretches


class Division:
    """A source's lines, divided before they are tokenized."""

    def __init__(self, whole: Source, data: DataSettings) -> None:
        self.whole = whole
        self.data = data

    def lines(self) -> Iterator[Piece]:
        return each_line(self.whole.pieces(), _LONG_LINE)

    def is_possible(self) -> bool:
        """Whether there are two different lines. This reads no further than the second."""
        seen = {_BLANK}
        for key in map(line_key, self.lines()):
            seen.add(key)
            if len(seen) > 2:
                return True
        return False

    @functools.cached_property
    def held(self) -> np.ndarray:
        keys = np.fromiter(map(line_key, self.lines()), np.uint64)
        return held_lines(keys, self.data.holdout, self.data.split_seed)


class Share(Source):
    """The held-out lines of a source, or the others."""

    def __init__(self, division: Division, is_held: bool) -> None:
        whole = division.whole
        self.division = division
        self.is_held = is_held
        self.data = division.data
        self.notes = whole.notes
        self.name = HELD_OUT.format(whole.name) if is_held else whole.name

    def digest(self) -> str:
        settings = self.is_held, self.data.holdout, self.data.split_seed
        return hashlib.sha256(f"{self.division.whole.digest()} {settings}".encode()).hexdigest()

    def pieces(self) -> Iterator[Piece]:
        is_open = False  # In the middle of a line.
        for is_held, line in zip(self.division.held, self.division.lines(), strict=False):
            if is_held == self.is_held:
                yield line
                is_open = isinstance(line, str) and not line.endswith("\n")
            elif is_open:
                yield "\n"
                is_open = False
        self.notes = self.division.whole.notes

    def place(self, line: int) -> Place:
        mine = np.flatnonzero(self.division.held == self.is_held)
        return self.division.whole.place(int(mine[line - 1]) + 1)
