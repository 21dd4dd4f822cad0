"""What `data.tokenizer` can name."""

import itertools
from typing import Any

from jaxlm.errors import UsageError, suggestion
from jaxlm.text.tokenizers.rules import (
    BasicEnglish,
    Characters,
    Fastai,
    Ids,
    Letters,
    Tokenizer,
    Ulmfit,
)
from jaxlm.text.tokenizers.subwords import HuggingFace, SentencePiece


class Auto(Tokenizer):
    """Characters if nine in ten of the first lines have no space, and otherwise words.

    Ready tokens stay whole.
    """

    name = "auto"

    @classmethod
    def make(cls, data: Any, train: Any) -> Tokenizer:
        pieces = (piece if isinstance(piece, str) else "ready tokens" for piece in train.pieces())
        lines = (
            line.split(None, 1) for piece in pieces for line in piece.split("\n") if line.strip()
        )
        single = [len(words) == 1 for words in itertools.islice(lines, 1000)]
        return Characters() if sum(single) >= 0.9 * len(single) else Tokenizer()


_KINDS = (
    Tokenizer,
    Characters,
    Letters,
    BasicEnglish,
    Ulmfit,
    Fastai,
    Ids,
    SentencePiece,
    HuggingFace,
    Auto,
)
TOKENIZERS = {kind.name: kind for kind in _KINDS}


def find_tokenizer(setting: Any, key: str = "data.tokenizer") -> type[Tokenizer]:
    """The class for a name, a file, or a class of the user's own."""
    if isinstance(setting, type) and issubclass(setting, Tokenizer):
        return setting
    for kind in TOKENIZERS.values():
        if setting == kind.name or (kind.file_ending and str(setting).endswith(kind.file_ending)):
            return kind
    if "/" in str(setting):  # A model on the Hub, or its folder.
        return HuggingFace
    known = [*TOKENIZERS, "FILE.model", "FILE.json", "OWNER/MODEL"]
    raise UsageError(f"{key} is {setting}, which is unknown; {suggestion(str(setting), known)}")


def make_tokenizer(data: Any, train: Any) -> Tokenizer:
    return find_tokenizer(data.tokenizer).make(data, train)
