"""Scoring lines: a bounded number at a time, batched by length, and returned in their own order."""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.tasks.held_out import UnknownWatch
from jaxlm.tasks.inference.network import Network
from jaxlm.tasks.inference.reading import read_apart, read_on
from jaxlm.tasks.losses import perplexity
from jaxlm.text.codec import Codec
from jaxlm.text.tokenizers import Tokenizer, normalise

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.


class WordScore(NamedTuple):
    word: str
    bits: float
    unknown: bool


@dataclasses.dataclass(frozen=True)
class LineScore:
    """The lists have an entry for each token in the order written, and last one for the end of the line."""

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
        """Each word as typed, with its tokens' surprisal added up. The end of the line belongs to no word."""
        words = self.text.split()
        if not words:
            return []
        owners = _owners(self._tokenizer, words, self.tokens[:-1])
        bits, unknown = (np.bincount(owners, values[:-1], len(words)) for values in (self.bits, self.is_unknown))
        return [WordScore(*row) for row in zip(words, bits.tolist(), (unknown > 0).tolist(), strict=True)]


def _owners(tokenizer: Tokenizer, words: list[str], tokens: list[str]) -> np.ndarray:
    """Each token's word. Where a rule joins several words, its tokens are shared among them."""
    apart = [tokenizer.split(" " * (i > 0) + normalise(word), continued=i > 0) for i, word in enumerate(words)]
    owners = np.repeat(np.arange(len(words)), [len(some) for some in apart])
    flat = [token for some in apart for token in some]
    if flat == tokens:
        return owners
    owners, aligned = np.append(owners, len(words) - 1), np.zeros(len(tokens), np.int64)
    for change, a, b, c, d in difflib.SequenceMatcher(None, flat, tokens, autojunk=len(flat) > 2000).get_opcodes():
        aligned[c:d] = owners[a:b] if change == "equal" else owners[a]
    return aligned


def score_lines(
    network: Network, codec: Codec, lines: Iterable[str], context: bool, batch_size: int | None, name: str, live: bool
) -> Iterator[LineScore]:
    """With `live`, each line is answered before the next is read. `name` is the input's, for messages."""
    if context and network.backwards:
        raise UsageError("this model reads backwards, so it cannot carry context on from one line to the next")
    state, vocabulary = network.initial_state(1), codec.vocabulary
    for group in _groups(UnknownWatch(codec, name), lines, 1 if live else GROUP_TOKENS):
        framed = [network.framed(ids) for _, _, ids in group]
        if context:
            found, state = read_on(network, framed, state)
        else:
            found = read_apart(network, framed, batch_size)
        for (text, tokens, ids), log_probs in zip(group, found, strict=True):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            unknown = np.append(ids == vocabulary.unknown, False)
            yield LineScore(text, [*tokens, vocabulary.tokens[vocabulary.end]], log_probs, unknown, codec.tokenizer)


def _groups(watch: UnknownWatch, lines: Iterable[str], size: int) -> Iterator[list[tuple[str, list[str], np.ndarray]]]:
    group, held = [], 0
    for number, line in enumerate(lines, 1):
        tokens, ids = watch.line(line, number)
        group.append((line.removesuffix("\n"), tokens, ids))
        held += len(tokens) + 4  # Short lines take memory too.
        if held >= size:
            watch.end_group()
            yield group
            group, held = [], 0
    if group:
        watch.end_group()
        yield group
