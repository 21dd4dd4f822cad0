"""A command's results on standard output."""

import json
from collections.abc import Iterable
from typing import Any


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, default=str))


def print_row(values: Iterable[Any]) -> None:
    print("\t".join(map(_cell, values)))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.6f}"
    return str(int(value) if isinstance(value, bool) else value)
