"""The map between tokens and ids: counted, or a recogniser's token list.

Such a list is used exactly: its ids, its special symbols, and no row added.
"""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import FileError, Place, UsageError
from jaxlm.text.records.decoding import lines, normalise
from jaxlm.text.records.listing import find_files
from jaxlm.text.tokenizers.rules import BYTE_PIECE, SPACE, UNKNOWN

PAD = "<pad>"
GO = "<go>"
END = "<eos>"
_SPECIALS = [PAD, UNKNOWN, END]
MISSING = -1  # The id of a token outside a vocabulary that has no unknown token.
_STARTS = ("<sos/eos>", "<s>", "<sos>", "<bos>")
_ENDS = ("<sos/eos>", "</s>", "<eos>")
_UNKNOWNS = ("<unk>", "[unk]", "<oov>", "<spoken_noise>")
_NOT_TEXT = re.compile(r"<(pad|blk|blank|eps|epsilon|unused:\d+)>|\[pad\]|#\d+", re.IGNORECASE)
_UNUSED = "<unused:{}>"
_MOST_GAPS = 1000


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Padding is known by position, never by id, so no text can be taken for it."""

    tokens: list[str]
    start: int  # The input before a line's first word.
    end: int
    unknown: int | None
    # Ids that no text maps to, and that are never generated: padding, blank and the like.
    reserved: list[int]
    by_number: bool = False  # The text is ids written as numbers.

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def specials(self) -> list[int]:
        """The ids that stand for no word."""
        unknown = [] if self.unknown is None else [self.unknown]
        return sorted({self.start, self.end, *self.reserved, *unknown})

    @functools.cached_property
    def words(self) -> list[str]:
        """The tokens that are spelt as the text spells them, in the order of their ids."""
        specials = set(self.specials)
        tokens = (token for number, token in enumerate(self.tokens) if number not in specials)
        return [
            token
            for token in tokens
            if token not in (SPACE, " ") and not BYTE_PIECE.fullmatch(token)
        ]

    @property
    def is_counted(self) -> bool:
        """Whether `build` gave the ids, from the counts of some text."""
        return self.tokens[: len(_SPECIALS)] == _SPECIALS

    @classmethod
    def build(
        cls,
        tokens: Sequence[str],
        counts: Iterable[int],
        min_count: int = 1,
        max_size: int | None = None,
    ) -> "Vocabulary":
        """The special tokens, then the others from most to least frequent, with ties in code-point
        order.
        """
        words = _by_frequency(zip(tokens, counts, strict=True), min_count)[:max_size]
        return cls(_SPECIALS + words, start=2, end=2, unknown=1, reserved=[0])

    @classmethod
    def of_numbers(cls, count: int) -> "Vocabulary":
        """For ready ids, which keep their rows. The special tokens come after them."""
        tokens = [*map(str, range(count)), *_SPECIALS]
        return cls(tokens, count + 2, count + 2, count + 1, [count], by_number=True)

    def extended(
        self, counts: Mapping[str, int], min_count: int, most: int | None = None
    ) -> "Vocabulary":
        """With the common ones of these tokens that it lacks, after its own."""
        known = {*self.tokens, *self._ids}
        added = [token for token in _by_frequency(counts.items(), min_count) if token not in known]
        return dataclasses.replace(self, tokens=[*self.tokens, *added[:most]])

    def padded(self, multiple: int) -> "Vocabulary":
        """With rows that no text maps to, up to a multiple of this many."""
        spare = range(len(self), len(self) + -len(self) % multiple)
        tokens = [*self.tokens, *map(_UNUSED.format, spare)]
        return dataclasses.replace(self, tokens=tokens, reserved=[*self.reserved, *spare])

    @property
    def unused(self) -> list[int]:
        """The ids that only fill a gap, or the table."""
        return [i for i in self.reserved if self.tokens[i] == _UNUSED.format(i)]

    def with_start(self) -> "Vocabulary":
        """With a last row that is only ever a line's first input."""
        reserved = [*self.reserved, len(self)]
        return dataclasses.replace(
            self, tokens=[*self.tokens, GO], start=len(self), reserved=reserved
        )

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        reserved = set(self.reserved)
        if self.by_number and self.tokens[-3:] == _SPECIALS:
            reserved |= set(range(len(self) - 3, len(self)))
        names = map(str, range(len(self))) if self.by_number else map(normalise, self.tokens)
        ids = {name: i for i, name in reversed(list(enumerate(names))) if i not in reserved}
        if SPACE not in ids and (spelling := next((s for s in ("▁", "|", " ") if s in ids), None)):
            ids[SPACE] = ids[spelling]  # Recognisers spell the gap between words in these ways too.
        return ids

    def encode(self, tokens: Iterable[str]) -> np.ndarray:
        unknown = MISSING if self.unknown is None else self.unknown
        return np.fromiter(map(self._ids.get, tokens, itertools.repeat(unknown)), np.int32)


def _by_frequency(counts: Iterable[tuple[str, int]], min_count: int) -> list[str]:
    ranked = sorted((-count, token) for token, count in counts if count >= min_count)
    return [token for _, token in ranked if token not in _SPECIALS]


