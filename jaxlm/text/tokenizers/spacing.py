"""Putting back the spaces of a text that comes as words or regions.

Both functions return each word with any space that goes before it. A blank one stays blank.
"""

import itertools
import re
from collections.abc import Sequence

from jaxlm.text.records.decoding import normalise
from jaxlm.text.tokenizers.rules import IDEOGRAPHS, UNSPACED_LETTERS

# With the punctuation and the full-width forms that those scripts use.
_UNSPACED = re.compile(f"[{IDEOGRAPHS}{UNSPACED_LETTERS}\u3001-\u303f\uff01-\uff65]")
_CLOSING = re.compile(
    r"[,.;:!?%)\]}…»”’،؟।]++(?!\w)|(n['’]t|['’](s|d|m|re|ve|ll))\b", re.IGNORECASE
)
_OPENING = tuple("([{«“‘¿¡")
_CURRENCIES = tuple("$£€")


def spaced_by_rule(words: Sequence[str]) -> list[str]:
    """As English and the scripts without spaces are typed."""
    parts = []
    before = ""
    open_quotes: set[str] = set()
    for word in words:
        if not word:
            parts.append("")
            continue
        is_possessive = word == "'" and before.endswith("s") and word not in open_quotes
        closes = is_possessive or word[0] in open_quotes or _CLOSING.match(word)
        follows_opening = not before or before.endswith((*_OPENING, *open_quotes))
        is_price = before in _CURRENCIES and word[0].isdecimal()
        is_unspaced = _UNSPACED.search(before[-1:] + word[0])
        is_joined = closes or follows_opening or is_price or is_unspaced
        parts.append(word if is_joined else f" {word}")
        if word.count('"') % 2:
            open_quotes ^= {'"'}
        if word == "'" and not is_possessive:
            open_quotes ^= {"'"}
        before = word
    return parts


def spaced_as_in(sentence: str, words: Sequence[str]) -> list[str] | None:
    """None unless the sentence begins with these words, in any letter case."""
    typed = _folded(sentence)
    letters = "".join(typed)
    after_spaces = set(itertools.accumulate(map(len, typed)))
    parts = []
    offset = 0
    for word in words:
        own = "".join(_folded(word))
        if not letters.startswith(own, offset):
            return None
        parts.append(f" {word}" if word and offset in after_spaces else word)
        offset += len(own)
    return parts


def _folded(text: str) -> list[str]:
    return normalise(text).casefold().split()
