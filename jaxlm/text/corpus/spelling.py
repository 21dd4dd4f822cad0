"""The probability of an unknown token's spelling.

It is a Kneser-Ney model of characters, fitted to a vocabulary with each token counted once. Under
it lies a floor that covers all of Unicode, so every text has a probability.
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence

from jaxlm.text.tokenizers.rules import UNKNOWN

_HISTORY = 3  # Characters.
# For each length of history, from the longest. The last is what goes to the floor.
_DISCOUNTS = 0.75, 0.75, 0.75, 0.1
_EDGE = "\n"  # Before and after a token, which never holds it.
_FITTED = 20_000  # The rarest tokens, which are most like those that are unknown.
_EXCLUDED = 2000  # The shortest tokens, which would take most of what is wasted on known ones.
# Where the code points of each length in UTF-8 begin and end. Each length has an equal share.
_LENGTHS = (0, 0x80), (0x80, 0x800), (0x800, 0x10000), (0x10000, 0x110000)


def _floor(character: str) -> float:
    size = next(stop - start for start, stop in _LENGTHS if ord(character) < stop)
    return 1 / len(_LENGTHS) / size


def _grams(token: str) -> list[str]:
    """Each character with its history, and then the end with its own."""
    framed = _EDGE * _HISTORY + token + _EDGE
    return [framed[at : at + _HISTORY + 1] for at in range(len(token) + 1)]


class Speller:
    """The probabilities of all the tokens outside a vocabulary add up to at most 1."""

    def __init__(self, known: Sequence[str]) -> None:
        """`known` has the vocabulary's words, from most to least frequent."""
        self._own_shares: dict[str, float] = {}  # By history and character.
        self._passed_down: dict[str, float] = {}  # By history.
        counts = Counter(gram for token in known[-_FITTED:] for gram in _grams(token))
        for discount in _DISCOUNTS:
            self._fit_one_length(counts, discount)
            counts = Counter(gram[1:] for gram in counts)
        self._log_prob_of_last = functools.lru_cache(2**16)(self._interpolated)
        # No known token is ever spelt out, nor the empty one, so the others get what they had.
        excluded = {"", *sorted(known, key=len)[:_EXCLUDED]}
        wasted = math.fsum(math.exp(self._total(_grams(token))) for token in excluded)
        self._log_remaining = math.log1p(-wasted)

    def _fit_one_length(self, counts: Counter[str], discount: float) -> None:
        totals = Counter[str]()
        for gram, count in counts.items():
            totals[gram[:-1]] += count
        for gram, count in counts.items():
            self._own_shares[gram] = (count - discount) / totals[gram[:-1]]
        for history, kinds in Counter(gram[:-1] for gram in counts).items():
            self._passed_down[history] = discount * kinds / totals[history]

    def _interpolated(self, gram: str) -> float:
        probability = _floor(gram[-1])
        for start in range(_HISTORY, -1, -1):
            passed_down = self._passed_down.get(gram[start:-1], 1.0)
            probability = self._own_shares.get(gram[start:], 0.0) + passed_down * probability
        return math.log(probability)

    def _total(self, grams: list[str]) -> float:
        return sum(map(self._log_prob_of_last, grams))

    def log_prob(self, token: str, is_whole: bool = True) -> float:
        """That an unknown token is this one, or else begins so. A literal `<unk>` is free."""
        if token == UNKNOWN:
            return 0.0
        grams = _grams(token)
        return min(self._total(grams if is_whole else grams[:-1]) - self._log_remaining, 0.0)
