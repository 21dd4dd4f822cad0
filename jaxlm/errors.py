"""The errors that reach a user as one line."""

import difflib
from collections.abc import Iterable


class JaxlmError(Exception):
    """A failure whose message says what happened and what to do next."""

    exit_code = 1


class UsageError(JaxlmError, ValueError):
    """Bad input: a file, a setting or a command that cannot work as given."""

    exit_code = 2


class Interrupted(JaxlmError):
    """Training stopped on a signal, after saving."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def check_positive(name: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise UsageError(f"{name} is {value}, but must be at least 1")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest known one, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
