"""Starting any model's embedding from word vectors."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from jaxlm.errors import FileError, UsageError
from jaxlm.formats.fasttext import MAGIC, FastTextModel, read_fasttext
from jaxlm.formats.word2vec import Vectors, read_word2vec
from jaxlm.inference.vectors.embeddings import as_vectors, subwords_of
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.corpus.processor import read_stored
from jaxlm.text.records.decoding import normalise
from jaxlm.text.records.listing import find_files
from jaxlm.training.runner import fresh_params, initial_key
from jaxlm.training.task import Plan, Tree


def read_vectors(place: str | Path) -> Vectors:
    found = read_word_model(place)
    return found.vectors() if isinstance(found, FastTextModel) else found


def read_word_model(place: str | Path) -> Vectors | FastTextModel:
    """From a file, which may be compressed, or from the embedding of a run folder."""
    run = RunFolder(place)
    if run.path.is_dir():
        run.check_files()
        vocabulary = read_stored(run.path)[1]
        weights, _ = Checkpoints(run.path).best()
        if "embedding" not in weights:
            raise UsageError(
                f"the model of {place} has no parameter called embedding; give a word2vec file"
            )
        stored = run.read_config()
        subwords = subwords_of(stored["model"], weights) if stored["task"] == "cbow" else None
        return as_vectors(vocabulary, weights["embedding"], subwords)
    file, *others = find_files(place)
    if others:
        raise FileError(place, f"holds {1 + len(others)} files; name one, such as {file}")
    with file.open() as stream:
        if stream.peek(len(MAGIC)).startswith(MAGIC):
            return read_fasttext(str(file), stream)
        return read_word2vec(str(file), stream)


def start_from_vectors(plan: Plan, vectors: Vectors, name: str, seed: int) -> Plan:
    """Each word that has a vector starts at it, and the others start as they would have."""
    task = plan.stages[0].task
    size = vectors.table.shape[1]
    shapes = jax.eval_shape(task.init, initial_key(seed))
    if not any(param in shapes for param in plan.embeddings):
        raise UsageError(
            f"this model has no parameter called embedding, so it cannot start from {name}"
        )
    fitting = [param for param in plan.embeddings if shapes[param].shape[1] == size]
    if not fitting:
        raise UsageError(
            f"the vectors of {name} have {size} dimensions; "
            f"set --config.model.embedding_size={size}"
        )
    rows = {param: _rows_of(plan.embeddings[param], vectors.words) for param in fitting}
    if all(found.max() < 0 for found in rows.values()):
        raise FileError(
            name, "has none of this vocabulary's words; check its language, and data.tokenizer"
        )
    kept = {param: vectors.table[found[found >= 0]] for param, found in rows.items()}

    def initial_params() -> Tree:
        made = plan.initial_params() if plan.initial_params else fresh_params(task, seed)
        params = jax.tree.map(np.array, made)
        for param, found in rows.items():
            scales = plan.embedding_scales.get(param, np.ones(len(found)))
            params[param][found >= 0] = kept[param] * scales[found >= 0, None]
        return params

    counts = (
        f"{len(kept[param]):,} of the {len(found):,} rows of {param}"
        for param, found in rows.items()
    )
    note = "; ".join([f"Starting {' and '.join(counts)} from {name}", *vectors.remarks])
    return dataclasses.replace(plan, notes=[*plan.notes, note], initial_params=initial_params)


def _rows_of(wanted: Sequence[str], words: Sequence[str]) -> np.ndarray:
    """Each wanted word's place, as it is spelt or else in any case; -1 if it has none."""
    exact = {normalise(word): row for row, word in reversed(list(enumerate(words)))}
    any_case = {word.lower(): row for word, row in exact.items()}
    return np.array([exact.get(word, any_case.get(word.lower(), -1)) for word in wanted])
