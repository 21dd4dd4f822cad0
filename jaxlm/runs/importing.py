"""A run folder from another tool's files: `jaxlm.import_run`, and `train.init_from=fastai:NAME`."""

import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import filelock
import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.backends.jax.language_model import make_model
from jaxlm.config import get_config
from jaxlm.config.storing import IMPORTED
from jaxlm.downloads import download
from jaxlm.errors import FileError, UsageError, log, suggestion
from jaxlm.formats.fasttext import FastTextModel
from jaxlm.formats.pickles import is_pickle, read_pickle
from jaxlm.formats.pytorch import read_weights, read_words
from jaxlm.inference.vectors.model import RECIPE_KEYS, save_counts
from jaxlm.runs.saving import check_is_free, write_run
from jaxlm.tasks.common.embeddings import read_word_model
from jaxlm.tasks.lm.task import LanguageSettings, StreamTask
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import END, Vocabulary
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.records.streams import File
from jaxlm.text.tokenizers.rules import BEGIN, UNKNOWN, Fastai, Tokenizer
from jaxlm.training.task import Tree

_WORD_LISTS = ("*itos*.pkl", "*vocab*.pkl", "corpus.*.data")
FASTAI_ADDRESS = "https://s3.amazonaws.com/fast-ai-modelzoo/"
# Each one's archive, with the size and checksum that fastai 1 lists for it.
FASTAI_MODELS = {
    "fastai:wt103": ("wt103-fwd.tgz", 105_067_061, "7d1114cd9684bf9d1ca3c9f6a54da6f9"),
    "fastai:wt103-bwd": ("wt103-bwd.tgz", 105_205_312, "20b06f5830fd5a891d21044c28d3097f"),
}


def find_weights(place: Path) -> Path | None:
    """The file itself if it is PyTorch's, or a folder's only `.pth` file."""
    if place.is_dir():
        found = list(place.glob("*.pth"))
        return found[0] if len(found) == 1 else None
    return place if place.is_file() and is_pickle(_content(place, 200)) else None


def _content(path: Path, size: int = -1) -> bytes:
    with File(path).open() as stream:
        return stream.read(size)


def read_language_model(
    file: Path, words_file: str | Path | None, backwards: bool
) -> tuple[ConfigDict, TextProcessor, Tree]:
    params, settings, has_softmax = read_weights(str(file), read_pickle(str(file), _content(file)))
    listed = _beside(file) if words_file is None else Path(words_file).expanduser()
    content = _content(listed)
    if is_pickle(content[:200]) or listed.suffix == ".pkl":
        words = read_words(str(listed), read_pickle(str(listed), content))
    else:
        words = list(read_lines(listed))
    if len(words) != len(params["embedding"]):
        raise FileError(
            listed,
            f"has {len(words):,} words, but {file} has {len(params['embedding']):,} rows; "
            "give the list that it was trained with as --vocabulary",
        )
    processor = _processor(words, listed)
    keys = {f"model.{key}": value for key, value in settings.items()}
    keys |= {"model.projection": False, "model.context": False, "model.unigram_bias": False}
    keys |= {"data.tokenizer": processor.tokenizer.name, "data.backwards": backwards}
    config = get_config("awd", keys)
    task = StreamTask(LanguageSettings.of(config), make_model(config.model, len(words)), {})
    wanted = jax.eval_shape(task.init, jax.random.key(0))
    if jax.tree.map(np.shape, params) != jax.tree.map(lambda x: x.shape, wanted):
        raise UsageError(
            f"the layers of {file} are not an AWD model's, whose last is as wide as its embedding"
        )
    if not has_softmax:
        log.warning(
            f"Warning: {file} is an encoder with no softmax. "
            "It can start a classifier, but scores text badly."
        )
    return config, processor, jax.tree.map(np.ascontiguousarray, params)


def _beside(file: Path) -> Path:
    found = sorted({path for pattern in _WORD_LISTS for path in file.parent.glob(pattern)})
    if len(found) != 1:
        raise FileError(
            file,
            f"has {len(found) or 'no'} word lists beside it; name its own with --vocabulary "
            "(fastai's itos .pkl file, or awd-lstm-lm's corpus.*.data)",
        )
    return found[0]


