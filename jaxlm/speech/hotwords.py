"""Names and phrases that a search expects, however unlikely the language model finds them."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from jaxlm.errors import UsageError, log
from jaxlm.speech.alphabet import readable
from jaxlm.text.tokenizers.rules import as_spoken

# The last few words, with a space after each, and the language score before the first of them.
Start = tuple[str, float]


@functools.lru_cache(2**16)
def _folded(text: str) -> str:
    """Letter case and punctuation do not count."""
    return " ".join(as_spoken(readable(text)).split())


class Hotwords:
    """Each phrase is at least as likely as an equal share of the `weight`, wherever it stands.

    The beginning of some phrases has all their shares, so the search keeps it until it is whole.
    """

    def __init__(self, phrases: Iterable[str], weight: float, spellings: Sequence[str]) -> None:
        """`spellings` are what the recogniser's labels write."""
        if weight <= 0:
            raise UsageError(f"the hotwords' weight is {weight}, but must be over 0")
        listed = set(filter(None, map(_folded, phrases)))
        counts = Counter(part for phrase in listed for part in itertools.accumulate(phrase))
        share = weight / max(len(listed), 1)
        self._whole = dict.fromkeys(listed, math.log(share))
        self._begun = {part: math.log(share * count) for part, count in counts.items()}
        written = "".join(spellings)
        has_bytes = readable(written) != written
        letters = {" ", *written.lower()}
        lost = sorted(phrase for phrase in listed if not has_bytes and not letters >= set(phrase))
        if lost:
            log.warning(
                f"Warning: the recogniser lacks the letters of {len(lost):,} hotwords, such as "
                f"{lost[0][:40]!r}; spell them with its own."
            )

    def __bool__(self) -> bool:
        return bool(self._whole)

    def least(self, starts: Iterable[Start], word: str, is_whole: bool, lm_weight: float) -> float:
        """The language score that this word, or this beginning of one, is sure to reach."""
        log_probs = self._whole if is_whole else self._begun
        best = -math.inf
        for before, score in starts:
            log_prob = log_probs.get(before + _folded(word))
            if log_prob is not None:
                best = max(best, score + lm_weight * log_prob)
        return best

    def carried_on(self, starts: Iterable[Start], word: str) -> list[Start]:
        """Those that still begin a phrase, with this word after them."""
        longer = ((f"{before}{_folded(word)} ", score) for before, score in starts)
        return [start for start in longer if start[0] in self._begun]
