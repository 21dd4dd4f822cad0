"""`jaxlm classify`."""

import argparse
import math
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
    option(parser, "--top K", "give K choices, each with its probability", positive, default=1)
    option(parser, "--uncertain N", "keep the N texts whose labels would teach most", positive)
    flag(parser, "--explain", "add the words that most raised and lowered the label")
    flag(parser, "--json", "print JSON Lines, with every class's probability and a table's columns")


def _classify(arguments: argparse.Namespace) -> None:
    """Print each text's label and its probability, or a table with those columns added."""
    model = load_run(arguments, "classify")
    file = Path(arguments.file)
    # Only once, since it may be a pipe.
    given = model._open(file, arguments.format, arguments.text_column)
    in_folder = file.is_dir()
    as_table = given.is_table and not in_folder and not arguments.json
    if arguments.out and not as_table:
        raise UsageError(
            "--out writes a table back; for lines or --json, redirect the output instead"
        )
    options = picked(arguments, "batch_size min_probability uncertain explain")
    if as_table:
        model.classify_table(given, arguments.out, top=arguments.top, **options)
        return
    for found in model.iter_predictions(given, **options):
        about = {"file": found.place} if in_folder else {}
        if arguments.uncertain and not in_folder and not found._row:
            about["text"] = found.text
        if arguments.json:
            print_json(_as_json(found, about, arguments.explain))
        else:
            choices = found.cells(min(arguments.top, len(model.labels)) - 1)
            cells = *choices, *(found._reasons() if arguments.explain else ()), *about.values()
            print_row(cell.replace("\t", " ").replace("\n", " ") for cell in cells)


def _as_json(found: Any, about: dict[str, str], explained: bool) -> dict[str, Any]:
    """A table's column whose name is taken gets `input_` in front."""
    names = ["label", "probability", "labels", "probabilities"]
    names += ["raised_by", "lowered_by", "words"] if explained else []
    shown = {name: getattr(found, name) for name in names} | about
    row = found._row or {}
    for name, value in row.items():
        free = name
        while free in shown or (free != name and free in row):
            free = f"input_{free}"
        shown[free] = None if isinstance(value, float) and not math.isfinite(value) else value
    return shown
