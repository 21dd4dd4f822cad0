"""A label cell as pandas and spreadsheets write it: a number with or without its point, or a printed list."""

import ast
import contextlib
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection

_WHOLE = re.compile(r"([-+]?\d+)[.,](?!000$)0+")  # Three zeros may be a thousand.
_DECIMAL = re.compile(r"[-+]?\d+(,\d+)?")
_CODE = re.compile(r"0\d+")
_COMMON_FRACTIONS = {"0", "00", "25", "5", "50", "75"}
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_VALUE = rf"{_QUOTED}|[-+]?\d++(?:\.\d*+)?+"
_ITEM = re.compile(rf"np\.\w+\(({_VALUE})\)|({_VALUE})")  # NumPy prints its own numbers and strings as calls.
_ITEMS = re.compile(rf"\s*+(?:(?:{_ITEM.pattern})(?:\s*+,\s*+|\s++|$))*+")  # It also prints arrays without commas.
_BRACKETS = ("[]", "()", "{}")


def plain_value(label: str) -> str:
    """The same for `1`, `1.0` and `1,0`, for `1.5` and `1,5`, and for `True` and `TRUE`."""
    if whole := _WHOLE.fullmatch(label):
        return whole[1]
    if _DECIMAL.fullmatch(label):
        return label.replace(",", ".")
    return label.lower() if label.lower() in ("true", "false") else label


def other_spellings(labels: Collection[str]) -> dict[str, str]:
    """For each spelling of a value that has several, the shortest. Among codes such as `007`, nothing is a number."""
    if any(map(_CODE.fullmatch, labels)):
        return {}
    shortest = {plain_value(label): label for label in sorted(labels, key=lambda label: (len(label), label))[::-1]}
    return {label: shortest[plain_value(label)] for label in sorted(labels) if shortest[plain_value(label)] != label}


def as_typed_alike(label: str) -> str:
    """The same for labels that differ only in case, width or a last full stop. One letter keeps its case."""
    plain = unicodedata.normalize("NFKC", label)
    word = plain.removesuffix(".")
    return word.casefold() if len(word) > 1 and any(map(str.isalpha, word)) else label


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """For each label that is also typed in another way, and more often, that way."""
    commonest: dict[str, str] = {}
    for label, _ in counts.most_common():
        commonest.setdefault(as_typed_alike(label), label)
    chosen = {label: commonest[as_typed_alike(label)] for label in counts}
    return {label: other for label, other in chosen.items() if other != label}


def may_be_decimals(cells: Collection[str]) -> bool:
    """Whether commas may be decimal points: what follows them is halves and quarters, or is no label elsewhere."""
    if not all(map(_DECIMAL.fullmatch, cells)):
        return False
    fractions = {cell.partition(",")[2] for cell in cells} - {""}
    return fractions <= _COMMON_FRACTIONS or not fractions <= {cell.partition(",")[0] for cell in cells}


def list_items(cell: str, bare: bool) -> list[str] | None:
    """The items of `['a', 'b']`, `["a"]`, `(1, 2)` or `['a' 'b']`, and with `bare` of `[a, b]`; or else None."""
    brackets, inside = cell[:1] + cell[-1:], cell[1:-1]
    if brackets not in _BRACKETS or (brackets == "()" and "," not in inside and inside):
        return None
    if _ITEMS.fullmatch(inside):
        return [_unquoted(wrapped or plain) for wrapped, plain in _ITEM.findall(inside)]
    return [item.strip() for item in inside.split(",")] if bare and brackets == "[]" else None


def are_bare_lists(cells: Collection[str]) -> bool:
    """`[spam]` alone may be a class's name, but not beside `[spam, late]`."""
    return all(cell[0] + cell[-1] == "[]" for cell in cells) and any("," in cell for cell in cells)


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item.removesuffix(".")
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return read(item).strip() if "\\" in item else item[1:-1].strip()
    return item[1:-1]
