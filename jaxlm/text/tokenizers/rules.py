"""Tokenizers that follow rules. Each splits a line into tokens, and joins tokens into text."""

import functools
import hashlib
import html
import inspect
import itertools
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxlm.text.records.decoding import normalise

_KEPT = re.compile(r"(<(?i:unk|eos)>)")
# It starts with the apostrophe itself, which lets the search skip from one to the next.
_OUTSIDE_A_WORD = re.compile(r"'(?:(?<![^\s']')|(?![^\s']))")
_BEYOND_ASCII = re.compile(r"[^\0-\x7f][^A-Za-z]*")
SPACE = "<space>"
UNKNOWN = "<unk>"
BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")  # How SentencePiece writes a part of a rare character.
# Scripts that are written without spaces. First Han and kana, and then Thai, Lao, Burmese and
# Khmer.
IDEOGRAPHS = "\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
UNSPACED_LETTERS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = re.compile(f"[{IDEOGRAPHS}{UNSPACED_LETTERS}]")
BEGIN = "xxbos"
CAPITAL = "xxmaj"
UPPER = "xxup"
REPEAT = "xxrep"
WORD_REPEAT = "xxwrep"
_CASES = {CAPITAL: str.capitalize, UPPER: str.upper}
_LEFTOVERS = {" @.@ ": ".", " @-@ ": "-", " @,@ ": ",", "\\n": " ", '\\"': '"', "...": " … "}
_LOST_AMPERSAND = re.compile(r"(?<![&\w#])(?=(?:amp|nbsp|quot);)|(?<!&)(?=#(?:36|39|146);)")
_LETTER = r"[\w\u0300-\u036f\u0590-\u0dff]"  # With the combining marks that \w leaves out.
_TOKEN = re.compile(
    rf"<unk>|{_LETTER}+?(?=n['’]t\b)|n['’]t\b|(?<=\w)['’](?:s|d|m|re|ve|ll)\b|\d+(?:[.,:]\d+)+|(?:[a-z]\.){{2,}}|"
    rf"{_LETTER}+(?:['’](?!(?:s|d|m|re|ve|ll)\b){_LETTER}+)*|--|\S",
    re.IGNORECASE,
)
_REMEMBERED_WORDS = 2**15
_MOST_REPEATS = 1000  # In decoding, where the count may be a model's invention.


