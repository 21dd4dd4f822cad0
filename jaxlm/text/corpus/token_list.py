"""A recogniser's token list, used exactly: its ids, its special symbols, and no row added."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxlm.errors import FileError, Place
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.streams import find_files

_STARTS = ("<sos/eos>", "<s>", "<sos>", "<bos>")
_ENDS = ("<sos/eos>", "</s>", "<eos>")
_UNKNOWNS = ("<unk>", "[unk]", "<oov>", "<spoken_noise>")
_NOT_TEXT = re.compile(r"<(pad|blk|blank|eps|epsilon|unused:\d+)>|\[pad\]|#\d+", re.IGNORECASE)
_MOST_GAPS = 1000


def read_labels(path: str | Path) -> list[str]:
    """A CTC model's labels by column: a token list, a JSON array, or a Hugging Face `vocab.json`."""
    if not str(path).lower().endswith(".json"):
        return _listed_tokens(str(path), "auto")[0]
    try:
        given = json.loads("\n".join(lines(find_files(path)[0])))
    except json.JSONDecodeError as error:
        raise FileError(
            Place(str(path), error.lineno), f"not JSON ({error.msg}); give the model's vocab.json"
        ) from None
    return labels_in_order(given, str(path))


def labels_in_order(given: Any, name: str) -> list[str]:
    """From a list, or a map from each label to its column."""
    if isinstance(given, Mapping):
        if not all(isinstance(column, int) for column in given.values()) or {*given.values()} != {*range(len(given))}:
            raise FileError(name, "must give each label its own number, from 0 with no gap; for MMS, keep one language")
        given = sorted(given, key=given.__getitem__)
    if not isinstance(given, Iterable) or not all(isinstance(label, str) for label in given):
        raise FileError(name, "is not a list of labels; give the model's vocab.json or tokens.txt")
    return list(given)


def _listed_tokens(path: str, encoding: str) -> tuple[list[str], bool]:
    """Each line is `token`, whose id is its place in the file from 0, or `token id`. Also says if it was the latter."""
    rows = [re.split(r"[ \t]+", line.strip(" \t")) for line in lines(find_files(path)[0], encoding)]
    while rows and rows[-1] == [""]:
        rows.pop()
    numbered = any(len(row) > 1 for row in rows[:3])
    by_id: dict[int, str] = {}
    first_line: dict[str, int] = {}
    for line, row in enumerate(rows, 1):
        if numbered and row == [""]:
            continue
        if len(row) != 1 + numbered or not row[0] or (numbered and not row[1].isdecimal()):
            form = "a token and its id" if numbered else "one token (write a space as <space>)"
            raise FileError(
                Place(str(path), line), f"expected {form}, as on the other lines, but found {' '.join(row)!r}"
            )
        token, number = row[0], int(row[1]) if numbered else line - 1
        if clash := first_line.get(token) or first_line.get(by_id.get(number, "")):
            raise FileError(Place(str(path), line), f"this token or id is already on line {clash}; list each only once")
        by_id[number], first_line[token] = token, line
    if max(by_id, default=0) >= len(by_id) + _MOST_GAPS:
        raise FileError(path, f"has {len(by_id):,} tokens but ids up to {max(by_id):,}; the second column must be ids")
    return [by_id.get(number, f"<unused:{number}>") for number in range(max(by_id, default=-1) + 1)], numbered


def read_token_list(path: str, encoding: str = "auto", by_number: bool = False) -> Vocabulary:
    tokens, numbered = _listed_tokens(path, encoding)

    def find(names: tuple[str, ...]) -> int | None:
        spellings = (spelling for name in names for spelling in (name, name.upper()))
        return next((tokens.index(spelling) for spelling in spellings if spelling in tokens), None)

    start, end = find(_STARTS), find(_ENDS)
    if end is None:
        line_to_add = f"<sos/eos> {len(tokens)}" if numbered else "<sos/eos>"
        raise FileError(path, f"has no end symbol ({', '.join(_ENDS)}); add the recogniser's, such as `{line_to_add}`")
    start = end if start is None else start
    reserved = [i for i, token in enumerate(tokens) if _NOT_TEXT.fullmatch(token) or start == i != end]
    return Vocabulary(tokens, start, end, find(_UNKNOWNS), reserved, by_number)
