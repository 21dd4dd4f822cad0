"""What `data.tokenizer` can name, and which one `auto` means."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

from jaxlm.errors import UsageError, suggestion
from jaxlm.text.tokenizers.rules import (
    IDEOGRAPHS,
    UNSPACED,
    UNSPACED_LETTERS,
    BasicEnglish,
    Characters,
    Fastai,
    Ids,
    Letters,
    Tokenizer,
    Ulmfit,
    UlmfitUnspaced,
)
from jaxlm.text.tokenizers.subwords import HuggingFace, SentencePiece

_SAMPLED_CHARACTERS = 10**6
_LONG_RUN = re.compile(f"[{IDEOGRAPHS}、。，！？]{{6,}}|[{UNSPACED_LETTERS}]{{15,}}")
_MARK_ON_A_WORD = re.compile(
    r"[^\W\d](?:[,!?;:،؟]+(?=[\"'”’»)]*\s)|\.(?=[\"'”’»)]*(?:\n| +[A-Z])))|\S[।۔]"
)
_MARK_ALONE = re.compile(r"(?<!\S)[,.!?;:،؟।۔](?!\S)")
_WORD_RULES = {"classifier": Ulmfit, "cbow": BasicEnglish}


class Auto(Tokenizer):
    """Whichever suits the task and the beginning of the training text."""

    name = "auto"

    @classmethod
    def make(cls, data: Any, train: Any) -> Tokenizer:
        kind, reason = _suitable(data, _sample(train.pieces()))
        tokenizer = kind.make(data.replace(tokenizer=kind.name), train)
        tokenizer._reason = reason
        return tokenizer


def _sample(pieces: Iterable[str | list[str]]) -> str | None:
    """None if the text comes as ready tokens."""
    sample = ""
    for piece in pieces:
        if not isinstance(piece, str):
            return None
        sample += piece
        if len(sample) >= _SAMPLED_CHARACTERS:
            break
    return sample[:_SAMPLED_CHARACTERS]


def _suitable(data: Any, sample: str | None) -> tuple[type[Tokenizer], str]:
    """The tokenizer, and the reason for it."""
    word_rules = _WORD_RULES.get(data.task, Tokenizer)
    if sample is None:
        return word_rules, "the text comes as tokens"
    unspaced = _unspaced_share(sample)
    no_spaces = f"{unspaced:.0%} of the text is in a script without spaces"
    if unspaced >= 0.01 and word_rules is Ulmfit:
        return UlmfitUnspaced, no_spaces
    if unspaced >= 0.01 and word_rules is BasicEnglish and not data.vocabulary:
        return SentencePiece, no_spaces
    if word_rules is not Tokenizer:
        return word_rules, "the text has spaces between its words"
    if unspaced >= 0.5:
        return Characters, no_spaces
    if _is_word_list(sample, is_side=data.task == "seq2seq"):
        return Characters, "each line is one word"
    if data.vocabulary or data.min_count or data.wants_words:
        return Tokenizer, "your settings are for a vocabulary of words"
    if unspaced >= 0.01:
        return SentencePiece, no_spaces
    if _is_prose(sample):
        return SentencePiece, "the text is prose, with punctuation on its words"
    return Tokenizer, "the text is already split into words"


def _unspaced_share(sample: str) -> float:
    """Of the characters. It is 0 if such text has been split into words."""
    count = len(UNSPACED.findall(sample))
    if not count:
        return 0.0
    in_runs = sum(map(len, _LONG_RUN.findall(sample)))
    lines = [line.split() for line in sample.split("\n")]
    alone = sum(
        len(UNSPACED.findall(words[0])) for words in lines if len(words) == 1 < len(words[0])
    )
    return count / len("".join(sample.split())) if max(in_runs, alone) > count / 3 else 0.0


def _is_word_list(sample: str, is_side: bool) -> bool:
    """Running text with a token on each line repeats itself. One side of some pairs may too."""
    lines = list(itertools.islice(filter(None, map(str.split, sample.split("\n"))), 1000))
    single = [words[0] for words in lines if len(words) == 1]
    return len(single) >= 0.9 * len(lines) and (is_side or len(set(single)) > 0.8 * len(lines))


def _is_prose(sample: str) -> bool:
    on_words = len(_MARK_ON_A_WORD.findall(sample))
    return on_words > max(len(_MARK_ALONE.findall(sample)), 0.02 * len(sample.split()))


def describe_choice(tokenizer: Tokenizer, title: str = "Tokenizer") -> list[str]:
    """Any line for the log."""
    if not tokenizer._reason:
        return []
    return [f"{title}: {tokenizer.name}, as {tokenizer._reason}. Set data.tokenizer to change."]


_KINDS = (
    Tokenizer,
    Characters,
    Letters,
    BasicEnglish,
    Ulmfit,
    UlmfitUnspaced,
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
