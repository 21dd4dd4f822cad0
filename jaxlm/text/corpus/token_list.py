"""A recogniser's token list, used exactly: its ids, its special symbols, and no row added."""

import re

from jaxlm.errors import FileError, Place
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.readers.decoding import lines
from jaxlm.text.readers.streams import find_files

_STARTS = ("<sos/eos>", "<s>", "<sos>", "<bos>")
_ENDS = ("<sos/eos>", "</s>", "<eos>")
_UNKNOWNS = ("<unk>", "[unk]", "<oov>", "<spoken_noise>")
_NOT_TEXT = re.compile(r"<(pad|blk|blank|eps|epsilon|unused:\d+)>|\[pad\]|#\d+", re.IGNORECASE)
_MOST_GAPS = 1000


def read_token_list(path: str, encoding: str = "auto", by_number: bool = False) -> Vocabulary:
    """Each line is `token`, whose id is its place in the file from 0, or `token id`."""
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
    tokens = [by_id.get(number, f"<unused:{number}>") for number in range(max(by_id, default=-1) + 1)]

    def find(names: tuple[str, ...]) -> int | None:
        spellings = (spelling for name in names for spelling in (name, name.upper()))
        return next((tokens.index(spelling) for spelling in spellings if spelling in first_line), None)

    start, end = find(_STARTS), find(_ENDS)
    if end is None:
        line_to_add = f"<sos/eos> {len(tokens)}" if numbered else "<sos/eos>"
        raise FileError(path, f"has no end symbol ({', '.join(_ENDS)}); add the recogniser's, such as `{line_to_add}`")
    start = end if start is None else start
    reserved = [i for i, token in enumerate(tokens) if _NOT_TEXT.fullmatch(token) or start == i != end]
    return Vocabulary(tokens, start, end, find(_UNKNOWNS), reserved, by_number)
