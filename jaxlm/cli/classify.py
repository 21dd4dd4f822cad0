"""`jaxlm classify`."""

import argparse
from pathlib import Path
from typing import Any

from jaxlm.cli.common import (
    add_command,
    add_input,
    add_reading,
    flag,
    load_run,
    option,
    picked,
    positive,
    print_json,
    print_row,
)
from jaxlm.errors import UsageError


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "classify", _classify, "runs/mine new.csv --out=labelled.csv")
    add_input(parser, "lines, a table or a folder")
    option(parser, "--out", "where to write a table (default: standard output)")
    add_reading(parser)
    option(parser, "--batch-size", "the most texts at a time", positive)
    option(parser, "--min-probability P", "leave out a label that is less likely than this", float)
    flag(parser, "--json", "print JSON Lines, with every class's probability")


def _classify(arguments: argparse.Namespace) -> None:
    """Print each text's label and its probability, or a table with those columns added."""
    model, file = load_run(arguments, "classify"), Path(arguments.file)
    given = model._open(file, arguments.format, arguments.text_column)  # Only once, since it may be a pipe.
    as_table = given.is_table and not file.is_dir() and not arguments.json
    if arguments.out and not as_table:
        raise UsageError("--out writes a table back; for lines or --json, redirect the output instead")
    options = picked(arguments, "batch_size min_probability")
    if as_table:
        model.classify_table(given, arguments.out, **options)
        return
    in_folder = file.is_dir()
    for found in model.iter_predictions(given, **options):
        named = {"file": found.place} if in_folder else {}
        if arguments.json:
            shown = {key: getattr(found, key) for key in ("label", "probability", "labels", "probabilities")}
            print_json(shown | named)
        else:
            print_row([*(cell.replace("\t", " ").replace("\n", " ") for cell in found.cells()), *named.values()])
