"""Where the parts of a line, such as its words, lie among its tokens.

A token's offset is the number of letters in the tokens before it. A part's offset is counted in the
same letters, so it does not matter if a word is split one way alone and another way in context.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.text.tokenizers.rules import Tokenizer

_CONTEXT = 20  # Characters of a word that are read again with its next part.


class Cuts(NamedTuple):
    """Each array has a value for the start of each part, and then one for the line's end."""

    edges: np.ndarray  # The first token that begins there, or later.
    overhangs: np.ndarray  # The letters of the token before that one which lie past the cut.


class Inseparable(UsageError):
    """A word has no tokens of its own."""

    def __init__(self, tokenizer: Tokenizer, word: str) -> None:
        super().__init__(
            f"the {tokenizer.name} tokenizer merges {word.strip()[:40]!r} with the words beside "
            "it, so it has no surprisal of its own; use a model with another data.tokenizer"
        )


def find_cuts(tokenizer: Tokenizer, parts: Sequence[str], tokens: Sequence[str]) -> Cuts:
    """`parts` make up the line, each with any space before it. `tokens` are the whole line's."""
    by_token = list(map(tokenizer._letters, tokens))
    letters = "".join(by_token)
    offsets = [0]
    for part, own in zip(parts, _letters_by_part(tokenizer, parts), strict=True):
        if not letters.startswith(own, offsets[-1]):
            raise Inseparable(tokenizer, part)
        offsets.append(offsets[-1] + len(own))
    starts = np.cumsum([0, *map(len, by_token)])
    edges = np.searchsorted(starts, offsets[:-1])
    overhangs = starts[edges] - np.array(offsets[:-1], np.int64)
    return Cuts(np.append(edges, len(tokens)), np.append(overhangs, 0))


def _letters_by_part(tokenizer: Tokenizer, parts: Sequence[str]) -> list[str]:
    @functools.cache
    def letters(text: str, continued: bool) -> str:
        tokens = tokenizer.split(tokenizer._normalised(text), continued)
        return "".join(map(tokenizer._letters, tokens))

    line = "".join(parts)
    if tokenizer._filler:
        line = tokenizer._filler.sub(lambda found: " " * len(found[0]), line)
    found: list[str] = []
    before = ""
    for start, stop in itertools.pairwise(itertools.accumulate(map(len, parts), initial=0)):
        part = line[start:stop]
        if part[:1].isspace() or not before:
            found.append(letters(part, bool(found)))
            before = part
        else:  # It goes on with a word, whose beginning may decide how it is read.
            found.append(letters(before + part, True)[len(letters(before, True)) :])
            before = (before + part)[-_CONTEXT:]
    return found
