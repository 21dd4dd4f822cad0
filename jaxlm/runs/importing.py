"""`jaxlm.import_run`: a run folder from another tool's file."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config import get_config
from jaxlm.config.storing import IMPORTED
from jaxlm.errors import FileError, UsageError, log
from jaxlm.files import draft_folder, write_json
from jaxlm.runs.importing_awd import find_weights, read_language_model
from jaxlm.store.checkpoints import Checkpoints, checkpoint_name
from jaxlm.store.progress import Progress, State, Validation
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.common.embeddings import read_vectors
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.tokenizers.rules import Tokenizer
from jaxlm.training.task import Tree
from jaxlm.training.trainer import count_params


def import_run(
    file: str | Path, run: str | Path, *, vocabulary: str | Path | None = None, backwards: bool = False
) -> dict[str, Any]:
    """Make a new run folder from word2vec or GloVe vectors, or from a fastai or awd-lstm-lm language model.

    `vocabulary` is that model's word list, by default the one beside it. Returns the folder's result.json.
    """
    folder = Path(run).expanduser()
    _check_is_free(folder)
    if weights := find_weights(Path(file).expanduser()):
        return _write_run(folder, *read_language_model(weights, vocabulary, backwards))
    if vocabulary is not None or backwards:
        raise FileError(file, "is not a file that PyTorch saved; for word vectors, give only the file and the run")
    return _write_run(folder, *_read_word_vectors(file))


def _check_is_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists already; name a new folder")


def _read_word_vectors(file: str | Path) -> tuple[ConfigDict, Codec, Tree]:
    vectors = read_vectors(file)
    for remark in vectors.remarks:
        log.warning(f"Warning: {file}: {remark}")
    vocabulary = Vocabulary.build(vectors.words, range(len(vectors.words), 0, -1))
    ids = {token: i for i, token in enumerate(vocabulary.tokens)}
    embedding = np.zeros((len(vocabulary), vectors.table.shape[1]), np.float32)
    embedding[[ids[word] for word in vectors.words]] = vectors.table
    config = get_config("cbow", {"data.tokenizer": Tokenizer.name, "model.embedding_size": embedding.shape[1]})
    return config, Codec(Tokenizer(), vocabulary), {"embedding": embedding}


def _write_run(place: Path, config: ConfigDict, codec: Codec, weights: Tree) -> dict[str, Any]:
    """It is made beside its place and then renamed, so it is whole or absent."""
    place.parent.mkdir(parents=True, exist_ok=True)
    with draft_folder(place, _check_is_free) as draft:
        folder = RunFolder(draft)
        name = checkpoint_name(0, validated=True)
        folder.start(config, IMPORTED, codec.save)
        checkpoints = Checkpoints(folder.path)
        checkpoints.save(name, State(weights, (), None), (), Progress(validations=[Validation("train", name, 0, {})]))
        checkpoints.wait()
        result = {"params": count_params(weights), "steps": 0, "train_seconds": 0.0, "valid": None, "test": None}
        write_json(folder.result, result)
    return result
