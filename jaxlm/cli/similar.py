"""`jaxlm similar`."""

import argparse
from collections.abc import Iterable
from typing import Any

from jaxlm.cli.common import add_command, flag, load_run, option, positive, print_json, print_row
from jaxlm.errors import UsageError


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "similar", _similar, "runs/mine king -man +woman")
    option(
        parser,
        "words WORD",
        "each is a query, and +WORD and -WORD join the one before (default: a query on each line of input)",
        nargs="*",
    )
    option(parser, "--top", "neighbours for each query (default: %(default)s)", positive, default=10)
    flag(parser, "--json", "print JSON Lines")
    parser.set_defaults(signed_words=True)


def _queries(words: list[str]) -> Iterable[list[str]]:
    from jaxlm.text.readers.decoding import read_lines

    queries: list[list[str]] = []
    for word in map(str.strip, words):
        if queries and len(word) > 1 and word[0] in "+-":
            queries[-1].append(word)
        else:
            queries.append([word])
    return queries or ([line.strip()] for line in read_lines("-") if line.strip())


def _similar(arguments: argparse.Namespace) -> None:
    """Print the nearest words to a word or an analogy: word, cosine, query."""
    vectors, faults = load_run(arguments, "similar"), []
    for query in _queries(arguments.words):
        try:
            neighbours = vectors.similar(*query, top=arguments.top)
        except UsageError as fault:  # The other queries are still answered.
            faults.append(str(fault))
            continue
        for neighbour in neighbours:
            row = neighbour._asdict() | {"query": " ".join(query)}
            print_json(row) if arguments.json else print_row(row.values())
    if faults:
        raise UsageError(faults[0] + (f" (and {len(faults) - 1:,} more queries failed)" if faults[1:] else ""))
