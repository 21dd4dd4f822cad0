"""What reaches a user as one line: errors, and the log."""

import contextvars
import difflib
import functools
import importlib.util
import keyword
import logging
import re
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger("jaxlm")
in_command = contextvars.ContextVar("in_command", default=False)  # As against a call from Python.
# Quoted text is matched too, so that what looks like a flag inside it is passed over.
_FLAG = re.compile(
    r"`[^`]*`|(?<!\w)'[^']*'|(?<![^\s(])--(config\.)?([a-z][\w.-]*\w)(=\S*[^\s,;.)])?"
)


class Quoting(str):
    """A message for the log, with examples from the user's text that only a command's terminal
    shows.

    A service's log, and the one in a run folder, are read by people who may not see that text.
    """

    examples: str

    def __new__(cls, message: str, examples: Iterable[str] = ()) -> "Quoting":
        made = super().__new__(cls, message)
        made.examples = ", ".join(repr(example[:40]) for example in examples)
        return made


@functools.cache
def warn_once(message: str) -> None:
    """A file is read several times, and each reading would say the same."""
    log.warning(message)


def for_terminal(record: logging.LogRecord) -> str:
    if in_command.get() and isinstance(record.msg, Quoting) and record.msg.examples:
        return f"{record.msg} For example: {record.msg.examples}."
    return for_caller(record.getMessage())


def for_caller(message: str) -> str:
    """Messages name a command's flags. A call from Python has arguments and config keys instead."""

    def in_python(found: re.Match[str]) -> str:
        is_key, name, value = found.groups("")
        if not name:
            return found[0]
        if is_key:
            return name + value
        return f"`{name.replace('-', '_')}{'_' * keyword.iskeyword(name)}{value}`"

    return message if in_command.get() else _FLAG.sub(in_python, message)


class JaxlmError(Exception):
    """A failure whose message says what happened and what to do next."""

    exit_code = 1

    def __str__(self) -> str:
        return for_caller(super().__str__())


class UsageError(JaxlmError, ValueError):
    """Bad input: a file, a setting or a command that cannot work as given.

    Attributes:
        file: The file at fault, or None.
        row: Its line or row, from 1, or None.
    """

    exit_code = 2
    file: str | None = None
    row: int | None = None


class Place(NamedTuple):
    """Where some input came from."""

    file: str
    row: int | None = None  # From 1.
    unit: str = "line"

    def __str__(self) -> str:
        return self.file if self.row is None else f"{self.file}, {self.unit} {self.row}"


class FileError(UsageError):
    """A fault in a file.

    The message is `FILE, line ROW: problem` for a `Place`, and `FILE problem` for a name.
    """

    def __init__(self, at: object, problem: str) -> None:
        super().__init__(at, problem)
        self.file, self.row = (at.file, at.row) if isinstance(at, Place) else (str(at), None)

    def __str__(self) -> str:
        at, problem = self.args
        return f"{at}{':' * isinstance(at, Place)} {for_caller(problem)}"


class Interrupted(JaxlmError):
    """Training stopped on a signal, after saving."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def check_positive(name: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise UsageError(f"{name} is {value}, but must be at least 1")


def need_extra(extra: str, feature: str, *modules: str) -> None:
    """Refuse a feature whose libraries are not in the base install, and are missing."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise UsageError(
            f'{feature} needs {missing[0]}; in the jaxlm checkout, run: pip install ".[{extra}]"'
        )


def first_line(error: BaseException) -> str:
    """As much of a library's error as fits in a message of ours. It may be empty."""
    return str(error).strip().partition("\n")[0]


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name: the nearest known one, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
