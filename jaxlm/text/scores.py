"""The score of a line, by token and by word."""

import dataclasses
import functools
import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.records.decoding import utf8_size
from jaxlm.text.shading import shaded
from jaxlm.text.tokenizers.offsets import Cuts, Inseparable, find_cuts
from jaxlm.text.tokenizers.rules import Tokenizer

_DARKEST_BITS = 20


def perplexity(loss: float) -> float:
    """Capped, so that a diverged run's is still a number."""
    return math.exp(min(loss, 700))


class WordScore(NamedTuple):
    word: str
    bits: float
    unknown: bool


@dataclasses.dataclass(frozen=True)
class LineScore:
    """A line's probability. Each list has its tokens in the order written, and then its end.

    Attributes:
        text: The line, as it was given.
        tokens: Its tokens.
        log_probs: Each token's probability, as a natural logarithm, with its spelling's.
        spellings: The part of that which is for spelling out an unknown token.
        is_unknown: Whether each is outside the vocabulary.
    """

    text: str
    tokens: list[str]
    log_probs: np.ndarray
    spellings: np.ndarray
    is_unknown: np.ndarray
    _tokenizer: Tokenizer = dataclasses.field(repr=False)
    # As `Expected.boundaries`, or None if a word's own tokens show where it ends.
    _boundaries: Any = dataclasses.field(default=None, repr=False, kw_only=True)

    @classmethod
    def of(
        cls,
        processor: TextProcessor,
        text: str,
        tokens: list[str],
        ids: np.ndarray,
        log_probs: np.ndarray,
        **more: Any,
    ) -> Self:
        """From the network's log-probabilities of a line's ids, and of its end."""
        vocabulary = processor.vocabulary
        tokens = [*tokens, vocabulary.tokens[vocabulary.end]]
        is_unknown = np.zeros(len(tokens), bool)
        is_unknown[:-1] = ids == vocabulary.unknown
        spellings = processor.spellings(text, tokens, is_unknown)
        return cls(
            text, tokens, log_probs + spellings, spellings, is_unknown, processor.tokenizer, **more
        )

    @property
    def line(self) -> str:
        """The input that was scored."""
        return self.text

    @property
    def log_prob(self) -> float:
        """The total, as a natural logarithm."""
        return float(np.add.reduce(self.log_probs))

    @property
    def spelling(self) -> float:
        """The part of `log_prob` that is for spelling out unknown tokens."""
        return float(self.spellings.sum())

    @functools.cached_property
    def size(self) -> int:
        """The bytes of the line's UTF-8, as the run normalises it, and one for its end."""
        return utf8_size(" ".join(self._tokenizer._normalised(self.text).split())) + 1

    @property
    def is_blank(self) -> bool:
        """Whether nothing is left of it, once it is normalised."""
        return self.size == 1

    @property
    def bits_per_byte(self) -> float:
        return -self.log_prob / math.log(2) / self.size

    @property
    def unknown(self) -> int:
        return int(np.count_nonzero(self.is_unknown))

    @property
    def perplexity(self) -> float:
        return perplexity(-self.log_prob / len(self.tokens))

    @property
    def bits(self) -> np.ndarray:
        """Each token's surprisal."""
        return self.log_probs / -math.log(2)

    def words(self) -> list[WordScore]:
        """Each word as typed, with its surprisal. With `end_bits`, they add up to the line's.

        Raises:
            UsageError: The tokenizer merges words, as `ulmfit` does in "no no no".
        """
        parts = re.findall(r"\s*\S+", self.text.rstrip())
        cuts = find_cuts(self._tokenizer, parts, self.tokens[:-1])
        if cuts.overhangs.any():
            raise Inseparable(self._tokenizer, parts[cuts.overhangs.argmax()])
        bits = np.diff(self._bits_before[cuts.edges])
        return list(map(WordScore, self.text.split(), bits.tolist(), self._are_unknown(cuts)))

    @property
    def end_bits(self) -> float:
        """The surprisal of the line's end, once its last word is known to be over."""
        return float(self._bits_before[-1] - self._bits_before[-2])

    @functools.cached_property
    def _bits_before(self) -> np.ndarray:
        """The total before each token, with the cost of ending any word there; then the whole."""
        totals = np.concatenate([[0], self.bits.cumsum()])
        if self._boundaries is not None:
            totals[:-1] -= np.asarray(self._boundaries) / math.log(2)
        return totals

    def _are_unknown(self, cuts: Cuts) -> list[bool]:
        """Whether each part has any of an unknown token."""
        before = np.append(0, self.is_unknown.cumsum())
        firsts = cuts.edges - (cuts.overhangs > 0)
        return (before[cuts.edges[1:]] > before[firsts[:-1]]).tolist()

    def _repr_html_(self) -> str:
        try:
            parts = [(word.word, word.bits) for word in self.words()]
        except Inseparable:
            parts = [(self.text, self.bits.sum() - self.end_bits)]
        return shaded(parts, _DARKEST_BITS, " bits")


@dataclasses.dataclass(frozen=True)
class DocumentScore(LineScore):
    """The score of a text of several lines. Its lists are theirs, one after another."""

    _lines: list[LineScore] = dataclasses.field(repr=False)

    @classmethod
    def joining(cls, text: str, lines: list[LineScore]) -> Self:
        tokens = [token for line in lines for token in line.tokens]
        log_probs = np.concatenate([line.log_probs for line in lines])
        spellings = np.concatenate([line.spellings for line in lines])
        is_unknown = np.concatenate([line.is_unknown for line in lines])
        return cls(text, tokens, log_probs, spellings, is_unknown, lines[0]._tokenizer, lines)

    def words(self) -> list[WordScore]:
        return [word for line in self._lines for word in line.words()]

    @property
    def end_bits(self) -> float:
        return sum(line.end_bits for line in self._lines)


def score_documents(
    texts: Iterable[Any], score_lines: Callable[[Iterable[str]], Iterator[LineScore]]
) -> Iterator[LineScore]:
    """Each text is scored line by line, as it would be in a plain file.

    Lines with nothing in them are left out, so that spacing does not change a text's score.
    """
    waiting: deque[tuple[str, int]] = deque()  # Texts, each with its number of lines.

    def lines() -> Iterator[str]:
        for text in texts:
            is_several = isinstance(text, str) and "\n" in text.removesuffix("\n")
            own = ([*filter(str.strip, text.split("\n"))] or [""]) if is_several else [text]
            waiting.append((text, len(own) if is_several else 0))
            yield from own

    scores = score_lines(lines())
    for first in scores:
        text, count = waiting.popleft()
        if not count:
            yield first
            continue
        own = [first, *itertools.islice(scores, count - 1)]
        filled = [line for line in own if not line.is_blank]
        yield DocumentScore.joining(text.removesuffix("\n"), filled or [first])
