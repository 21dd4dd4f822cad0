"""Word vectors as points, compared by cosine, with gensim's conventions."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxlm.formats.word2vec import Vectors
from jaxlm.text.ranking import highest
from jaxlm.text.records.decoding import normalise
from jaxlm.text.records.word_tests import Analogy, Pair

TESTED_WORDS = 300_000  # The word tests see only this many of the first words.
_CHUNK_SCORES = 2**24


def _any_case(word: str) -> str:
    return normalise(word).upper()


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-30)


class Space:
    """`guess`, if there is one, gives a vector for any word that the tests do not see."""

    def __init__(self, vectors: Vectors, guess: Callable[[str], np.ndarray] | None) -> None:
        self.words = vectors.words
        self.table = vectors.table
        self.guess = guess

    @functools.cached_property
    def units(self) -> np.ndarray:
        return unit(self.table)

    @functools.cached_property
    def row_of(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @functools.cached_property
    def _first_in_any_case(self) -> dict[str, int]:
        return {_any_case(word): row for row, word in reversed(list(enumerate(self.words)))}

    def find(self, word: str) -> int | None:
        """The word's row as it is spelt, or else that of its commonest spelling in any case."""
        if word in self.row_of:
            return self.row_of[word]
        return self._first_in_any_case.get(_any_case(word))

    def nearest(self, query: np.ndarray, top: int, skipped: list[Any]) -> list[tuple[int, float]]:
        """Each row and its cosine with the query."""
        cosines = self.units @ unit(query)
        order = highest(cosines, top + len(skipped))
        return [(int(row), float(cosines[row])) for row in order if row not in skipped][:top]

    def _tested(self, items: Sequence[Pair] | Sequence[Analogy]) -> tuple[np.ndarray, np.ndarray]:
        """Unit vectors, and each item's rows among them, or -1 for a word that has none.

        Guessed words come after the vocabulary's.
        """
        known = self.units[:TESTED_WORDS]
        guessed: list[np.ndarray] = []
        rows = {}
        for word in dict.fromkeys(word for item in items for word in item.words):
            rows[word] = self._first_in_any_case.get(_any_case(word), TESTED_WORDS)
            if rows[word] < TESTED_WORDS:
                continue
            rows[word] = len(known) + len(guessed) if self.guess else -1
            if self.guess:
                guessed.append(unit(self.guess(word)))
        units = np.vstack([known, *guessed]) if guessed else known
        return units, np.array([[rows[word] for word in item.words] for item in items])

    def correlate(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        from scipy import stats

        units, rows = self._tested(pairs)
        covered = rows.min(axis=1) >= 0
        rows = rows[covered]
        ours = np.sum(units[rows[:, 0]] * units[rows[:, 1]], axis=1, dtype=np.float64)
        theirs = np.array([pair.score for pair in pairs])[covered]
        defined = len(np.unique(ours)) > 1 and len(np.unique(theirs)) > 1
        measures = {"spearman": stats.spearmanr, "pearson": stats.pearsonr}
        found = {
            name: float(test(ours, theirs).statistic) if defined else None
            for name, test in measures.items()
        }
        return found | {"pairs": len(pairs), "coverage": float(covered.mean())}

    def solve(self, analogies: Sequence[Analogy]) -> dict[str, Any]:
        """The accuracy is over the questions that are covered.

        An answer is always a word of the vocabulary.
        """
        units, rows = self._tested(analogies)
        answers = self.words[:TESTED_WORDS]
        covered = (rows.min(axis=1) >= 0) & (rows[:, 3] < len(answers))
        rows = rows[covered]
        each = max(_CHUNK_SCORES // len(units), 1)
        commonest = np.array([self._first_in_any_case[_any_case(word)] for word in answers])
        right: list[bool] = []
        for start in range(0, len(rows), each):
            some = rows[start : start + each]
            scores = (units[some[:, 1]] - units[some[:, 0]] + units[some[:, 2]]) @ units.T
            every = np.arange(len(some))
            scores[every[:, None], some[:, :3]] = -np.inf
            for _ in range(5):  # Pass over other spellings of the question's own words too.
                best = scores[:, : len(answers)].argmax(axis=1)
                asked = (commonest[best, None] == some[:, :3]).any(axis=1)
                if not asked.any():
                    break
                scores[every[asked], best[asked]] = -np.inf
            right += ((commonest[best] == some[:, 3]) & ~asked).tolist()
        sections = defaultdict(list)
        for index, answered in zip(np.flatnonzero(covered).tolist(), right, strict=True):
            sections[analogies[index].section].append(answered)
        return {
            "accuracy": float(np.mean(right)) if right else None,
            "questions": len(analogies),
            "coverage": float(covered.mean()),
            "sections": {
                name: float(np.mean(answers)) for name, answers in sections.items() if name
            },
        }
