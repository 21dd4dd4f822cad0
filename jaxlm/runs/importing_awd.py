"""A language model from fastai's or awd-lstm-lm's files."""

from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config import get_config
from jaxlm.errors import FileError, UsageError, log
from jaxlm.formats.awd_weights import read_weights, read_words
from jaxlm.formats.pickles import is_pickle, read_pickle
from jaxlm.tasks.lm.task import LanguageSettings, StreamTask, make_model
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.vocabulary import END, Vocabulary
from jaxlm.text.readers.decoding import read_lines
from jaxlm.text.readers.streams import File
from jaxlm.text.tokenizers.rules import UNKNOWN, Tokenizer
from jaxlm.text.tokenizers.ulmfit import BEGIN, Fastai
from jaxlm.training.task import Tree

_WORD_LISTS = ("*itos*.pkl", "*vocab*.pkl", "corpus.*.data")


def find_weights(place: Path) -> Path | None:
    """The file itself if it is PyTorch's, or a folder's only `.pth` file."""
    if place.is_dir():
        found = list(place.glob("*.pth"))
        return found[0] if len(found) == 1 else None
    return place if place.is_file() and is_pickle(_content(place, 200)) else None


def _content(path: Path, size: int = -1) -> bytes:
    with File(path).open() as stream:
        return stream.read(size)


def read_language_model(file: Path, words_file: str | Path | None, backwards: bool) -> tuple[ConfigDict, Codec, Tree]:
    params, settings, has_softmax = read_weights(str(file), read_pickle(str(file), _content(file)))
    listed = _beside(file) if words_file is None else Path(words_file).expanduser()
    content = _content(listed)
    pickled = is_pickle(content[:200]) or listed.suffix == ".pkl"
    words = read_words(str(listed), read_pickle(str(listed), content)) if pickled else list(read_lines(listed))
    if len(words) != len(params["embedding"]):
        raise FileError(
            listed,
            f"has {len(words):,} words, but {file} has {len(params['embedding']):,} rows; "
            "give the list that it was trained with as --vocabulary",
        )
    codec, keys = _codec(words, listed), {f"model.{key}": value for key, value in settings.items()}
    keys |= {"model.projection": False, "model.unigram_bias": False}
    keys |= {"data.tokenizer": codec.tokenizer.name, "data.backwards": backwards}
    config = get_config("awd", keys)
    task = StreamTask(LanguageSettings.of(config), make_model(config.model, len(words)), {})
    wanted = jax.eval_shape(task.init, jax.random.key(0))
    if jax.tree.map(np.shape, params) != jax.tree.map(lambda x: x.shape, wanted):
        raise UsageError(f"the layers of {file} are not an AWD model's, whose last is as wide as its embedding")
    if not has_softmax:
        log.warning(f"Warning: {file} is an encoder with no softmax. It can start a classifier, but scores text badly.")
    return config, codec, jax.tree.map(np.ascontiguousarray, params)


def _beside(file: Path) -> Path:
    found = sorted({path for pattern in _WORD_LISTS for path in file.parent.glob(pattern)})
    if len(found) != 1:
        raise FileError(
            file,
            f"has {len(found) or 'no'} word lists beside it; name its own with --vocabulary "
            "(fastai's itos .pkl file, or awd-lstm-lm's corpus.*.data)",
        )
    return found[0]


def _codec(words: list[str], listed: Path) -> Codec:
    """Every id is kept."""

    def find(*spellings: str) -> int | None:
        return next((words.index(word) for word in spellings if word in words), None)

    if (end := find(BEGIN, END)) is None:
        raise FileError(listed, f"has neither {BEGIN} nor {END}; only a model of whole words can be imported")
    reserved = [index for index, word in enumerate(words) if word in ("xxpad", "xxfake")]
    vocabulary = Vocabulary(words, end, end, find("xxunk", UNKNOWN), reserved)
    return Codec(Fastai() if words[end] == BEGIN else Tokenizer(), vocabulary, valid_unknown=0.03)
