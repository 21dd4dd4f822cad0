"""What `jaxlm.load` returns for word vectors."""

import difflib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import Place, UsageError, check_positive, need_extra
from jaxlm.files import output_path, write_atomically, write_output
from jaxlm.formats import fasttext
from jaxlm.formats.keyed_vectors import to_keyed_vectors
from jaxlm.inference.inputs import checked_text
from jaxlm.inference.model import Model
from jaxlm.inference.origin import Origin
from jaxlm.inference.unknown_words import UnknownWatch
from jaxlm.inference.vectors.embeddings import (
    COUNTS_FILE,
    as_vectors,
    export_vectors,
    shown_rows,
    subwords_of,
    vector_format,
)
from jaxlm.inference.vectors.space import Space, unit
from jaxlm.store.progress import Metrics, Tree
from jaxlm.text.records.decoding import lines, normalise
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.word_tests import Analogy, Pair, read_word_test

# The key for each field of fastText's settings.
RECIPE_KEYS = {
    "objective": "model.objective",
    "window": "model.window",
    "negatives": "model.negatives",
    "subsample": "data.subsample",
    "epochs": "train.epochs",
    "min_count": "data.min_count",
}


def save_counts(folder: Path, counts: np.ndarray) -> None:
    listed = json.dumps(counts.astype(np.int64).tolist())
    write_atomically(folder / COUNTS_FILE, listed.encode())


class Neighbour(NamedTuple):
    word: str
    similarity: float


class WordVectors(Model):
    """Row i of `vectors` is `words[i]`, from most to least frequent, and then any added later.

    A word is found as spelt, or else in any case. With subwords `model[word]` answers for any
    word, and `in` says whether it has a row of its own.
    """

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        self.params = origin.weights

    @property
    def module(self) -> Any:
        """The Flax module that `params` are for. A model with subwords has none."""
        if self._subwords:
            raise AttributeError("the CBOW module has no subwords; start yours from `vectors`")
        return super().module

    @property
    def params(self) -> Tree:
        """The weights. Assigning others changes every method."""
        return self._origin.weights

    @params.setter
    def params(self, weights: Tree) -> None:
        self._origin.assign(weights)
        self._subwords = subwords_of(self.config.model, weights)
        self._found = as_vectors(self._processor.vocabulary, weights["embedding"], self._subwords)
        self._space = Space(self._found, self.__getitem__ if self._subwords else None)
        self.words = tuple(self._found.words)
        self.vectors = self._found.table

    def __contains__(self, word: str) -> bool:
        return isinstance(word, str) and self._row(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        row = self._row(checked_text(word, Place("the word")))
        if row is not None:
            return self.vectors[row]
        if self._subwords:
            return self._subwords.vectors([self._as_trained(word)])[0]
        raise self._has_no_vector(word)

    def _row(self, word: str) -> int | None:
        if not self._subwords:
            return self._space.find(word)
        row_of = self._space.row_of
        return row_of.get(word, row_of.get(self._as_trained(word)))

    def _as_trained(self, word: str) -> str:
        """As the training text would have had it, which for fastText is as it is."""
        if self._origin.own_text.is_imported:
            return word
        tokenizer = self._processor.tokenizer
        is_lowered = tokenizer("A") == tokenizer("a")
        return normalise(word.lower() if is_lowered else word)

    def _shares_an_ngram(self, word: str) -> bool:
        """With any word of the vocabulary. If not, its vector is only what its hashes fall on."""
        length = self.config.model.shortest_ngram
        known = f"<{'><'.join(self.words)}>"
        marked = f"<{self._as_trained(word)}>"
        return any(marked[at : at + length] in known for at in range(len(marked) - length + 1))

    def _has_no_vector(self, word: str) -> UsageError:
        close = difflib.get_close_matches(word.lower(), self.words, n=5)
        hint = f"close spellings: {', '.join(close)}" if close else "no word is spelt like it"
        return UsageError(f"{word!r} has no vector; {hint}")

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
        query = np.zeros(self.vectors.shape[1], np.float32)
        for index, part in enumerate(parts):
            has_sign = len(part) > 1 and part[0] in "+-"
            signed = has_sign and (part not in self or (index and part[1:] in self))
            word = part[1:] if signed else part
            vector = unit(self[word])
            if word not in self and not (vector.any() and self._shares_an_ngram(word)):
                raise self._has_no_vector(word)
            rows.append(self._row(word))
            query += -vector if signed and part[0] == "-" else vector
        nearest = self._space.nearest(query, top, skipped=rows)
        return [Neighbour(self.words[row], cosine) for row, cosine in nearest]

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
        corpus = self._text_to_measure(texts, format=format, text_column=text_column)
        UnknownWatch.check(self._processor, corpus)
        return self._origin.evaluate(self, corpus, batch_size)

    def _counts(self) -> np.ndarray:
        return np.array(json.loads(self._origin.files[COUNTS_FILE]), np.float64)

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
            format: word2vec, word2vec-binary or fasttext. By default, an `out` that ends in .bin
                is fasttext for a model with subwords, and word2vec-binary for any other.

        Returns:
            A list of that one file.

        Raises:
            UsageError: The format is unknown or does not suit this model, or a file is in the way.
        """
        is_implied = not format and self._subwords and str(out).lower().endswith(".bin")
        if format != fasttext.FORMAT and not is_implied:
            return export_vectors(self._found, out, vector_format(out, format, fasttext.FORMAT))
        path = output_path(out)
        write_output(path, fasttext.to_fasttext(self._as_fasttext()))
        return [path]

    def to_gensim(self) -> Any:
        """Copy the vectors for gensim's other methods.

        Returns:
            `KeyedVectors`. With subwords they are `FastTextKeyedVectors`, which take any word.

        Raises:
            UsageError: gensim is not installed.
        """
        need_extra("gensim", "to_gensim", "gensim")
        return to_keyed_vectors(self._as_fasttext())

    def _as_fasttext(self) -> fasttext.FastTextModel:
        own = np.asarray(self.params["embedding"])
        shown = shown_rows(self._processor.vocabulary, own)
        is_whole = "output" in self.params
        recipe = {field: self.config[key] for field, key in RECIPE_KEYS.items()}
        recipe["min_count"] = recipe["min_count"] or 1
        return fasttext.FastTextModel(
            words=self.words,
            counts=self._counts()[shown] if is_whole else np.arange(len(shown), 0, -1),
            own=own[shown],
            subwords=self._subwords,
            output=np.asarray(self.params["output"])[shown] if is_whole else None,
            recipe=fasttext.Recipe(**recipe),
        )
