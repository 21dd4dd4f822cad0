"""Names and phrases that a search favours, letter by letter."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxlm.errors import log
from jaxlm.speech.alphabet import readable
from jaxlm.text.tokenizers.rules import as_spoken


class Matches(NamedTuple):
    """What some whole words have matched."""

    letters: int = 0  # In all the phrases that they hold.
    begun: tuple[str, ...] = ()  # Beginnings of phrases that they end with, each with a last space.


@functools.lru_cache(2**16)
def _folded(text: str) -> str:
    """Letter case and punctuation do not count."""
    return " ".join(as_spoken(readable(text)).split())


def _letters(text: str) -> int:
    return len(text) - text.count(" ")


class Hotwords:
    """The letters of a phrase that has only begun count too, until it turns out to be another.

    Otherwise the search would drop a name that the model does not know before it was complete.
    """

    def __init__(self, phrases: Iterable[str], weight: float, spellings: Sequence[str]) -> None:
        """`weight` is for each letter. `spellings` are what the recogniser's labels write."""
        self.weight = weight
        self._phrases = set(filter(None, map(_folded, phrases)))
        self._beginnings = {part for one in self._phrases for part in itertools.accumulate(one)}
        written = "".join(spellings)
        has_bytes = readable(written) != written
        letters = {" ", *written.lower()}
        lost = sorted(one for one in self._phrases if not has_bytes and not letters >= set(one))
        if lost:
            log.warning(
                f"Warning: the recogniser lacks the letters of {len(lost):,} hotwords, such as "
                f"{lost[0][:40]!r}; spell them with its own."
            )

    def __bool__(self) -> bool:
        return bool(self._phrases)

    def after(self, matches: Matches, word: str) -> Matches:
        """With one more whole word."""
        endings = self._endings(matches, word)
        letters = sum(map(_letters, self._phrases.intersection(endings)))
        begun = tuple(f"{one} " for one in endings if f"{one} " in self._beginnings)
        return Matches(matches.letters + letters, begun)

    def pending(self, matches: Matches, begun: str) -> int:
        """The letters of the longest phrase that the last words, and a part of another, begin."""
        endings = self._beginnings.intersection(self._endings(matches, begun))
        return max(map(_letters, endings), default=0)

    def _endings(self, matches: Matches, word: str) -> list[str]:
        return [before + _folded(word) for before in ("", *matches.begun)]
