"""The score of a line, by token and by word."""

import dataclasses
import difflib
import math
from typing import NamedTuple

import numpy as np

from jaxlm.text.tokenizers.rules import Tokenizer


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
        log_probs: Each token's probability, as a natural logarithm.
        is_unknown: Whether each is outside the vocabulary.
    """

    text: str
    tokens: list[str]
    log_probs: np.ndarray
    is_unknown: np.ndarray
    _tokenizer: Tokenizer = dataclasses.field(repr=False)

    @property
    def line(self) -> str:
        """The input that was scored."""
        return self.text

    @property
    def log_prob(self) -> float:
        """The total, as a natural logarithm."""
        return float(self.log_probs.sum())

    @property
    def unknown(self) -> int:
        return int(self.is_unknown.sum())

    @property
    def perplexity(self) -> float:
        return perplexity(-self.log_prob / len(self.tokens))

    @property
    def bits(self) -> np.ndarray:
        """Each token's surprisal."""
        return self.log_probs / -math.log(2)

    def words(self) -> list[WordScore]:
        """Each word as typed, with its tokens' surprisal added up.

        The end of the line belongs to no word.
        """
        words = self.text.split()
        if not words:
            return []
        owners = _owners(self._tokenizer, words, self.tokens[:-1])
        bits, unknown = (
            np.bincount(owners, values[:-1], len(words)) for values in (self.bits, self.is_unknown)
        )
        return list(map(WordScore, words, bits.tolist(), (unknown > 0).tolist()))


def _owners(tokenizer: Tokenizer, words: list[str], tokens: list[str]) -> np.ndarray:
    """Each token's word. Where a rule joins several words, its tokens are shared among them."""
    apart = [
        tokenizer.split(" " * (i > 0) + tokenizer._normalised(word), continued=i > 0)
        for i, word in enumerate(words)
    ]
    owners = np.repeat(np.arange(len(words)), [len(some) for some in apart])
    flat = [token for some in apart for token in some]
    if flat == tokens:
        return owners
    owners = np.append(owners, len(words) - 1)
    aligned = np.zeros(len(tokens), np.int64)
    for change, a, b, c, d in difflib.SequenceMatcher(
        None, flat, tokens, autojunk=len(flat) > 2000
    ).get_opcodes():
        aligned[c:d] = owners[a:b] if change == "equal" else owners[a]
    return aligned