def _processor(words: list[str], listed: Path) -> TextProcessor:
    """Every id is kept."""

    def find(*spellings: str) -> int | None:
        return next((words.index(word) for word in spellings if word in words), None)

    end = find(BEGIN, END)
    if end is None:
        raise FileError(
            listed, f"has neither {BEGIN} nor {END}; only a model of whole words can be imported"
        )
    reserved = [index for index, word in enumerate(words) if word in ("xxpad", "xxfake")]
    vocabulary = Vocabulary(words, end, end, find("xxunk", UNKNOWN), reserved)
    tokenizer = Fastai() if words[end] == BEGIN else Tokenizer()
    return TextProcessor(tokenizer, vocabulary, valid_unknown=0.03)


def import_run(
    file: str | Path,
    run: str | Path,
    *,
    vocabulary: str | Path | None = None,
    backwards: bool = False,
) -> dict[str, Any]:
    """Make a run folder from another tool's file.

    Args:
        file: word2vec, GloVe or fastText vectors, or a model from fastai or awd-lstm-lm.
        run: The folder to make.
        vocabulary: A language model's word list. By default it is the one beside `file`.
        backwards: The language model was trained on reversed text.

    Returns:
        The content of the folder's `result.json`.

    Raises:
        UsageError: The file is none of those, or the folder already holds something.
    """
    folder = Path(run).expanduser()
    check_is_free(folder)
    weights = find_weights(Path(file).expanduser())
    if weights:
        config, processor, params = read_language_model(weights, vocabulary, backwards)
        return write_run(folder, lambda run: run.start(config, IMPORTED, processor.save), params)
    if vocabulary is not None or backwards:
        raise FileError(
            file,
            "is not a file that PyTorch saved; for word vectors, give only the file and the run",
        )
    return _import_word_vectors(file, folder)


def _import_word_vectors(file: str | Path, folder: Path) -> dict[str, Any]:
    found = read_word_model(file)
    for remark in found.remarks:
        log.warning(f"Warning: {file}: {remark}")
    vocabulary = Vocabulary.build(found.words, range(len(found.words), 0, -1))
    id_of = {token: i for i, token in enumerate(vocabulary.tokens)}
    ids = [id_of[word] for word in found.words]

    def by_id(rows: np.ndarray) -> np.ndarray:
        table = np.zeros((len(vocabulary), *rows.shape[1:]), rows.dtype)
        table[ids] = rows
        return table

    keys: dict[str, Any] = {"data.tokenizer": Tokenizer.name}
    counts = None
    if isinstance(found, FastTextModel):
        keys |= _fasttext_keys(found)
        weights = {"embedding": by_id(found.own)}
        if found.subwords:
            weights["ngrams"] = found.subwords.table
        if found.output is not None:
            weights["output"] = by_id(found.output)
            counts = by_id(found.counts)
    else:
        weights = {"embedding": by_id(found.table)}
    keys["model.embedding_size"] = weights["embedding"].shape[1]

    def save(place: Path) -> None:
        TextProcessor(Tokenizer(), vocabulary).save(place)
        if counts is not None:
            save_counts(place, counts)

    config = get_config("cbow", keys)
    return write_run(folder, lambda run: run.start(config, IMPORTED, save), weights)


def _fasttext_keys(model: FastTextModel) -> dict[str, Any]:
    keys = {key: getattr(model.recipe, field) for field, key in RECIPE_KEYS.items()}
    if model.subwords:
        keys["model.subwords"] = True
        keys["model.shortest_ngram"] = model.subwords.shortest
        keys["model.longest_ngram"] = model.subwords.longest
        keys["model.buckets"] = len(model.subwords.table)
    return keys


def fetch_published(name: str, run: Path) -> None:
    """Make the run folder `run`, unless it is there."""
    if name not in FASTAI_MODELS:
        raise UsageError(
            f"train.init_from is {name}, which is unknown; {suggestion(name, FASTAI_MODELS)}"
        )
    file, size, checksum = FASTAI_MODELS[name]
    run.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{run}.lock"), tempfile.TemporaryDirectory(dir=run.parent) as scratch:
        if run.exists():
            return
        download(FASTAI_ADDRESS + file, Path(scratch, file), size, checksum)
        with tarfile.open(Path(scratch, file)) as archive:
            # As fastai does, take the weights and the word list by their endings.
            for member in archive:
                path = PurePosixPath(member.name)
                content = member.isfile() and archive.extractfile(member)
                if content and path.suffix in (".pth", ".pkl") and not path.name.startswith("."):
                    Path(scratch, f"model{path.suffix}").write_bytes(content.read())
        words = Path(scratch, "model.pkl")
        import_run(Path(scratch, "model.pth"), run, vocabulary=words, backwards="bwd" in file)