def not_in_list(place: Place, token: str) -> UsageError:
    return FileError(
        place,
        f"{token[:40]!r} is not in the token list, which has no unknown symbol; "
        "take it out of the text, or train with a list that has it or <unk>",
    )


def read_labels(path: str | Path) -> list[str]:
    """A CTC model's labels by column: a token list, a JSON array, or a `vocab.json`."""
    if not str(path).lower().endswith(".json"):
        return _listed_tokens(str(path), "auto")[0]
    given = _read_json(path)
    if isinstance(given, dict):
        given = _added_tokens(Path(path).expanduser().parent) | given
    return labels_in_order(given, str(path))


def _read_json(path: str | Path) -> Any:
    try:
        return json.loads("\n".join(lines(find_files(path)[0], marks=True)))
    except json.JSONDecodeError as error:
        raise FileError(
            Place(str(path), error.lineno), f"not JSON ({error.msg}); give the model's own file"
        ) from None


def _added_tokens(folder: Path) -> dict[str, Any]:
    """Transformers keeps these apart from `vocab.json`, in one of two files."""
    listed = folder / "added_tokens.json"
    settings = folder / "tokenizer_config.json"
    try:
        if listed.is_file():
            return dict(_read_json(listed))
        described = _read_json(settings) if settings.is_file() else {}
        by_id = described.get("added_tokens_decoder", {})
        return {token["content"]: int(number) for number, token in by_id.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        path = listed if listed.is_file() else settings
        raise FileError(path, "is not as Transformers writes it; copy it again") from None


def labels_in_order(given: Any, name: str) -> list[str]:
    """From a list, or a map from each label to its column."""
    if isinstance(given, Mapping):
        are_numbers = all(isinstance(column, int) for column in given.values())
        if not are_numbers or set(given.values()) != set(range(len(given))):
            raise FileError(
                name,
                "must give each label its own number, from 0 with no gap; "
                "for MMS, keep one language",
            )
        given = sorted(given, key=given.__getitem__)
    if not isinstance(given, Iterable) or not all(isinstance(label, str) for label in given):
        raise FileError(name, "is not a list of labels; give the model's vocab.json or tokens.txt")
    return list(given)


def _token_and_id(line: str) -> list[str]:
    """The token may be a space itself, as sherpa-onnx allows."""
    space = re.fullmatch(r" (?:[ \t]?(\d+))?", line)
    if space:
        return [" ", space[1]] if space[1] else [" "]
    return re.split(r"[ \t]+", line.strip(" \t"))


def _listed_tokens(path: str, encoding: str) -> tuple[list[str], bool]:
    """Each line is `token`, whose id is its place in the file from 0, or `token id`.

    Also says if it was the latter.
    """
    rows = list(map(_token_and_id, lines(find_files(path)[0], encoding, marks=True)))
    while rows and rows[-1] == [""]:
        rows.pop()
    numbered = any(len(row) > 1 for row in rows[:3])
    by_id: dict[int, str] = {}
    first_line: dict[str, int] = {}
    for line, row in enumerate(rows, 1):
        if numbered and row in ([""], [" "]):
            continue
        if len(row) != 1 + numbered or not row[0] or (numbered and not row[1].isdecimal()):
            form = "a token and its id" if numbered else "one token (write a space as <space>)"
            raise FileError(
                Place(str(path), line),
                f"expected {form}, as on the other lines, but found {' '.join(row)!r}",
            )
        token = row[0]
        number = int(row[1]) if numbered else line - 1
        clash = first_line.get(token) or first_line.get(by_id.get(number, ""))
        if clash:
            raise FileError(
                Place(str(path), line),
                f"this token or id is already on line {clash}; list each only once",
            )
        by_id[number] = token
        first_line[token] = line
    if max(by_id, default=0) >= len(by_id) + _MOST_GAPS:
        raise FileError(
            path,
            f"has {len(by_id):,} tokens but ids up to {max(by_id):,}; "
            "the second column must be ids",
        )
    return [
        by_id.get(number, _UNUSED.format(number)) for number in range(max(by_id, default=-1) + 1)
    ], numbered


def read_token_list(path: str, encoding: str = "auto", by_number: bool = False) -> Vocabulary:
    tokens, numbered = _listed_tokens(path, encoding)

    def find(names: tuple[str, ...]) -> int | None:
        spellings = (spelling for name in names for spelling in (name, name.upper()))
        return next((tokens.index(spelling) for spelling in spellings if spelling in tokens), None)

    start = find(_STARTS)
    end = find(_ENDS)
    if end is None:
        line_to_add = f"<sos/eos> {len(tokens)}" if numbered else "<sos/eos>"
        raise FileError(
            path,
            f"has no end symbol ({', '.join(_ENDS)}); "
            f"add the recogniser's, such as `{line_to_add}`",
        )
    start = end if start is None else start
    reserved = [
        i for i, token in enumerate(tokens) if _NOT_TEXT.fullmatch(token) or start == i != end
    ]
    return Vocabulary(tokens, start, end, find(_UNKNOWNS), reserved, by_number)
