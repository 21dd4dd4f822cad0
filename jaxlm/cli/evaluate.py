"""`jaxlm eval`."""

import argparse
import inspect
from typing import Any

from jaxlm.cli.common import add_command, add_ngram, flag, given_options, load_run, option, picked, positive, print_json
from jaxlm.config.checks import TEXT_FORMATS, parse_options
from jaxlm.errors import UsageError


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "eval", _evaluate, "runs/mine held_out.txt --cache")
    option(
        parser,
        "files FILE",
        "one text, sources and references, or tests of word vectors; - is standard input (default: test split)",
        nargs="*",
    )
    option(parser, "--batch-size", "rows at a time (default: one, for a stream model)", positive)
    option(parser, "--format", "how to read the files (default: as in training)", choices=TEXT_FORMATS)
    option(parser, "--text-column", "for tables (default: as in training)")
    option(parser, "--label-column", "likewise, for a classifier")
    flag(parser, "--cache", "add the neural cache, tuned on the validation split")
    flag(parser, "--dynamic", "learn from the text once it is scored, tuned likewise")
    option(parser, "--cache-settings TEXT", "skip the tuning: weight=0.1,theta=0.7,window=500")
    option(parser, "--dynamic-settings TEXT", "skip the tuning: rate=1e-4,decay=0.02")
    add_ngram(parser)
    option(parser, "--beam", "for a translator (default: the run's decode.beam)", positive)
    option(parser, "--length-penalty X", "likewise", float)
    flag(parser, "--json", argparse.SUPPRESS)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Print a run's figures on its test split, or on the given files, as one JSON object."""
    options = picked(arguments, "batch_size format text_column label_column cache dynamic beam length_penalty")
    options |= picked(arguments, "ngram ngram_share")
    for name in ("cache", "dynamic"):
        if settings := getattr(arguments, f"{name}_settings"):
            options[name] = parse_options(f"--{name}-settings", settings)
    evaluate = load_run(arguments, "eval").eval
    options = given_options(evaluate, **options)
    try:
        inspect.signature(evaluate).bind(*arguments.files, **options)
    except TypeError as error:  # A user's own task decides which files it takes.
        raise UsageError(f"this run's eval takes other files ({error}); give them after the run") from None
    print_json(evaluate(*arguments.files, **options))
