"""`jaxlm classify`."""

import argparse
from pathlib import Path
from typing import Any

from jaxlm.cli.common import add_command, add_run, load_run, positive, print_json, print_row
from jaxlm.errors import UsageError

_FORMATS = ("text", "csv", "tsv", "xlsx", "jsonl", "labelled")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "classify", _classify, "runs/mine new.csv --out=labelled.csv")
    add_run(parser)
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="lines, a table or a folder (default: standard input)"
    )
    parser.add_argument("--out", help="where to write a table (default: standard output)")
    parser.add_argument("--format", choices=_FORMATS, help="how to read the file (default: as its name ends)")
    parser.add_argument("--text-column", help="for tables (default: as in training)")
    parser.add_argument("--batch-size", type=positive, help="the most texts at a time")
    parser.add_argument("--json", action="store_true", help="print JSON Lines, with every class's probability")


def _classify(arguments: argparse.Namespace) -> None:
    """Print each text's label and its probability, or a table with those columns added."""
    from jaxlm.tasks.classifier.inputs import is_table

    file, options = (
        Path(arguments.file),
        {name: getattr(arguments, name) for name in ("batch_size", "format", "text_column")},
    )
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
            print_json(
                {key: getattr(found, key) for key in ("label", "probability", "labels", "probabilities")} | named
            )
        else:
            print_row([*(cell.replace("\t", " ").replace("\n", " ") for cell in found.cells()), *named.values()])
