"""Any model's embedding as word vectors, and writing those out."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import UsageError, suggestion
from jaxlm.files import output_path, write_output
from jaxlm.formats.subwords import Subwords
from jaxlm.formats.word2vec import FORMATS, Vectors, to_word2vec
from jaxlm.store.progress import Tree
from jaxlm.text.corpus.vocabulary import Vocabulary

COUNTS_FILE = "counts.json"  # Only word vectors that have their output table have this.


def shown_rows(vocabulary: Vocabulary, embedding: np.ndarray) -> np.ndarray:
    """All but the special tokens whose rows are zero, as they are in CBOW, and any filling."""
    zeros = [i for i in vocabulary.specials if not embedding[i].any()]
    return np.delete(np.arange(len(vocabulary)), zeros + vocabulary.unused)


def subwords_of(model: Any, weights: Tree) -> Subwords | None:
    """`model` is that section of a run's config."""
    if not model.get("subwords"):
        return None
    return Subwords(model["shortest_ngram"], model["longest_ngram"], np.asarray(weights["ngrams"]))


def as_vectors(
    vocabulary: Vocabulary, embedding: np.ndarray, subwords: Subwords | None = None
) -> Vectors:
    shown = shown_rows(vocabulary, embedding)
    words = [vocabulary.tokens[i] for i in shown]
    own = np.asarray(embedding)[shown]
    return Vectors(words, subwords.vectors(words, own) if subwords else own)


def vector_format(out: str | Path, kind: str | None, *others: str) -> str:
    """By default binary if `out` ends in .bin. `others` are the run's other formats."""
    if kind == "portable":
        raise UsageError(
            "word vectors have no network to make portable; use --format=word2vec-binary"
        )
    if kind and kind not in FORMATS:
        raise UsageError(
            f"this kind of run has no export format {kind!r}; "
            f"{suggestion(kind, [*FORMATS, *others])}"
        )
    return kind or FORMATS[str(out).endswith(".bin")]


def export_vectors(vectors: Vectors, out: str | Path, kind: str) -> list[Path]:
    path = output_path(out)
    write_output(path, to_word2vec(vectors, binary=kind == "word2vec-binary"))
    return [path]
