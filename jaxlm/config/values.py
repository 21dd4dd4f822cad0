"""The value of a key: from a flag's text, in the forms that ml_collections' `config_flags` takes, or by default."""

import ast
import enum
import re
import typing
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, FieldReference

_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_FILE_KEYS = ("data.train", "data.valid", "data.test", "data.unlabelled")  # A file called 2020 is not a number.
_LIST_KEYS = re.compile(r"model\.(adaptive_cutoffs|\w+_units)|data\.(text|label)_column")  # Text with commas between.
_WANTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    tuple: 'a tuple, such as "(20, 60)"',
    list: 'a list, such as "[20, 60]"',
    ConfigDict: """a dictionary, such as "{'size': 20}\"""",
}


class OpenDefault(FieldReference):
    """It reads as an ordinary value, and becomes one when it is set.

    Until then a small corpus may choose another, and a run that resumes keeps the one that it began with.
    """

    def __init__(self, value: Any, under: Mapping[int, Any], first: Any) -> None:
        super().__init__(value)
        self.under = under  # From a number of tokens to the value for a corpus that has fewer.
        self.first = first  # The default in the first release.
        self.open = True

    def set(self, value: Any, type_safe: bool = True) -> None:
        super().set(value, type_safe)
        self.open = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For `copy.deepcopy`. The base class would restore only its own attributes."""
        self.__dict__.update(state)

    def for_corpus(self, tokens: int) -> Any:
        return next((value for limit, value in sorted(self.under.items()) if tokens < limit), self.get())


def as_value(key: str, kind: Any, value: Any) -> Any:
    """Raises KeyError or ValueError if the text is not of that kind."""
    kind = typing.get_origin(kind) or kind
    if isinstance(value, Path) or (kind is str and type(value) is int):
        return str(value)
    if kind is str and _LIST_KEYS.fullmatch(key):
        items = _literal(value) if isinstance(value, str) and value.startswith(("(", "[")) else value
        value = ",".join(map(str, items)) if isinstance(items, tuple | list) else value
    if not isinstance(value, str) or value == "None":
        return None if isinstance(value, str) else value
    if kind is bool:
        return _BOOLEANS[value.lower()]
    if kind is int:
        return int(value, 0 if value.startswith(("0x", "0o")) else 10)
    if kind is float:
        return float(value)
    if kind in (tuple, list):
        from ml_collections.config_flags.tuple_parser import TupleParser

        return kind(TupleParser().parse(value))
    if isinstance(kind, enum.EnumType):
        return {name.lower(): member for name, member in kind.__members__.items()}[value.lower()]  # type: ignore[var-annotated]
    if kind is ConfigDict or (kind is object and key not in _FILE_KEYS):
        return _literal(value.capitalize() if value in ("true", "false") else value)
    return value


def wanted(kind: Any) -> str:
    """What a value of this kind looks like, for a message."""
    if isinstance(kind, enum.EnumType):
        return f"one of {', '.join(kind.__members__)}"
    return _WANTED.get(typing.get_origin(kind) or kind, f"a {kind.__name__}")


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return text
