"""Tokenizers. Each splits one line into tokens, and joins tokens into readable text."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

SPACE = "<space>"
UNKNOWN = "<unk>"


def normalise(text: str) -> str:
    """Composed and decomposed accents become the same characters."""
    return unicodedata.normalize("NFC", text)


def close_up(text: str) -> str:
    """Take out the spaces that splitting put around punctuation."""
    text = re.sub(r" ?' (s|t|d|m|re|ve|ll)\b| '(s|d|m|re|ve|ll)\b", r"'\1\2", text).replace(" n't", "n't")
    return re.sub(r" ([.,!?;:%)\]])|([(\[$]) ", r"\1\2", text)


class Tokenizer:
    """Splits on white space. The others override what they do differently."""

    name = "whitespace"

    def __call__(self, line: str) -> list[str]:
        return self.split(normalise(line))

    def split(self, text: str, continued: bool = False) -> list[str]:
        """`text` is normalised. If `continued`, it is the rest of a very long line, and starts at white space."""
        return self.spaced(text).split()

    def spaced(self, text: str) -> str:
        """Rewrite any number of lines so that white space parts the tokens. Overriding only this keeps reading fast."""
        return text

    def decode(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def identity(self) -> str:
        """Changes whenever the tokens would."""
        return self.name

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
