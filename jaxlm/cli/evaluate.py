"""`jaxlm eval`."""

import argparse
from typing import Any

from jaxlm.cli.common import add_command, add_run, given_options, load_run, positive, print_json
from jaxlm.config.checks import TEXT_FORMATS, parse_options

_OPTIONS = ("batch_size", "format", "text_column", "label_column", "cache", "dynamic", "beam", "length_penalty")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "eval", _evaluate, "runs/mine held_out.txt --cache")
    add_run(parser)
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="one text, sources and references, or tests of word vectors; - is standard input (default: test split)",
    )
    parser.add_argument("--batch-size", type=positive, help="rows at a time (default: one, for a stream model)")
    parser.add_argument("--format", choices=TEXT_FORMATS, help="how to read the files (default: as in training)")
    parser.add_argument("--text-column", help="for tables (default: as in training)")
    parser.add_argument("--label-column", help="likewise, for a classifier")
    parser.add_argument("--cache", action="store_true", help="add the neural cache, tuned on the validation split")
    parser.add_argument("--dynamic", action="store_true", help="learn from the text once it is scored, tuned likewise")
    parser.add_argument("--cache-settings", metavar="TEXT", help="skip the tuning: weight=0.1,theta=0.7,window=500")
    parser.add_argument("--dynamic-settings", metavar="TEXT", help="skip the tuning: rate=1e-4,decay=0.02")
    parser.add_argument("--beam", type=positive, help="for a translator (default: the run's decode.beam)")
    parser.add_argument("--length-penalty", type=float, metavar="X", help="likewise")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)  # The output is always JSON.


def _evaluate(arguments: argparse.Namespace) -> None:
    """Print a run's figures on its test split, or on the given files, as one JSON object."""
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    for name in ("cache", "dynamic"):
        if settings := getattr(arguments, f"{name}_settings"):
            options[name] = parse_options(f"--{name}-settings", settings)
    evaluate = load_run(arguments, "eval").eval
    print_json(evaluate(*arguments.files, **given_options(evaluate, **options)))
