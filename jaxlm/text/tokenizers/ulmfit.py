"""The ULMFiT rules (Howard and Ruder, 2018): lower-case words, with special tokens for what that would lose."""

import html
import itertools
import re
from collections.abc import Sequence

from jaxlm.text.tokenizers.rules import Tokenizer, close_up, normalise

BEGIN, CAPITAL, UPPER, REPEAT, WORD_REPEAT = "xxbos", "xxmaj", "xxup", "xxrep", "xxwrep"
_LEFTOVERS = {" @.@ ": ".", " @-@ ": "-", " @,@ ": ",", "\\n": " ", '\\"': '"', "...": " … "}
_LOST_AMPERSAND = re.compile(r"(?<![&\w#])(?=(?:amp|nbsp|quot);)|(?<!&)(?=#(?:36|39|146);)")
_LETTER = r"[\w\u0300-\u036f\u0590-\u0dff]"  # With the combining marks that \w leaves out.
_TOKEN = re.compile(
    rf"<unk>|{_LETTER}+?(?=n['’]t\b)|n['’]t\b|(?<=\w)['’](?:s|d|m|re|ve|ll)\b|\d+(?:[.,:]\d+)+|(?:[a-z]\.){{2,}}|"
    rf"{_LETTER}+(?:['’](?!(?:s|d|m|re|ve|ll)\b){_LETTER}+)*|--|\S",
    re.IGNORECASE,
)
_MOST_REPEATS = 1000  # In decoding, where the count may be a model's invention.


class Ulmfit(Tokenizer):
    name = "ulmfit"
    opening: tuple[str, ...] = (BEGIN,)

    def split(self, text: str, continued: bool = False) -> list[str]:
        text = re.sub(r"<br ?/?>", " ", text, flags=re.IGNORECASE)
        text = normalise(html.unescape(_LOST_AMPERSAND.sub("&", text)))
        for leftover, meant in _LEFTOVERS.items():
            text = text.replace(leftover, meant)
        text = re.sub(r"(\S)\1{2,}", lambda run: f" {REPEAT} {len(run[0])} {run[1]} ", text)
        tokens = [] if continued else list(self.opening)
        for word, run in itertools.groupby(_TOKEN.findall(text)):
            count = len(list(run))
            if count >= 3 and word.isalnum():
                tokens += [WORD_REPEAT, str(count), *_marked(word)]
            else:
                tokens += _marked(word) * count
        return tokens

    def decode(self, tokens: Sequence[str]) -> str:
        words: list[str] = []
        case, repeat, count = "", "", 0
        for token in tokens:
            if token in (CAPITAL, UPPER):
                case = token
            elif token in (REPEAT, WORD_REPEAT):
                repeat, count = token, 0
            elif repeat and not count and token.isdecimal():
                count = min(int(token[:4]), _MOST_REPEATS)
            elif token != BEGIN:
                word = token.upper() if case == UPPER else token.capitalize() if case == CAPITAL else token
                word = ("" if repeat == REPEAT else " ").join([word] * max(count, 1))
                glue = repeat == REPEAT and word.isalnum() and bool(words) and words[-1].isalnum()
                words.append(words.pop() + word if glue else word)
                case, repeat, count = "", "", 0
        return close_up(" ".join(words))


class Fastai(Ulmfit):
    """For a vocabulary from fastai, whose `xxbos` parts the texts as `<eos>` does in ours."""

    name = "fastai"
    opening = ()


def _marked(word: str) -> list[str]:
    if len(word) > 1 and word.isupper():
        return [UPPER, word.lower()]
    return [CAPITAL, word.lower()] if len(word) > 1 and word[0].isupper() else [word.lower()]
