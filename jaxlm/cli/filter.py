"""`jaxlm filter`."""

import argparse
import dataclasses
from typing import Any

import jaxlm
from jaxlm.cli.common import (
    add_command,
    add_reading,
    flag,
    load_run,
    option,
    picked,
    positive,
    print_json,
)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "filter", _filter, "runs/mine corpus --keep=0.3 --out=kept")
    option(parser, "inputs INPUT", "files, globs or folders, here or at fsspec's URLs", nargs="+")
    option(parser, "--out DIR", "gets a file of the same name and format for each", required=True)
    option(parser, "--max-perplexity X", "keep the records under this", float)
    option(parser, "--keep SHARE", "keep this share of the whole corpus, the best first", float)
    option(parser, "--against RUN", "rank by the difference from this general language model")
    option(parser, "--label L", "judge by a classifier's probability of this")
    option(parser, "--min-probability P", "keep where that is at least this (default: 0.5)", float)
    flag(parser, "--annotate", "keep every record, and add its scores")
    option(parser, "--rejected DIR", "gets the records that are not kept")
    option(parser, "--workers N", "use this many processes, each on one core", positive)
    option(parser, "--scheduler ADDRESS", "use the workers of this Dask scheduler")
    add_reading(parser)
    flag(parser, "--json", "print the summary as JSON, without texts")


def _filter(arguments: argparse.Namespace) -> None:
    """Copy the records of a corpus that a language model or classifier likes."""
    options = picked(arguments, "max_perplexity keep label min_probability annotate rejected")
    options |= picked(arguments, "workers scheduler format text_column")
    model = load_run(arguments, "config")
    if arguments.against is not None:
        options["against"] = jaxlm.load(arguments.against, trust_code=arguments.trust_code)
    summary = jaxlm.filter_corpus(model, arguments.inputs, arguments.out, **options)
    if arguments.json:
        fields = dataclasses.asdict(summary).items()
        print_json({name: value for name, value in fields if not name.startswith("_")})
    else:
        print(summary)
