"""What the commands share."""

import argparse
import inspect
import json
from collections.abc import Callable, Iterable
from typing import Any

import jaxlm

VERBS = ("eval", "score", "rescore", "generate", "classify", "translate", "similar", "export")


def add_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], example: str
) -> argparse.ArgumentParser:
    """The function's docstring is the command's description."""
    parser = commands.add_parser(
        name, help=run.__doc__, description=run.__doc__, epilog=f"Example: jaxlm {name} {example}", allow_abbrev=False
    )
    parser.set_defaults(run_command=run)
    return parser


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--trust-code", action="store_true", help="run the Python code that the folder names, if any")


def load_run(arguments: argparse.Namespace, verb: str) -> Any:
    model = jaxlm.load(arguments.run, trust_code=arguments.trust_code)
    if not hasattr(model, verb):
        verbs = [name for name in VERBS if hasattr(model, name)]
        raise jaxlm.UsageError(f"{arguments.run} cannot {verb}; its verbs are {', '.join([*verbs, 'report'])}")
    return model


def given_options(method: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """The options that were set. One that this kind of run does not take is refused."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if extra := [name for name in given if name not in inspect.signature(method).parameters]:
        raise jaxlm.UsageError(f"--{extra[0].replace('_', '-')} does not apply to this kind of run; leave it out")
    return given


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def print_row(values: Iterable[Any]) -> None:
    print("\t".join(map(_cell, values)))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    return f"{value:.6f}" if isinstance(value, float) else str(int(value) if isinstance(value, bool) else value)
