"""Made-up texts near the real ones, for a teacher to describe (after Tang et al., 2019).

A text is an array of ids.
"""

from collections.abc import Sequence

import numpy as np

_NEIGHBOURS = 30
_MOST_TOKENS_WITH_NEIGHBOURS = 5000
_LONGEST = 64  # A longer text lends a stretch of itself.


def _neighbours(units: np.ndarray, corpus: np.ndarray) -> np.ndarray:
    """For each token, those with the nearest vectors.

    One that is rare in the corpus has only itself.
    """
    counts = np.bincount(corpus, minlength=len(units))
    common = np.argsort(-counts, kind="stable")[
        : min(_MOST_TOKENS_WITH_NEIGHBOURS, np.count_nonzero(counts))
    ]
    most = min(_NEIGHBOURS, len(units) - 1)
    nearest = np.tile(np.arange(len(units))[:, None], most)
    for some in np.array_split(common, len(common) // 200 + 1):
        nearest[some] = np.sort(
            np.argpartition(-units[some] @ units.T, most, axis=1)[:, :most], axis=1
        )
    return nearest


def augmented(
    texts: Sequence[np.ndarray], count: int, units: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Each is a text, a stretch of one, or two spliced, with some tokens dropped or replaced.

    `units` are the tokens' vectors. Replacing a token by a near one brings in words that the texts
    never use.
    """
    random = np.random.default_rng([seed, 6])
    corpus = np.concatenate(texts)
    nearest = _neighbours(units, corpus)

    def drawn() -> np.ndarray:
        text = texts[int(random.integers(len(texts)))]
        start = random.integers(max(len(text) - _LONGEST, 0) + 1)
        return text[start : start + _LONGEST]

    def varied() -> np.ndarray:
        text = drawn()
        way = random.random()
        if way < 0.35:
            other = drawn()
            text = np.r_[
                text[: random.integers(len(text)) + 1], other[random.integers(len(other)) :]
            ]
        elif way < 0.5:
            start = random.integers(len(text))
            text = text[start : start + random.integers(2, 13)]
        fate = random.random(len(text))
        changed = np.where(
            fate < 0.15, nearest[text, random.integers(nearest.shape[1], size=len(text))], text
        )
        changed = np.where(
            fate < 0.04, corpus[random.integers(len(corpus), size=len(text))], changed
        )
        return changed[fate < 0.9] if (fate < 0.9).any() else changed

    return [varied() for _ in range(count)]
