"""The random draws of word2vec.

Each is a hash of a position, so any row can be read alone and always agrees.
"""

import numpy as np

from jaxlm.text.corpus.vocabulary import Vocabulary

_HALF = np.uint64(32)


def random_bits(positions: np.ndarray, seed: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Two independent numbers under 2³² for each position (the SplitMix64 generator, read at that
    position).
    """
    x = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    x ^= x >> np.uint64(31)
    return x >> _HALF, x & np.uint64(2**32 - 1)


def below(bits: np.ndarray, limit: int) -> np.ndarray:
    """From numbers under 2³² to evenly spread numbers under `limit`."""
    return ((bits * np.uint64(limit)) >> _HALF).astype(np.int32)


class WordDraws:
    """Which words are kept, and which are drawn as noise, given each id's count in the training
    text.
    """

    def __init__(
        self, counts: np.ndarray, vocabulary: Vocabulary, subsample: float, noise_power: float
    ) -> None:
        self.is_word = np.ones(len(counts), bool)
        self.is_word[vocabulary.specials] = False
        threshold = subsample * (counts.sum() - counts[vocabulary.end])
        ratio = threshold / np.maximum(counts, 1e-9) if subsample else 1.0
        self.keep_rates = np.minimum(np.sqrt(ratio) + ratio, 1) * self.is_word  # (√(x/t) + 1)·t/x
        weights = np.where(self.is_word & (counts > 0), counts**noise_power, 0)
        self.noise_rates = weights / weights.sum()
        self._keep_under = (self.keep_rates * 2**32).astype(np.uint64)
        self._stay_under, self._alias = _alias_table(self.noise_rates)

    def kept(self, ids: np.ndarray, bits: np.ndarray) -> np.ndarray:
        return bits < self._keep_under.take(ids)

    def noise(self, positions: np.ndarray, seed: tuple[int, ...]) -> np.ndarray:
        first, second = random_bits(positions, seed)
        ids = below(first, len(self._alias))
        return np.where(second < self._stay_under.take(ids), ids, self._alias.take(ids))


def _alias_table(rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's method: draw an id evenly, and then keep it or take its alias."""
    stay = (rates * len(rates)).tolist()
    alias = [int(rates.argmax())] * len(rates)
    short = [i for i, share in enumerate(stay) if share < 1]
    long = [i for i, share in enumerate(stay) if share >= 1]
    while short and long:
        i = short.pop()
        alias[i] = long[-1]
        stay[long[-1]] -= 1 - stay[i]
        if stay[long[-1]] < 1:
            short.append(long.pop())
    return (np.array(stay) * 2**32).astype(np.uint64), np.array(alias, np.int32)
