"""Back-off n-gram models in the ARPA text format.

An n-gram is known by a 64-bit hash, and takes 16 bytes.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import FileError, Place
from jaxlm.text.records.decoding import normalise, without_case

START = "<s>"
END = "</s>"
UNKNOWN = "<unk>"
# In place of -inf, and for a missing <unk>, as in KenLM. It is a logarithm to base 10.
_LOWEST = -100.0
_BLOCK_LINES = 2**16
_MOST_HEADER_LINES = 1000
_AGAIN = "copy or build the model again"


class _Order(NamedTuple):
    """The n-grams of one length, by rising key."""

    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray


def _extended(keys: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The keys of these n-grams with one more word after each."""
    mixed = (keys + words.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)


class Arpa:
    def __init__(self, name: str, lines: Iterable[str]) -> None:
        self.name = name
        self.words = list[str]()
        self._orders = []
        rows = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        for length, count in enumerate(self._counts(rows), 1):
            if length > 1:
                self._expect(rows, f"\\{length}-grams:")
            self._orders.append(self._read_order(rows, length, count))
        self._expect(rows, "\\end\\")
        numbered = list(enumerate(self.words))[::-1]
        self._exact = {normalise(w): i for i, w in numbered} | {w: i for i, w in numbered}
        self._folded = {without_case(w): i for i, w in numbered}
        if not {START, END} <= self._folded.keys():
            raise FileError(
                name,
                f"has no {START} or no {END}; build it with marks at each sentence's start and end",
            )
        self.start = self._folded[START]
        self.end = self._folded[END]
        self.unknown = self._folded.get(UNKNOWN, len(self.words))

    def _counts(self, rows: Iterator[tuple[int, str]]) -> list[int]:
        counts = []
        for _, line in itertools.islice(rows, _MOST_HEADER_LINES):
            found = re.fullmatch(r"\s*ngram\s+\d+\s*=\s*(\d+)\s*", line)
            if found:
                counts.append(int(found[1]))
            elif counts and counts[0] and line.strip() == "\\1-grams:":
                return counts
        raise FileError(
            self.name,
            "does not begin as an ARPA file does, with its counts; give the model as ARPA text",
        )

    def _expect(self, rows: Iterator[tuple[int, str]], mark: str) -> None:
        number, line = next(rows, (None, ""))
        if line.strip() != mark:
            problem = f"expected {mark} here, by the header's counts" if number else "is cut short"
            raise FileError(Place(self.name, number), f"{problem}; {_AGAIN}")

    def _read_order(self, rows: Iterator[tuple[int, str]], length: int, count: int) -> _Order:
        import pyarrow as pa
        import pyarrow.compute as pc

        parts = [_Order(np.zeros(0, np.uint64), *np.zeros((2, 0), np.float32))]
        known = pa.array(self.words, pa.string())
        for start in range(0, count, _BLOCK_LINES):
            wanted = min(count - start, _BLOCK_LINES)
            block = list(itertools.islice(rows, wanted))
            if len(block) < wanted:
                raise FileError(self.name, f"is cut short, among its {length}-grams; {_AGAIN}")
            fields = _fields(pa.array([line for _, line in block]))
            firsts = fields.offsets.to_numpy()[:-1]
            extra = np.diff(fields.offsets) - length - 1
            self._check(
                block,
                (extra == 0) | (extra == 1),
                f"expected a probability, {length} words and any back-off",
            )
            keys = np.zeros(wanted, np.uint64)
            backoffs = np.zeros(wanted, np.float32)
            for words in (fields.values.take(firsts + place) for place in range(1, length + 1)):
                if length > 1:
                    ids = pc.index_in(words, known).fill_null(-1).to_numpy()
                else:
                    ids = start + np.arange(wanted)
                self._check(block, ids >= 0, "has a word that the 1-grams lack")
                self.words += words.to_pylist() if length == 1 else ()
                keys = _extended(keys, ids)
            log_probs = _numbers(fields.values.take(firsts))
            backoffs[extra == 1] = _numbers(fields.values.take(firsts[extra == 1] + length + 1))
            self._check(
                block,
                (log_probs < 1e-4) & np.isfinite(backoffs),
                "has a number that is no log-probability",
            )
            parts.append(_Order(keys, log_probs, backoffs))
        keys, log_probs, backoffs = map(np.concatenate, zip(*parts, strict=True))
        keys, first = np.unique(keys, return_index=True)
        return _Order(keys, log_probs[first], backoffs[first])

    def _check(self, block: list[tuple[int, str]], sound: np.ndarray, problem: str) -> None:
        if not sound.all():
            raise FileError(Place(self.name, block[sound.argmin()][0]), f"{problem}; {_AGAIN}")

    def ids(self, words: Iterable[str]) -> np.ndarray:
        """A word that the model lacks as it is spelt is looked up in any letter case."""
        found = (
            self._exact[w] if w in self._exact else self._folded.get(without_case(w), self.unknown)
            for w in words
        )
        return np.fromiter(found, np.int64)

    def log_probs(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """The natural log-probability of each line's ids and then of its end, line after line."""
        ids = np.concatenate([part for line in lines for part in ([self.start], line, [self.end])])
        depth = np.concatenate([np.arange(len(line) + 2) for line in lines])
        keys = np.zeros(len(ids), np.uint64)
        result = np.full(len(ids), _LOWEST)
        backoffs = np.zeros(len(ids))
        for before, order in enumerate(self._orders):
            keys = _extended(np.roll(keys, 1), ids)
            result = result + np.roll(backoffs, 1)
            places = np.searchsorted(order.keys, keys)
            backoffs = np.zeros(len(ids))
            found = np.flatnonzero((places < len(order.keys)) & (depth >= before))
            found = found[order.keys[places[found]] == keys[found]]
            result[found] = order.log_probs[places[found]]
            backoffs[found] = order.backoffs[places[found]]
        return result[depth > 0] * math.log(10)

    def totals(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """The natural log-probability of each whole line."""
        starts = np.cumsum([0, *(len(line) + 1 for line in lines[:-1])])
        return np.add.reduceat(self.log_probs(lines), starts)


def _fields(lines: Any) -> Any:
    """As in KenLM, only spaces and tabs part them. A word may hold any other white space."""
    import pyarrow.compute as pc

    lines = pc.ascii_trim(lines, " \t\r\n")
    if pc.any(pc.match_substring_regex(lines, r"[\f\v]")).as_py():
        return pc.split_pattern_regex(lines, r"[ \t]+")
    return pc.ascii_split_whitespace(lines)  # The same, and quicker.


def _numbers(texts: Any) -> np.ndarray:
    """NaN for any text that is not a number."""
    import pyarrow.compute as pc

    is_number = pc.match_substring_regex(
        texts, r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$", ignore_case=True
    )
    return np.maximum(
        pc.if_else(is_number, texts, "nan").cast("float32").to_numpy(), np.float32(_LOWEST)
    )
