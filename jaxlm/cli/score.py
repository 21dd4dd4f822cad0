"""`jaxlm score`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlm.cli.common import (
    add_command,
    add_input,
    add_ngram,
    add_reading,
    flag,
    given_options,
    load_run,
    option,
    picked,
    positive,
    print_json,
    print_row,
)
from jaxlm.errors import UsageError


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "score", _score, "runs/mine sentences.txt --words")
    add_input(parser, "lines of text, or a table")
    add_reading(parser)
    form = parser.add_mutually_exclusive_group()
    flag(form, "--tokens", "add two columns: the tokens, and their surprisal in bits")
    flag(form, "--words", "print a row for each word: line, position, word, bits, unknown")
    option(form, "--max-perplexity X", "print only the lines under this, as they came", float)
    flag(parser, "--context", "carry the state on from each line to the next")
    add_ngram(parser)
    option(parser, "--targets FILE", "a translator's targets (default: after a tab on each line)", Path)
    option(parser, "--batch-size", "the most lines at a time", positive)
    flag(parser, "--json", "print JSON Lines")


def _score(arguments: argparse.Namespace) -> None:
    """Print each line's natural-log probability, tokens, unknown tokens and perplexity."""
    limit = arguments.max_perplexity
    if limit is not None and not limit > 1:
        raise UsageError(f"--max-perplexity is {limit}, but no line is under that; give a number over 1")
    model = load_run(arguments, "score")
    options = picked(arguments, "context targets batch_size format text_column ngram ngram_share")
    scores = model.iter_scores(Path(arguments.file), **given_options(model.iter_scores, **options))
    kept = number = 0
    for number, line in enumerate(scores, 1):
        if limit is not None and line.perplexity >= limit:
            continue
        kept += 1
        if limit is not None and not arguments.json:
            print(line.line)
            continue
        for row in _rows(number, line, arguments):
            print_json(row) if arguments.json else print_row(row.values())
    if limit is not None:
        print(f"Kept {kept:,} of {number:,} lines.", file=sys.stderr)


def _rows(number: int, line: Any, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if arguments.words:
        yield from ({"line": number, "position": i, **word._asdict()} for i, word in enumerate(line.words(), 1))
        return
    row = dict(log_prob=line.log_prob, tokens=len(line.tokens), unknown=line.unknown, perplexity=line.perplexity)
    if arguments.tokens:
        row |= {"pieces": line.tokens, "bits": line.bits.tolist()}
    yield row | ({"text": line.text} if arguments.json else {})
