"""Tokenizers. Each splits one line into tokens, and joins tokens into readable text."""

import hashlib
import inspect
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlm.text.readers.decoding import normalise
from jaxlm.text.tokenizers.speech import as_spoken

SPACE = "<space>"
UNKNOWN = "<unk>"


def close_up(text: str) -> str:
    """Take out the spaces that splitting put around punctuation."""
    text = re.sub(r" ?' (s|t|d|m|re|ve|ll)\b| '(s|d|m|re|ve|ll)\b", r"'\1\2", text).replace(" n't", "n't")
    return re.sub(r" ([.,!?;:%)\]])|([(\[$]) ", r"\1\2", text)


class Tokenizer:
    """Splits on white space. Every other tokenizer, your own too, overrides what it does differently."""

    name = "whitespace"
    file_ending = ""  # `data.tokenizer` may name a file that ends so.
    _spoken_case: str | None = None  # With `data.normalize=speech`: lower or upper.

    @classmethod
    def make(cls, data: Any, train: Any) -> "Tokenizer":
        """A new one, given the `data.*` settings and the training text, whose `pieces()` it may learn from."""
        return cls()

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """The one that `save` kept in a run folder."""
        return cls()

    def __call__(self, line: str) -> list[str]:
        return self.split(self._normalised(line))

    def _normalised(self, text: str) -> str:
        return as_spoken(normalise(text), self._spoken_case) if self._spoken_case else normalise(text)

    def split(self, text: str, continued: bool = False) -> list[str]:
        """`text` is normalised. If `continued`, it is the rest of a very long line, and starts at white space."""
        return self.spaced(text).split()

    def spaced(self, text: str) -> str:
        """Rewrite any number of lines so that white space parts the tokens. Overriding only this keeps reading fast."""
        return text

    def decode(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def identity(self) -> str:
        """Changes whenever the tokens would: for a class of your own, with its code and its attributes."""
        if type(self).__module__.startswith("jaxlm."):
            return self.name
        return hashlib.sha256(f"{inspect.getsource(type(self))} {vars(self)}".encode()).hexdigest()

    def inventory(self) -> list[str] | None:
        """Every token that it can give, if that is a closed set."""
        return None

    def save(self, folder: Path) -> None:
        """Keep in a run folder whatever the name alone does not say."""


class Ids(Tokenizer):
    """The text is already ids, which the vocabulary keeps as they are."""

    name = "ids"


class Characters(Tokenizer):
    """Any white space between words is one `<space>`. A literal `<unk>` stays whole."""

    name = "characters"

    def split(self, text: str, continued: bool = False) -> list[str]:
        joined = " ".join(text.split())
        units = re.findall(f"{UNKNOWN}|.", f" {joined}" if continued and joined else joined)
        return [SPACE if unit == " " else unit for unit in units]

    def decode(self, tokens: Sequence[str]) -> str:
        return "".join(" " if token == SPACE else token for token in tokens)


class Letters(Characters):
    """Characters, with accents parted from their letters and Hangul syllables from theirs, as in Unicode's NFD."""

    name = "letters"

    def split(self, text: str, continued: bool = False) -> list[str]:
        return super().split(unicodedata.normalize("NFD", text), continued)

    def decode(self, tokens: Sequence[str]) -> str:
        return normalise(super().decode(tokens))


class BasicEnglish(Tokenizer):
    """torchtext's rules: lower case; ' . , ( ) ! ? split off; double quotes, colons, semicolons and <br /> dropped."""

    name = "basic_english"
    _changes = (('"', ""), ("<br />", " "), (";", " "), (":", " "), *((mark, f" {mark} ") for mark in "'.,()!?"))

    def spaced(self, text: str) -> str:
        text = text.lower()
        for old, new in self._changes:
            text = text.replace(old, new)
        return text

    def decode(self, tokens: Sequence[str]) -> str:
        return close_up(" ".join(tokens))
