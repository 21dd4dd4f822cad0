"""What `jaxlm.load` returns for word vectors. Its geometry follows gensim's conventions."""

import difflib
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxlm.errors import Place, UsageError, check_positive
from jaxlm.files import read_json
from jaxlm.formats.word2vec import Vectors
from jaxlm.tasks.cbow.task import make_model, make_task
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.inputs import checked_text
from jaxlm.tasks.common.own_text import OwnText
from jaxlm.tasks.common.saving import Saving
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.readers.decoding import lines, normalise
from jaxlm.text.readers.kinds import word_test_kind
from jaxlm.text.readers.streams import find_files
from jaxlm.text.readers.word_tests import Analogy, Pair, read_analogies, read_pairs
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree

TESTED_WORDS = 300_000  # The word tests see only this many of the first words.
_CHUNK_SCORES = 2**24
COUNTS_FILE = "counts.json"
_MAPPED_WORDS = 300


def _any_case(word: str) -> str:
    return normalise(word).upper()


class Space:
    """Word vectors as points, compared by cosine."""

    def __init__(self, vectors: Vectors) -> None:
        self.words = vectors.words
        self.table = vectors.table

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
        return (
            self._exact[word]
            if word in self._exact
            else self._first_in_any_case.get(_any_case(word))
        )

    def nearest(self, rows: list[int], signs: list[int], top: int) -> list[tuple[int, float]]:
        """Each row and its cosine with the signed sum of some unit vectors, whose own rows are left
        out.
        """
        query = np.array(signs, np.float32) @ self.units[rows]
        cosines = self.units @ (query / max(np.linalg.norm(query), 1e-30))
        order = np.argsort(-cosines, kind="stable")[: top + len(rows)]
        return [(int(row), float(cosines[row])) for row in order if row not in rows][:top]

    def _tested_rows(
        self, items: Sequence[Pair] | Sequence[Analogy]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the items whose words all have vectors, and which items those are."""
        find = self._first_in_any_case.get
        rows = np.array(
            [[find(_any_case(word), TESTED_WORDS) for word in item.words] for item in items]
        )
        covered = rows.max(axis=1) < TESTED_WORDS
        return rows[covered], covered

    def correlate(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        from scipy import stats

        rows, covered = self._tested_rows(pairs)
        ours = np.sum(self.units[rows[:, 0]] * self.units[rows[:, 1]], axis=1, dtype=np.float64)
        theirs = np.array([pair.score for pair in pairs])[covered]
        defined = len(np.unique(ours)) > 1 and len(np.unique(theirs)) > 1
        measures = {"spearman": stats.spearmanr, "pearson": stats.pearsonr}
        found = {
            name: float(test(ours, theirs).statistic) if defined else None
            for name, test in measures.items()
        }
        return found | {"pairs": len(pairs), "coverage": float(covered.mean())}

    def solve(self, analogies: Sequence[Analogy]) -> dict[str, Any]:
        """The accuracy is over the questions that are covered."""
        rows, covered = self._tested_rows(analogies)
        units = self.units[:TESTED_WORDS]
        each = max(_CHUNK_SCORES // min(len(self.words), TESTED_WORDS), 1)
        commonest = np.array(
            [self._first_in_any_case[_any_case(word)] for word in self.words[:TESTED_WORDS]]
        )
        right: list[bool] = []
        for start in range(0, len(rows), each):
            some = rows[start : start + each]
            scores = (units[some[:, 1]] - units[some[:, 0]] + units[some[:, 2]]) @ units.T
            every = np.arange(len(some))
            scores[every[:, None], some[:, :3]] = -np.inf
            for _ in range(5):  # Pass over other spellings of the question's own words too.
                best = scores.argmax(axis=1)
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


class Neighbour(NamedTuple):
    word: str
    similarity: float


class WordVectors(Saving):
    """Row i of `vectors` is `words[i]`, from most to least frequent.

    A word is found as spelt, or else in any case.
    """

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree) -> None:
        self.config = config
        self._folder = folder
        self._processor = TextProcessor.load(folder, config.data.tokenizer)
        self.params = weights
        self.module = make_model(config, len(self._processor.vocabulary))
        self._own_text = OwnText(config, folder)

    @property
    def params(self) -> Tree:
        """The weights. Assigning others changes every method."""
        return self._params

    @params.setter
    def params(self, weights: Tree) -> None:
        self._params = weights
        self._found = as_vectors(self._processor.vocabulary, weights["embedding"])
        self._space = Space(self._found)
        self.words = tuple(self._found.words)
        self.vectors = self._found.table

    def __contains__(self, word: str) -> bool:
        return isinstance(word, str) and self._space.find(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        return self.vectors[self._row(word)]

    def _row(self, word: str) -> int:
        row = self._space.find(checked_text(word, Place("the word")))
        if row is None:
            close = difflib.get_close_matches(word.lower(), self.words, n=5)
            hint = f"close spellings: {', '.join(close)}" if close else "no word is spelt like it"
            raise UsageError(f"{word!r} has no vector; {hint}")
        return row

    def similar(self, *terms: str, top: int = 10) -> list[Neighbour]:
        """Find the nearest words, by cosine.

        Args:
            *terms: A word, or the words of a sum such as "king -man +woman".
            top: How many to give.

        Returns:
            Each `word` with its `similarity`, nearest first.

        Raises:
            UsageError: A word has no vector. The message names close spellings.
        """
        check_positive("top", top)
        for term in terms:
            checked_text(term, Place("the query"))
        parts = []
        for term in terms:
            parts += [term] if term in self or term[1:] in self else term.split()
        if not parts:
            raise UsageError("the query is empty; give a word")
        rows = []
        signs = []
        for index, part in enumerate(parts):
            has_sign = len(part) > 1 and part[0] in "+-"
            signed = has_sign and (part not in self or (index and part[1:] in self))
            rows.append(self._row(part[1:] if signed else part))
            signs.append(-1 if signed and part[0] == "-" else 1)
        return [
            Neighbour(self.words[row], cosine)
            for row, cosine in self._space.nearest(rows, signs, top)
        ]

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> Metrics:
        """Measure the vectors on word tests, or on predicting a text.

        Args:
            *texts: Word-similarity and analogy files, or other text. By default, the test split.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. This makes any file text.
            text_column: A table's column of text. This makes any file text too.

        Returns:
            Each word test's scores, by file; or a text's loss and accuracy.

        Raises:
            UsageError: A file cannot be read, or word tests and text are given together.
        """
        check_positive("the batch size", batch_size)
        named = all(
            isinstance(text, str | os.PathLike) and not str(text).startswith("tfds:")
            for text in texts
        )
        if named and not format and not text_column and (scores := self._word_tests(texts)):
            return scores
        if "output" not in self.params:
            raise UsageError(
                "imported vectors cannot predict text; give word-similarity or analogy files"
            )
        corpus = self._own_text.unless_given(
            self._processor, texts, format=format, text_column=text_column
        )
        UnknownWatch.check(self._processor, corpus)
        counts = np.array(read_json(self._folder / COUNTS_FILE), np.float64)
        task = make_task(self.config, self._processor.vocabulary, counts, {"test": corpus})
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _word_tests(self, names: tuple[Any, ...]) -> Metrics:
        # A pipe is read as text.
        files = [file for name in names for file in find_files(name) if file.path.is_file()]
        tests: dict[str, Any] = {
            str(f): None if f.name.endswith(".xlsx") else read_word_test(str(f), lines(f))
            for f in files
        }
        if not any(tests.values()):
            return {}
        other = next((name for name, test in tests.items() if not test), None)
        if other:
            raise UsageError(
                f"{other} holds neither word pairs nor analogies, as the others do; "
                "evaluate it alone"
            )
        measures: dict[type, Any] = {Pair: self._space.correlate, Analogy: self._space.solve}
        return {name: measures[type(test[0])](test) for name, test in tests.items()}

    def export(self, out: str | Path, format: str | None = None) -> list[Path]:
        """Write the vectors for other tools.

        Args:
            out: The file to write.
            format: word2vec or word2vec-binary. By default it is binary if `out` ends in .bin.

        Returns:
            A list of that one file.

        Raises:
            UsageError: The format is unknown or does not suit this model, or a file is in the way.
        """
        return export_vectors(self._found, out, vector_format(out, format))

    def _illustration(self) -> str:
        from jaxlm.report.drawings import word_map

        return word_map(self.words[:_MAPPED_WORDS], self._space.units[:_MAPPED_WORDS])
