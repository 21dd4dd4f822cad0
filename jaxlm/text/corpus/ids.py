"""A split as vocabulary ids: a view of the token cache, or of some stretches of it."""

import dataclasses
import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxlm.errors import FileError, Place, Quoting
from jaxlm.text.corpus.cache import Tokens, cached_tokens
from jaxlm.text.corpus.vocabulary import MISSING, Vocabulary, not_in_list
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.rules import Tokenizer

HELD_OUT = "the held-out share of {}"  # Its name in messages.
_STRETCHES = 400  # The held-out share is drawn from about this many stretches of the text.
# A stretch is cut in mid-line only if the line goes on for more tokens than this.
_LONG_LINE = 10_000


@dataclasses.dataclass(frozen=True)
class Part:
    """Some stretches of a cached source.

    Each row of `spans` is (a, b), and covers positions a + 1 to b.
    """

    name: str
    tokens: Tokens
    spans: np.ndarray
    counts: np.ndarray  # How often each of the source's types occurs here.
    source: Source

    def select(self, chosen: np.ndarray) -> "Part":
        """The lines of the whole source that `chosen` marks."""
        ends = np.asarray(self.tokens.ends)
        spans = ends[np.flatnonzero(np.diff(chosen, prepend=False, append=False))].reshape(-1, 2)
        numbers = self.tokens.numbers[1:][chosen.repeat(np.diff(ends))]
        counts = np.bincount(numbers, minlength=len(self.counts))
        return dataclasses.replace(self, spans=spans, counts=counts)

    def as_held_out(self) -> "Part":
        return dataclasses.replace(self, name=HELD_OUT.format(self.name))

    def count_again(self, tokenizer: Tokenizer) -> tuple[dict[str, int], int]:
        """How often each of another tokenizer's tokens occurs here, and the lines that have none.

        A line that a stretch cuts is divided in proportion.
        """
        other = cached_tokens(self.source, tokenizer)
        counts = np.zeros(len(other.types), np.int64)
        blank_lines = 0
        for a, b in np.interp(self.spans, self.tokens.ends, other.ends).round().astype(np.int64):
            numbers = other.numbers[a : b + 1]
            is_whole = len(numbers) == len(other.numbers)
            counts += other.counts if is_whole else np.bincount(numbers[1:], minlength=len(counts))
            blank_lines += int(np.count_nonzero((numbers[1:] | numbers[:-1]) == 0))
        found = {
            other.types[number]: int(counts[number]) for number in np.flatnonzero(counts) if number
        }
        return found, blank_lines

    def hold_out(self, share: float, seed: int) -> tuple["Part", "Part"]:
        """The rest, and a seeded share by position.

        Whole runs of lines move together, so their context is kept.
        """
        ends = self.tokens.ends
        size = len(self.tokens.numbers) - 1
        wanted = np.linspace(0, size, _STRETCHES + 1).astype(np.int64)
        line_ends = ends[np.searchsorted(ends, wanted)]
        furthest = _LONG_LINE if len(ends) > 2 else 0
        cuts = np.unique(np.where(line_ends - wanted <= furthest, line_ends, wanted))
        spans = np.stack([cuts[:-1], cuts[1:]], axis=1)
        if len(spans) < 2:
            raise FileError(
                self.name, "is too short to hold out a share; give more text, or set data.valid"
            )
        held_count = max(round(share * len(spans)), 1)
        held = np.random.default_rng([seed, 0]).permutation(len(spans)) < held_count
        counts = np.zeros_like(self.counts)
        for a, b in spans[held]:
            counts += np.bincount(self.tokens.numbers[a + 1 : b + 1], minlength=len(counts))
        rest = dataclasses.replace(self, spans=spans[~held], counts=self.counts - counts)
        return rest, dataclasses.replace(self.as_held_out(), spans=spans[held], counts=counts)


