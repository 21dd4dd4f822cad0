"""How a command is declared, and the options that several commands share.

A command is a function. It gets each option that was set as a keyword argument, so it names only
those that it deals with itself, and hands the rest to a method of the model.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxlm.config.checks import TEXT_FORMATS

Option = Callable[[Any], object]  # It adds itself to a parser.


class Command(NamedTuple):
    """The function's docstring is the command's description."""

    name: str
    example: str
    options: tuple[Option, ...]
    function: Callable[..., None]

    @property
    def opens_model(self) -> bool:
        """If so, the function's first argument is the loaded model."""
        return MODEL in self.options or RUN_FOLDER in self.options


def command(example: str, *options: Option) -> Callable[[Callable[..., None]], Command]:
    """A decorator. The example's first word is the command's name."""
    return functools.partial(Command, example.split()[0], example, options)


def option(form: str, meaning: str, type: Any = None, **more: Any) -> Option:
    """`form` is as in `--out FILE`. The others are as `add_argument` takes them."""
    name, _, value = form.partition(" ")
    if value:
        more["metavar"] = value
    if type is not None:
        more["type"] = type
    return lambda parser: parser.add_argument(name, help=meaning, **more)


def flag(name: str, meaning: str, **more: Any) -> Option:
    return option(name, meaning, action="store_true", default=None, **more)


def together(*options: Option) -> Option:
    return lambda parser: [add(parser) for add in options]


def at_most_one(*options: Option) -> Option:
    return lambda parser: together(*options)(parser.add_mutually_exclusive_group())


def input_file(meaning: str, form: str = "file FILE") -> Option:
    return option(form, f"{meaning} (default: standard input)", nargs="?", default="-")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


_TRUST = flag("--trust-code", "allow the run folder to execute its own Python code")
MODEL = together(option("run RUN", "a run folder, or a portable export"), _TRUST)
RUN_FOLDER = together(option("run RUN", "a run folder"), _TRUST)
JSON = flag("--json", "print JSON Lines")
READING = together(
    option("--format", "the input's format (default: detected)", choices=TEXT_FORMATS),
    option("--text-column", "the column that holds the text (default: as in training)"),
)
