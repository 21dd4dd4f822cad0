"""What the commands share."""

import argparse
import gc
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

import jaxlm
from jaxlm.config.checks import TEXT_FORMATS

RUN_COMMANDS = (
    "eval",
    "score",
    "surprisal",
    "rescore",
    "decode",
    "generate",
    "suggest",
    "classify",
    "translate",
    "similar",
    "export",
)
_FOR_RUNS_ONLY = ("similar", "export")


def add_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], example: str
) -> Any:
    """The function's docstring is the command's description. Most take a run folder first."""
    epilog = f"Example: jaxlm {name} {example}"
    parser = commands.add_parser(
        name, help=run.__doc__, description=run.__doc__, epilog=epilog, allow_abbrev=False
    )
    parser.set_defaults(run_command=run)
    if name in (*RUN_COMMANDS, "filter"):
        parser.add_argument(
            "run",
            metavar="RUN",
            help="a run folder" + ", or a portable export" * (name not in _FOR_RUNS_ONLY),
        )
        flag(parser, "--trust-code", "allow the run folder to execute its own Python code")
    return parser


def flag(parser: Any, name: str, meaning: str) -> None:
    parser.add_argument(name, action="store_true", help=meaning)


def option(parser: Any, form: str, meaning: str, type: Any = None, **more: Any) -> None:
    """`form` is as in `--out FILE`."""
    name, _, value = form.partition(" ")
    if value:
        more["metavar"] = value
    if type is not None:
        more["type"] = type
    parser.add_argument(name, help=meaning, **more)


def add_input(parser: Any, meaning: str, name: str = "file") -> None:
    parser.add_argument(
        name,
        nargs="?",
        default="-",
        metavar=name.upper(),
        help=f"{meaning} (default: standard input)",
    )


def add_reading(parser: Any) -> None:
    option(parser, "--format", "the input's format (default: detected)", choices=TEXT_FORMATS)
    option(parser, "--text-column", "the column that holds the text (default: as in training)")


def add_mixing(parser: Any) -> None:
    meaning = "average with another language model that has the same vocabulary; may be repeated"
    option(parser, "--with RUN", meaning, action="append", dest="with_")
    option(parser, "--ngram FILE", "interpolate with this ARPA n-gram model, which may be gzipped")
    meaning = "the n-gram model's weight, from 0 to 1 (default: tuned on the validation set)"
    option(parser, "--ngram-share X", meaning, float)


def picked(arguments: argparse.Namespace, names: str) -> dict[str, Any]:
    """Those of the named options that were set."""
    values = {name: getattr(arguments, name) for name in names.split()}
    return {name: value for name, value in values.items() if value is not None}


def load_run(arguments: argparse.Namespace, command: str) -> Any:
    """What is imported lives as long as the command, so the garbage collector is kept from
    searching it.
    """
    if not arguments.own_process:
        return _load_run(arguments, command)
    gc.disable()
    try:
        return _load_run(arguments, command)
    finally:
        gc.freeze()
        gc.set_threshold(100_000)  # A command may yet import JAX.
        gc.enable()


def _load_run(arguments: argparse.Namespace, command: str) -> Any:
    model = jaxlm.load(arguments.run, trust_code=arguments.trust_code)
    # A task of the user's own has whichever commands its object has methods for.
    if command not in dir(model):
        possible = [name for name in RUN_COMMANDS if name in dir(model)]
        raise jaxlm.UsageError(
            f"{arguments.run} cannot {command}; its commands are {', '.join([*possible, 'report'])}"
        )
    if sys.modules.get("jax"):  # It is there for an accelerator, or for the user's own code.
        from jaxlm.runs.compilation import compilation_cache

        arguments.until_done.enter_context(compilation_cache())
    return model


def given_options(method: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """The options that were set. One that this kind of run does not take is refused."""
    given = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    extra = [name for name in given if name not in inspect.signature(method).parameters]
    if extra:
        name = extra[0].rstrip("_").replace("_", "-")
        raise jaxlm.UsageError(f"--{name} does not apply to this kind of run; leave it out")
    return given


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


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
