"""`data.normalize=speech`: text as a recogniser writes it, in one letter case and without punctuation."""

import re
import unicodedata
from collections.abc import Iterable

_KEPT = re.compile(r"(<unk>|<eos>)", re.IGNORECASE)
_OUTSIDE_A_WORD = re.compile(r"(?<![^\s'])'|'(?![^\s'])")


class _Spoken(dict[int, str]):
    """For `str.translate`. Each character is looked up when it is first met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_mark = unicodedata.category(character)[0] in "PS"
        self[code] = "'" if character in "'\u2019\u02bc" else " " if is_mark else character.replace("\u00ad", "")
        return self[code]


_SPOKEN = _Spoken()


def as_spoken(text: str, case: str = "lower") -> str:
    """Punctuation and symbols become spaces, except an apostrophe inside a word. Line ends stay."""
    parts = _KEPT.split(text)
    parts[::2] = (getattr(_OUTSIDE_A_WORD.sub(" ", part.translate(_SPOKEN)), case)() for part in parts[::2])
    parts[1::2] = map(str.lower, parts[1::2])
    return "".join(parts)


def usual_case(tokens: Iterable[str]) -> str:
    """`upper` if more of the tokens are in capitals than in small letters, and otherwise `lower`."""
    words = [token for token in tokens if not token.startswith(("<", "["))]
    return "upper" if sum(map(str.isupper, words)) > sum(map(str.islower, words)) else "lower"
