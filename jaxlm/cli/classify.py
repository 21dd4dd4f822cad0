"""`jaxlm classify`."""

import argparse
from pathlib import Path
from typing import Any

from jaxlm.cli.common import add_command, add_input, flag, load_run, option, picked, positive, print_json, print_row
from jaxlm.errors import UsageError

_FORMATS = ("text", "csv", "tsv", "xlsx", "jsonl", "labelled")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "classify", _classify, "runs/mine new.csv --out=labelled.csv")
    add_input(parser, "lines, a table or a folder")
    option(parser, "--out", "where to write a table (default: standard output)")
    option(parser, "--format", "how to read the file (default: as its name ends)", choices=_FORMATS)
    option(parser, "--text-column", "for tables (default: as in training)")
    option(parser, "--batch-size", "the most texts at a time", positive)
    option(parser, "--min-probability P", "leave out a label that is less likely than this", float)
    flag(parser, "--json", "print JSON Lines, with every class's probability")


def _classify(arguments: argparse.Namespace) -> None:
    """Print each text's label and its probability, or a table with those columns added."""
    from jaxlm.tasks.classifier.inputs import is_table

    file, options = Path(arguments.file), picked(arguments, "batch_size format text_column min_probability")
    as_table = is_table(file, arguments.format) and not arguments.json
    if arguments.out and not as_table:
        raise UsageError("--out writes a table back; for lines or --json, redirect the output instead")
    model = load_run(arguments, "classify")
    if as_table:
        model.classify_table(file, arguments.out, **options)
        return
    in_folder = file.is_dir()
    for found in model.iter_predictions(file, **options):
        named = {"file": found.place} if in_folder else {}
        if arguments.json:
            shown = {key: getattr(found, key) for key in ("label", "probability", "labels", "probabilities")}
            print_json(shown | named)
        else:
            print_row([*(cell.replace("\t", " ").replace("\n", " ") for cell in found.cells()), *named.values()])
