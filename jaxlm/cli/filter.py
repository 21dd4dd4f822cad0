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
    option(parser, "inputs INPUT", "files, globs, folders or URLs", nargs="+")
    option(parser, "--out DIR", "the folder for the records that are kept", required=True)
    meaning = "keep the best SHARE of the corpus, such as 0.3; 0.05:0.3 also drops the best 5%%"
    option(parser, "--keep [FROM:]SHARE", meaning, _shares)
    option(parser, "--min-bits-per-byte X", "keep records that score at least X", float)
    option(parser, "--max-bits-per-byte X", "keep records that score less than X", float)
    option(parser, "--min-perplexity X", "keep records that score at least X", float)
    option(parser, "--max-perplexity X", "keep records that score less than X", float)
    option(parser, "--against RUN", "rank by the difference from this general language model")
    option(parser, "--label L", "keep the records to which a classifier gives this label")
    option(parser, "--min-probability P", "the threshold for --label (default: 0.5)", float)
    flag(parser, "--annotate", "add each record's scores; with no limit, keep every record")
    option(parser, "--rejected DIR", "a folder for the records that are not kept")
    option(parser, "--workers N", "use this many processes, each on one core", positive)
    option(parser, "--scheduler ADDRESS", "use the workers of this Dask scheduler")
    add_reading(parser)
    flag(parser, "--json", "print the summary as JSON, without texts")


def _shares(text: str) -> tuple[float, float]:
    start, has_start, stop = text.rpartition(":")
    try:
        return float(start) if has_start else 0.0, float(stop)
    except ValueError:
        problem = f"must be a share such as 0.3, or a band such as 0.05:0.5, not {text!r}"
        raise argparse.ArgumentTypeError(problem) from None


def _filter(arguments: argparse.Namespace) -> None:
    """Score a corpus with a language model or classifier, and copy the records that pass."""
    options = picked(arguments, "min_perplexity max_perplexity min_bits_per_byte max_bits_per_byte")
    options |= picked(arguments, "keep label min_probability annotate rejected")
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