class Corpus:
    """Position 0 is an end of line that is input only. Positions 1 to `size` are the targets."""

    def __init__(self, part: Part, vocabulary: Vocabulary) -> None:
        self.part = part
        self.vocabulary = vocabulary
        self.table = vocabulary.encode(part.tokens.types)
        self.table[0] = vocabulary.end
        self._starts = np.concatenate([[0], np.cumsum(part.spans[:, 1] - part.spans[:, 0])])
        self.size = int(self._starts[-1])
        missing = np.flatnonzero((self.table == MISSING) & (part.counts > 0))
        if missing.size:
            raise not_in_list(locate(part, missing[0]), part.tokens.types[missing[0]])

    def take(self, positions: np.ndarray) -> np.ndarray:
        span = np.maximum(np.searchsorted(self._starts, positions) - 1, 0)
        source = np.where(
            positions > 0, positions - self._starts[span] + self.part.spans[span, 0], 0
        )
        return self.table[self.part.tokens.numbers[source]]

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """0, and then each line's last position.

        The end of a stretch counts as the end of a line.
        """
        ends = self.part.tokens.ends
        found = [np.zeros(1, np.int64)]
        for (a, b), start in zip(self.part.spans, self._starts, strict=False):
            inside = ends[np.searchsorted(ends, a, "right") : np.searchsorted(ends, b)]
            found.append(np.append(inside, b) - a + start)
        return np.concatenate(found)

    def words_at(
        self, lines: np.ndarray, time: np.ndarray, backwards: bool, otherwise: int
    ) -> np.ndarray:
        """The id that is read at each time, from 0, in each line; or `otherwise` if no word is."""
        before = self.ends[lines]
        words = self.ends[lines + 1] - before - 1
        is_word = (time >= 0) & (time < words)
        offsets = words - time if backwards else time + 1
        return np.where(is_word, self.take(before + offsets * is_word), otherwise)

    def each_line(self) -> Iterator[np.ndarray]:
        """Its ids, without its end."""
        return (
            self.take(np.arange(start + 1, end)) for start, end in itertools.pairwise(self.ends)
        )

    @property
    def lines(self) -> int:
        """How many `ends` has after its first, counted without listing them."""
        ends = self.part.tokens.ends
        a, b = self.part.spans.T
        return int(np.sum(np.searchsorted(ends, b) - np.searchsorted(ends, a, "right") + 1))

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How often each id is a target."""
        return np.bincount(np.maximum(self.table, 0), self.part.counts, len(self.vocabulary))

    def unknown_counts(self) -> Counter[str]:
        """The tokens that became unknown, with the unknown token itself if the text has it."""
        numbers = np.flatnonzero((self.table == self.vocabulary.unknown) & (self.part.counts > 0))
        return Counter(
            {self.part.tokens.types[number]: int(self.part.counts[number]) for number in numbers}
        )

    @property
    def unknown_share(self) -> float:
        return self.unknown_counts().total() / self.size

    def fingerprint(self) -> str:
        content = (
            self.part.tokens.checksum.encode() + self.table.tobytes() + self.part.spans.tobytes()
        )
        return hashlib.sha256(content).hexdigest()[:16]

    def report(self, title: str) -> Quoting:
        """Lines, tokens, any rows that were skipped, and the out-of-vocabulary rate with its
        commonest words.
        """
        outside = self.unknown_counts()
        outside.pop(self.vocabulary.tokens[self.vocabulary.unknown or 0], None)
        facts = [f"{self.lines:,} lines, {self.size:,} tokens", *self.part.tokens.remarks]
        facts.append(f"{outside.total() / self.size:.2%} out of vocabulary")
        commonest = (token for token, _ in outside.most_common(3))
        return Quoting(f"{title} ({self.part.name}): {'; '.join(facts)}.", commonest)


def locate(part: Part, number: int) -> Place:
    """The source and line where a type first occurs."""
    position = np.argmax(part.tokens.numbers == number)
    return part.source.place(int(np.searchsorted(part.tokens.ends, position)))
