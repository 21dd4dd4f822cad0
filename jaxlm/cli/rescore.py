"""`jaxlm rescore`."""

import argparse
import sys
from typing import Any

from jaxlm.cli.common import add_command, add_input, flag, load_run, option, print_json, print_row
from jaxlm.formats.nbest import FORMATS

_WEIGHTS = {
    "lm": ("--lm-weight", "times this model's log-probability (default: 0.5)"),
    "length": ("--length-bonus", "added for each word (default: 0)"),
    "unknown": ("--unknown-penalty", "taken off for each unknown token (default: 0)"),
    "score": ("--score-weight", "times the list's own score, where higher is better (default: 1)"),
    "acoustic": ("--acoustic-weight", "times Kaldi's acoustic cost, taken off (default: 0.1)"),
    "graph": ("--graph-weight", "times Kaldi's graph cost, taken off (default: 1)"),
    "old_lm": ("--old-lm-weight", "times the old model's cost, taken off (default: 0.5)"),
}
_COSTS = ("acoustic", "graph", "old_lm")


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "rescore", _rescore, "runs/mine decode_dev --references=dev/text --tune")
    add_input(parser, "a file or folder", "nbest")
    option(parser, "--format", "the list's form (default: worked out)", choices=FORMATS, default="auto")
    for name in _COSTS:
        parser.add_argument(f"--{name.replace('_', '-')}-costs", metavar="FILE", help="Kaldi's `utt-1 cost` lines")
    for name, (spelling, meaning) in _WEIGHTS.items():
        parser.add_argument(spelling, dest=name, type=float, metavar="X", help=meaning)
    option(parser, "--references FILE", "`id words` lines or a table; error rates go to standard error")
    flag(parser, "--tune", "choose the weights with the fewest word errors")
    flag(parser, "--all", "print every hypothesis: id, rank, total, model, first pass, words")
    flag(parser, "--json", "print JSON Lines")


def _rescore(arguments: argparse.Namespace) -> None:
    """Rank n-best lists again, and print each utterance's id and best hypothesis."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    result = load_run(arguments, "rescore").rescore(
        arguments.nbest,
        weights={name: given[name] for name in _WEIGHTS if name in given},
        costs={name: given[f"{name}_costs"] for name in _COSTS if f"{name}_costs" in given},
        references=arguments.references,
        tune=arguments.tune,
        format=arguments.format,
    )
    for name, rates in (result.errors or {}).items():
        shown = f"{rates['before']:.2%} before, {rates['after']:.2%} after, {rates['oracle']:.2%} at best"
        print(f"{name.upper()}: {shown}", file=sys.stderr)
    if arguments.tune:
        flags = " ".join(f"{_WEIGHTS[name][0]}={weight:g}" for name, weight in result.weights.items())
        print(f"Tuned on these lists; on others, use: {flags}", file=sys.stderr)
    for utterance, hypotheses in result.ranked.items():
        for rank, found in enumerate(hypotheses if arguments.all else hypotheses[:1], 1):
            if arguments.json:
                print_json({"id": utterance, "rank": rank, **found._asdict()})
            else:
                print_row([utterance, *([rank, *found[1:]] if arguments.all else []), " ".join(found.text.split())])