class _Spoken(dict[int, str]):
    """For `str.translate`. Each character is looked up when it is first met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character in "'\u2019\u02bc":
            self[code] = "'"
        elif unicodedata.category(character)[0] in "PS":
            self[code] = " "
        else:
            self[code] = character.replace("\u00ad", "")
        return self[code]


_SPOKEN = _Spoken()
_SPOKEN_BYTES = bytes(ord(_SPOKEN[code]) if code < 128 else code for code in range(256))


def _without_marks(text: str) -> str:
    """`str.translate` is slow beyond ASCII, so it gets only the stretches that need it."""
    if not text.isascii():
        text = _BEYOND_ASCII.sub(lambda stretch: stretch[0].translate(_SPOKEN), text)
    encoded = text.encode(errors="surrogatepass")
    spoken = encoded.translate(_SPOKEN_BYTES).decode(errors="surrogatepass")
    return _OUTSIDE_A_WORD.sub(" ", spoken)


def in_case(text: str, case: str) -> str:
    """Changing the case can part a letter from its accents, and would give `İ` a second dot."""
    return normalise(text.upper() if case == "upper" else text.replace("İ", "i").lower())


def as_spoken(text: str, case: str = "lower") -> str:
    """Punctuation and symbols become spaces, except an apostrophe inside a word. Line ends stay."""
    if "<" not in text:
        return in_case(_without_marks(text), case)
    parts = _KEPT.split(text)
    parts[::2] = (in_case(_without_marks(part), case) for part in parts[::2])
    parts[1::2] = map(str.lower, parts[1::2])
    return "".join(parts)


def usual_case(tokens: Iterable[str]) -> str:
    """`upper` if more of the tokens are in capitals than in small letters, or else `lower`."""
    words = [token for token in tokens if not token.startswith(("<", "["))]
    return "upper" if sum(map(str.isupper, words)) > sum(map(str.islower, words)) else "lower"


def close_up(text: str) -> str:
    """Take out the spaces that splitting put around punctuation."""
    text = re.sub(r" ?' (s|t|d|m|re|ve|ll)\b| '(s|d|m|re|ve|ll)\b", r"'\1\2", text).replace(
        " n't", "n't"
    )
    return re.sub(r" ([.,!?;:%)\]])|([(\[$]) ", r"\1\2", text)


class Tokenizer:
    """Splits on white space.

    Every other tokenizer, your own too, overrides what it does differently.
    """

    name = "whitespace"
    file_ending = ""  # `data.tokenizer` may name a file that ends so.
    _spoken_case: str | None = None  # With `data.normalize=speech`: lower or upper.
    hides_unknown_text = False  # It gives `<unk>` in place of text that it cannot split.
    _reason = ""  # Why `auto` chose it, for the log.
    _filler: re.Pattern[str] | None = None  # Text that it leaves out, but only in context.

    @classmethod
    def make(cls, data: Any, train: Any) -> "Tokenizer":
        """Make a tokenizer for a new run.

        Args:
            data: The `data.*` settings.
            train: The training text, whose `pieces()` it may learn from.

        Returns:
            The tokenizer.
        """
        return cls()

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """The one that `save` kept in a run folder."""
        return cls()

    def __call__(self, line: str) -> list[str]:
        return self.split(self._normalised(line))

    def _normalised(self, text: str) -> str:
        return (
            as_spoken(normalise(text), self._spoken_case) if self._spoken_case else normalise(text)
        )

    def _by_spaces(self) -> "Tokenizer":
        """One that normalises text as this does, and gives its words."""
        plain = Tokenizer()
        plain._spoken_case = self._spoken_case
        return plain

    def _word_starts(self, tokens: Sequence[str]) -> list[bool] | None:
        """Which tokens can only begin a word, if a word's own tokens do not show where it ends."""
        return None

    def _letters(self, token: str) -> str:
        """The token without any mark of where a word begins or ends."""
        return token.strip()

    def split(self, text: str, continued: bool = False) -> list[str]:
        """Split a line.

        Args:
            text: The line, already normalised.
            continued: It is the rest of a very long line, and starts at white space.

        Returns:
            Its tokens.
        """
        return self.spaced(text).split()

    def spaced(self, text: str) -> str:
        """Rewrite any number of lines so that white space parts the tokens.

        Overriding only this keeps reading fast.
        """
        return text

    def decode(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def identity(self) -> str:
        """Changes whenever the tokens would: for a class of your own, with its code and its
        attributes.
        """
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

    def _word_starts(self, tokens: Sequence[str]) -> list[bool]:
        return [token == SPACE for token in tokens]

    def _letters(self, token: str) -> str:
        return "" if token == SPACE else token


class Letters(Characters):
    """Characters, with accents parted from their letters and Hangul syllables from theirs, as in
    Unicode's NFD.
    """

    name = "letters"

    def split(self, text: str, continued: bool = False) -> list[str]:
        return super().split(unicodedata.normalize("NFD", text), continued)

    def decode(self, tokens: Sequence[str]) -> str:
        return normalise(super().decode(tokens))


class BasicEnglish(Tokenizer):
    """torchtext's rules: lower case; ' . , ( ) ! ? split off; double quotes, colons, semicolons and
    <br /> dropped.
    """

    name = "basic_english"
    _filler = re.compile("<br />", re.IGNORECASE)
    _changes = (
        ('"', ""),
        ("<br />", " "),
        (";", " "),
        (":", " "),
        *((mark, f" {mark} ") for mark in "'.,()!?"),
    )

    def spaced(self, text: str) -> str:
        text = text.lower()
        for old, new in self._changes:
            text = text.replace(old, new)
        return text

    def decode(self, tokens: Sequence[str]) -> str:
        return close_up(" ".join(tokens))


class Ulmfit(Tokenizer):
    name = "ulmfit"
    opening: tuple[str, ...] = (BEGIN,)
    _filler = re.compile(r"<br ?/?>|(?<= )@(?=[-.,]@ )|(?<= @[-.,])@(?= )", re.IGNORECASE)

    def split(self, text: str, continued: bool = False) -> list[str]:
        if "<" in text:
            text = re.sub(r"<br ?/?>", " ", text, flags=re.IGNORECASE)
        if ";" in text:
            text = _LOST_AMPERSAND.sub("&", text)
        text = normalise(html.unescape(text))
        for leftover, meant in _LEFTOVERS.items():
            text = text.replace(leftover, meant)
        tokens = [] if continued else list(self.opening)
        words = [word for chunk in text.split() for word in _words_in(chunk)]
        if not any(map(operator.eq, words, words[2:])):  # Then no word comes three times running.
            return tokens + [token for word in words for token in _marked(word)]
        for word, run in itertools.groupby(words):
            count = len(list(run))
            if count >= 3 and word.isalnum():
                tokens += [WORD_REPEAT, str(count), *_marked(word)]
            else:
                tokens += _marked(word) * count
        return tokens

    def decode(self, tokens: Sequence[str]) -> str:
        words: list[str] = []
        case = ""
        repeat = ""
        count = 0
        for token in tokens:
            if token in _CASES:
                case = token
            elif token in (REPEAT, WORD_REPEAT):
                repeat = token
                count = 0
            elif repeat and not count and token.isdecimal():
                count = min(int(token[:4]), _MOST_REPEATS)
            elif token != BEGIN:
                word = _CASES[case](token) if case else token
                word = ("" if repeat == REPEAT else " ").join([word] * max(count, 1))
                glue = repeat == REPEAT and word.isalnum() and bool(words) and words[-1].isalnum()
                words.append(words.pop() + word if glue else word)
                case = ""
                repeat = ""
                count = 0
        return close_up(" ".join(words))


class UlmfitUnspaced(Ulmfit):
    """Each character of a script that has no spaces is a token."""

    name = "ulmfit_unspaced"

    def split(self, text: str, continued: bool = False) -> list[str]:
        return super().split(UNSPACED.sub(r" \g<0> ", text), continued)


class Fastai(Ulmfit):
    """For a vocabulary from fastai, whose `xxbos` parts the texts as `<eos>` does in ours."""

    name = "fastai"
    opening = ()


@functools.lru_cache(_REMEMBERED_WORDS)
def _words_in(chunk: str) -> list[str]:
    """Of some text that has no white space."""
    chunk = re.sub(r"(\S)\1{2,}", lambda run: f" {REPEAT} {len(run[0])} {run[1]} ", chunk)
    return _TOKEN.findall(chunk)


@functools.lru_cache(_REMEMBERED_WORDS)
def _marked(word: str) -> list[str]:
    if len(word) > 1 and word.isupper():
        return [UPPER, word.lower()]
    return [CAPITAL, word.lower()] if len(word) > 1 and word[0].isupper() else [word.lower()]
