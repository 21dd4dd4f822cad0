"""What `jaxlm.load` returns for word vectors."""

import difflib
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxlm.errors import Place, UsageError, check_positive
from jaxlm.files import read_json
from jaxlm.tasks.cbow.space import Space, read_word_test
from jaxlm.tasks.cbow.task import make_task
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.inputs import checked_text
from jaxlm.tasks.common.own_text import OwnText
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.streams import find_files
from jaxlm.text.readers.word_tests import Analogy, Pair
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree

COUNTS_FILE = "counts.json"
_MAPPED_WORDS = 300


class Neighbour(NamedTuple):
    word: str
    similarity: float


class WordVectors:
    """Row i of `vectors` is `words[i]`, from most to least frequent. A word is found as spelt, or else in any case."""

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree) -> None:
        self.config, self._folder, self._codec = config, folder, Codec.load(folder, config.data.tokenizer)
        self.params = weights
        self._own_text = OwnText(config, folder)

    @property
    def params(self) -> Tree:
        """The weights. Assigning others changes every method."""
        return self._params

    @params.setter
    def params(self, weights: Tree) -> None:
        self._params, self._found = weights, as_vectors(self._codec.vocabulary, weights["embedding"])
        self._space, self.words, self.vectors = Space(self._found), tuple(self._found.words), self._found.table

    def __contains__(self, word: str) -> bool:
        return isinstance(word, str) and self._space.find(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        return self.vectors[self._row(word)]

    def _row(self, word: str) -> int:
        if (row := self._space.find(checked_text(word, Place("the word")))) is None:
            close = difflib.get_close_matches(word.lower(), self.words, n=5)
            hint = f"close spellings: {', '.join(close)}" if close else "no word is spelt like it"
            raise UsageError(f"{word!r} has no vector; {hint}")
        return row

    def similar(self, *terms: str, top: int = 10) -> list[Neighbour]:
        """The nearest words, by cosine, to a word or to a sum such as "king -man +woman"."""
        check_positive("top", top)
        for term in terms:
            checked_text(term, Place("the query"))
        parts = [part for term in terms for part in ([term] if term in self or term[1:] in self else term.split())]
        if not parts:
            raise UsageError("the query is empty; give a word")
        rows, signs = [], []
        for index, part in enumerate(parts):
            signed = len(part) > 1 and part[0] in "+-" and (part not in self or (index and part[1:] in self))
            rows.append(self._row(part[1:] if signed else part))
            signs.append(-1 if signed and part[0] == "-" else 1)
        return [Neighbour(self.words[row], cosine) for row, cosine in self._space.nearest(rows, signs, top)]

    def eval(
        self, *texts: Any, batch_size: int | None = None, format: str | None = None, text_column: str | None = None
    ) -> Metrics:
        """Scores on word-similarity and analogy files, by file. Other text, or the test split, gives loss and accuracy.

        Setting `format` or `text_column` makes any file text.
        """
        check_positive("the batch size", batch_size)
        named = all(isinstance(text, str | os.PathLike) and not str(text).startswith("tfds:") for text in texts)
        if named and not format and not text_column and (scores := self._word_tests(texts)):
            return scores
        if "output" not in self.params:
            raise UsageError("imported vectors cannot predict text; give word-similarity or analogy files")
        corpus = self._own_text.unless_given(self._codec, texts, format=format, text_column=text_column)
        UnknownWatch.check(self._codec, corpus)
        counts = np.array(read_json(self._folder / COUNTS_FILE), np.float64)
        task = make_task(self.config, self._codec.vocabulary, counts, {"test": corpus})
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _word_tests(self, names: tuple[Any, ...]) -> Metrics:
        files = [file for name in names for file in find_files(name) if file.path.is_file()]  # A pipe is read as text.
        tests: dict[str, Any] = {
            str(f): None if f.name.endswith(".xlsx") else read_word_test(str(f), lines(f)) for f in files
        }
        if not any(tests.values()):
            return {}
        if other := next((name for name, test in tests.items() if not test), None):
            raise UsageError(f"{other} holds neither word pairs nor analogies, as the others do; evaluate it alone")
        measures: dict[type, Any] = {Pair: self._space.correlate, Analogy: self._space.solve}
        return {name: measures[type(test[0])](test) for name, test in tests.items()}

    def export(self, out: str | Path, format: str | None = None) -> list[Path]:
        """Write word2vec or word2vec-binary; by default binary if `out` ends in .bin. Returns the file."""
        return export_vectors(self._found, out, vector_format(out, format))

    def _illustration(self) -> str:
        from jaxlm.report.word_map import word_map

        return word_map(self.words[:_MAPPED_WORDS], self._space.units[:_MAPPED_WORDS])
