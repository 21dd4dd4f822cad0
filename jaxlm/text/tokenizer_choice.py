"""What `data.tokenizer` names."""

import contextlib
import itertools
from pathlib import Path

from ml_collections import ConfigDict

from jaxlm.errors import UsageError, suggestion
from jaxlm.files import cache_folder
from jaxlm.text.cache import VERSION
from jaxlm.text.sources import Source
from jaxlm.text.subwords import MODEL_FILE, SentencePiece
from jaxlm.text.tokenizers import BasicEnglish, Characters, Ids, Tokenizer
from jaxlm.text.ulmfit import Fastai, Ulmfit

_BY_RULE = {kind.name: kind for kind in (Tokenizer, Characters, BasicEnglish, Ulmfit, Fastai, Ids)}


def check_tokenizer(name: str, key: str = "data.tokenizer") -> None:
    if name not in (known := [*_BY_RULE, SentencePiece.name, "auto"]) and not name.endswith(".model"):
        raise UsageError(f"{key} is {name}, which is unknown and not a .model file; {suggestion(name, known)}")


def load_tokenizer(name: str, folder: Path) -> Tokenizer:
    """The tokenizer of a run folder."""
    return _BY_RULE[name]() if name in _BY_RULE else SentencePiece.read(folder / MODEL_FILE)


def _is_single_words(source: Source) -> bool:
    """Whether nine in ten of the first lines have no space. Ready tokens are never split further."""
    pieces = (piece if isinstance(piece, str) else "ready tokens" for piece in source.pieces())
    lines = (line.split(None, 1) for piece in pieces for line in piece.split("\n") if line.strip())
    single = [len(words) == 1 for words in itertools.islice(lines, 1000)]
    return sum(single) >= 0.9 * len(single)


def make_tokenizer(data: ConfigDict, train: Source) -> Tokenizer:
    if data.tokenizer == "auto":
        return Characters() if _is_single_words(train) else Tokenizer()
    if data.tokenizer in _BY_RULE:
        return _BY_RULE[data.tokenizer]()
    if data.tokenizer != SentencePiece.name:
        return SentencePiece.read(Path(data.tokenizer).expanduser())
    kept = cache_folder(f"tokens-v{VERSION}") / f"sentencepiece-{data.pieces}-{train.digest()[:32]}"
    with contextlib.suppress(UsageError, OSError):
        tokenizer = SentencePiece.read(kept / MODEL_FILE)
        if (kept / tokenizer.identity()).exists():
            return tokenizer
    tokenizer = SentencePiece.train(train.name, train.pieces(), data.pieces)
    with contextlib.suppress(OSError):  # The token cache, next, says so if this folder cannot be written.
        kept.mkdir(parents=True, exist_ok=True)
        tokenizer.save(kept)
        (kept / tokenizer.identity()).touch()  # Its checksum.
    return tokenizer
