"""`jaxlm classify`."""

import math
from pathlib import Path
from typing import Any

from jaxlm.cli.declaring import MODEL, READING, command, flag, input_file, option, positive
from jaxlm.cli.printing import print_json, print_row
from jaxlm.errors import UsageError


@command(
    "classify runs/mine new.csv --out=labelled.csv",
    MODEL,
    input_file("lines, a table or a folder"),
    option("--out", "where to write a table (default: standard output)"),
    READING,
    option("--batch-size", "the most texts at a time", positive),
    option("--min-probability P", "leave out a label that is less likely than this", float),
    option("--top K", "give K choices, each with its probability", positive, default=1),
    option("--uncertain N", "keep the N texts whose labels would teach most", positive),
    flag("--explain", "add the words that most raised and lowered the label"),
    flag("--json", "print JSON Lines, with every class's probability and a table's columns"),
)
def classify(model: Any, file: str, top: int, json: bool = False, **options: Any) -> None:
    """Print each text's label and its probability, or a table with those columns added."""
    # Only once, since it may be a pipe.
    given = model._open(Path(file), options.pop("format", None), options.pop("text_column", None))
    in_folder = Path(file).is_dir()
    if given.is_table and not in_folder and not json:
        model.classify_table(given, top=top, **options)
        return
    if options.pop("out", None):
        raise UsageError(
            "--out writes a table back; for lines or --json, redirect the output instead"
        )
    explain = "explain" in options
    for found in model.iter_predictions(given, **options):
        about = {"file": found.place} if in_folder else {}
        if "uncertain" in options and not in_folder and not found._row:
            about["text"] = found.text
        if json:
            print_json(_as_json(found, about, explain))
        else:
            choices = found.cells(min(top, len(model.labels)) - 1)
            cells = *choices, *(found._reasons() if explain else ()), *about.values()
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
