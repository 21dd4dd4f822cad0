"""Cosine geometry over word vectors: neighbours, and the usual word tests, by gensim's conventions."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxlm.formats.word2vec import Vectors
from jaxlm.text.readers.kinds import word_test_kind
from jaxlm.text.readers.word_tests import Analogy, Pair, read_analogies, read_pairs
from jaxlm.text.tokenizers.rules import normalise

TESTED_WORDS = 300_000  # The word tests see only this many of the first words.
_CHUNK_SCORES = 2**24


def _any_case(word: str) -> str:
    return normalise(word).upper()


class Space:
    """Word vectors as points, compared by cosine."""

    def __init__(self, vectors: Vectors) -> None:
        self.words, self.table = vectors.words, vectors.table

    @functools.cached_property
    def units(self) -> np.ndarray:
        return self.table / np.linalg.norm(self.table, axis=1, keepdims=True).clip(min=1e-30)

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @functools.cached_property
    def _first_in_any_case(self) -> dict[str, int]:
        return {_any_case(word): row for row, word in reversed(list(enumerate(self.words)))}

    def find(self, word: str) -> int | None:
        """The word's row as it is spelt, or else that of its commonest spelling in any case."""
        return self._exact[word] if word in self._exact else self._first_in_any_case.get(_any_case(word))

    def nearest(self, rows: list[int], signs: list[int], top: int) -> list[tuple[int, float]]:
        """Each row and its cosine with the signed sum of some unit vectors, whose own rows are left out."""
        query = np.array(signs, np.float32) @ self.units[rows]
        cosines = self.units @ (query / max(np.linalg.norm(query), 1e-30))
        order = np.argsort(-cosines, kind="stable")[: top + len(rows)]
        return [(int(row), float(cosines[row])) for row in order if row not in rows][:top]

    def _tested_rows(self, items: Sequence[Pair] | Sequence[Analogy]) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the items whose words all have vectors, and which items those are."""
        find = self._first_in_any_case.get
        rows = np.array([[find(_any_case(word), TESTED_WORDS) for word in item.words] for item in items])
        covered = rows.max(axis=1) < TESTED_WORDS
        return rows[covered], covered

    def correlate(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        from scipy import stats

        rows, covered = self._tested_rows(pairs)
        ours = np.sum(self.units[rows[:, 0]] * self.units[rows[:, 1]], axis=1, dtype=np.float64)
        theirs = np.array([pair.score for pair in pairs])[covered]
        defined = len(np.unique(ours)) > 1 and len(np.unique(theirs)) > 1
        measures = {"spearman": stats.spearmanr, "pearson": stats.pearsonr}
        found = {name: float(test(ours, theirs).statistic) if defined else None for name, test in measures.items()}
        return found | {"pairs": len(pairs), "coverage": float(covered.mean())}

    def solve(self, analogies: Sequence[Analogy]) -> dict[str, Any]:
        """The accuracy is over the questions that are covered."""
        rows, covered = self._tested_rows(analogies)
        units, each = self.units[:TESTED_WORDS], max(_CHUNK_SCORES // min(len(self.words), TESTED_WORDS), 1)
        commonest = np.array([self._first_in_any_case[_any_case(word)] for word in self.words[:TESTED_WORDS]])
        right: list[bool] = []
        for start in range(0, len(rows), each):
            some = rows[start : start + each]
            scores, every = (units[some[:, 1]] - units[some[:, 0]] + units[some[:, 2]]) @ units.T, np.arange(len(some))
            scores[every[:, None], some[:, :3]] = -np.inf
            for _ in range(5):  # Pass over other spellings of the question's own words too.
                best = scores.argmax(axis=1)
                if not (asked := (commonest[best, None] == some[:, :3]).any(axis=1)).any():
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
            "sections": {name: float(np.mean(answers)) for name, answers in sections.items() if name},
        }


def read_word_test(name: str, lines: Iterable[str]) -> list[Pair] | list[Analogy] | None:
    """None if the lines are neither kind. Blank lines and `#` comments are passed over."""
    rows = (
        (number, line.strip())
        for number, line in enumerate(lines, 1)
        if line.strip(" \t,;") and not line.startswith("#")
    )
    sample = list(itertools.islice(rows, 200))
    kind = word_test_kind([line for _, line in sample])
    if kind == "pairs":
        return list(read_pairs(name, itertools.chain(sample, rows)))
    return list(read_analogies(name, itertools.chain(sample, rows))) if kind else None
