"""`jaxlm filter`."""

import argparse
import dataclasses
from typing import Any

import jaxlm
from jaxlm.cli.declaring import MODEL, READING, command, flag, option, positive
from jaxlm.cli.printing import print_json


def _shares(text: str) -> tuple[float, float]:
    start, has_start, stop = text.rpartition(":")
    try:
        return float(start) if has_start else 0.0, float(stop)
    except ValueError:
        problem = f"must be a share such as 0.3, or a band such as 0.05:0.5, not {text!r}"
        raise argparse.ArgumentTypeError(problem) from None


@command(
    "filter runs/mine corpus --keep=0.3 --out=kept",
    MODEL,
    option("inputs INPUT", "files, globs, folders or URLs", nargs="+"),
    option("--out DIR", "the folder for the records that are kept", required=True),
    option(
        "--keep [FROM:]SHARE",
        "keep the best SHARE of the corpus, such as 0.3; 0.05:0.3 also drops the best 5%%",
        _shares,
    ),
    option("--min-bits-per-byte X", "keep records that score at least X", float),
    option("--max-bits-per-byte X", "keep records that score less than X", float),
    option("--min-perplexity X", "keep records that score at least X", float),
    option("--max-perplexity X", "keep records that score less than X", float),
    option("--against RUN", "rank by the difference from this general language model"),
    option("--label L", "keep the records to which a classifier gives this label"),
    option("--min-probability P", "the threshold for --label (default: 0.5)", float),
    flag("--annotate", "add each record's scores; with no limit, keep every record"),
    option("--rejected DIR", "a folder for the records that are not kept"),
    option("--workers N", "use this many processes, each on one core", positive),
    option("--scheduler ADDRESS", "use the workers of this Dask scheduler"),
    READING,
    flag("--json", "print the summary as JSON, without texts"),
)
def filter_corpus(model: Any, json: bool = False, **options: Any) -> None:
    """Score a corpus with a language model or classifier, and copy the records that pass."""
    summary = jaxlm.filter_corpus(model, **options)
    if json:
        fields = dataclasses.asdict(summary).items()
        print_json({name: value for name, value in fields if not name.startswith("_")})
    else:
        print(summary)
