"""The map between tokens and ids."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from jaxlm.errors import FileError, Place, UsageError
from jaxlm.text.tokenizers.rules import SPACE, UNKNOWN, normalise

PAD, GO, END = "<pad>", "<go>", "<eos>"
_SPECIALS = [PAD, UNKNOWN, END]
MISSING = -1  # The id of a token outside a vocabulary that has no unknown token.


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Padding is known by position, never by id, so no text can be taken for it."""

    tokens: list[str]
    start: int  # The input before a line's first word.
    end: int
    unknown: int | None
    reserved: list[int]  # Ids that no text maps to, and that are never generated: padding, blank and the like.
    by_number: bool = False  # The text is ids written as numbers.

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def specials(self) -> list[int]:
        """The ids that stand for no word."""
        return sorted({self.start, self.end, *self.reserved, *([] if self.unknown is None else [self.unknown])})

    @property
    def is_counted(self) -> bool:
        """Whether `build` gave the ids, from the counts of some text."""
        return self.tokens[: len(_SPECIALS)] == _SPECIALS

    @classmethod
    def build(
        cls, tokens: Sequence[str], counts: Iterable[int], min_count: int = 1, max_size: int | None = None
    ) -> "Vocabulary":
        """The special tokens, then the others from most to least frequent, with ties in code-point order."""
        pairs = zip(tokens, counts, strict=True)
        ranked = sorted((-count, token) for token, count in pairs if count >= min_count and token not in _SPECIALS)
        return cls(_SPECIALS + [token for _, token in ranked[:max_size]], start=2, end=2, unknown=1, reserved=[0])

    @classmethod
    def of_numbers(cls, count: int) -> "Vocabulary":
        """For ready ids, which keep their rows. The special tokens come after them."""
        return cls([*map(str, range(count)), *_SPECIALS], count + 2, count + 2, count + 1, [count], by_number=True)

    def with_start(self) -> "Vocabulary":
        """With a last row that is only ever a line's first input."""
        reserved = [*self.reserved, len(self)]
        return dataclasses.replace(self, tokens=[*self.tokens, GO], start=len(self), reserved=reserved)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        reserved = set(self.reserved)
        if self.by_number and self.tokens[-3:] == _SPECIALS:
            reserved |= set(range(len(self) - 3, len(self)))
        names = map(str, range(len(self))) if self.by_number else map(normalise, self.tokens)
        ids = {name: i for i, name in reversed(list(enumerate(names))) if i not in reserved}
        if SPACE not in ids and (spelling := next((s for s in ("▁", "|") if s in ids), None)):
            ids[SPACE] = ids[spelling]  # Recognisers spell the gap between words in these ways too.
        return ids

    def encode(self, tokens: Iterable[str]) -> np.ndarray:
        find, unknown = self._ids.get, MISSING if self.unknown is None else self.unknown
        return np.array([find(token, unknown) for token in tokens], np.int32)


def not_in_list(place: Place, token: str) -> UsageError:
    return FileError(
        place,
        f"{token[:40]!r} is not in the token list, which has no unknown symbol; "
        "take it out of the text, or train with a list that has it or <unk>",
    )
