"""`jaxlm rescore` and `jaxlm decode`."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxlm.cli.common import (
    add_command,
    add_input,
    flag,
    load_run,
    option,
    picked,
    positive,
    print_json,
    print_row,
)
from jaxlm.errors import UsageError
from jaxlm.speech.nbest import FORMATS

_WEIGHTS = {
    "lm": ("--lm-weight", "the language model's weight (default: 0.5)"),
    "length": ("--length-bonus", "a bonus for each word (default: 0)"),
    "unknown": ("--unknown-penalty", "a penalty for each unknown token (default: 0)"),
    "spelling": (
        "--spelling-weight",
        "extra weight for the spelling of unknown words; negative forgives it (default: 0)",
    ),
    "score": ("--score-weight", "the weight of the list's own scores (default: 1)"),
    "acoustic": ("--acoustic-weight", "the weight of Kaldi's acoustic cost (default: 0.1)"),
    "graph": ("--graph-weight", "the weight of Kaldi's graph cost (default: 1)"),
    "old_lm": ("--old-lm-weight", "the weight of Kaldi's old LM cost (default: 0.5)"),
    "ngram": ("--ngram-weight", "the n-gram model's weight; negative for LODR (default: 0.1)"),
}
_DECODE_WEIGHTS = {
    "lm": "the language model's weight (default: 0.7)",
    "length": "a bonus for each word (default: 1.5 times --lm-weight)",
    "unknown": _WEIGHTS["unknown"][1],
}
_COSTS = ("acoustic", "graph", "old_lm")


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "rescore", _rescore, "runs/mine decode_dev --references=dev/text --tune"
    )
    add_input(parser, "a file or folder of n-best lists", "nbest")
    option(
        parser, "--format", "the lists' format (default: detected)", choices=FORMATS, default="auto"
    )
    for name in _COSTS:
        option(parser, f"--{name.replace('_', '-')}-costs FILE", "Kaldi's `utt-1 cost` lines")
    for name, (flag_name, meaning) in _WEIGHTS.items():
        parser.add_argument(flag_name, dest=name, type=float, metavar="X", help=meaning)
    meaning = "add an ARPA n-gram model of words or of this model's tokens, which may be gzipped"
    option(parser, "--ngram FILE", meaning, dest="arpa")
    _add_references(parser)
    flag(parser, "--all", "print every hypothesis: id, rank, total, model, first pass, words")
    flag(parser, "--json", "print JSON Lines")

    parser = add_command(commands, "decode", _decode, "runs/mine logits.npz --labels=vocab.json")
    option(
        parser,
        "logits LOGITS",
        "a .npy or .npz file, or a folder of .npy files, with (frames, labels) arrays",
    )
    option(
        parser,
        "--labels FILE",
        "a vocab.json or token list (default: vocab.json or tokens.txt beside LOGITS)",
    )
    option(parser, "--beam", "the beam width (default: 25)", positive)
    for name, meaning in _DECODE_WEIGHTS.items():
        parser.add_argument(_WEIGHTS[name][0], dest=name, type=float, metavar="X", help=meaning)
    option(parser, "--hotwords FILE", "names and phrases to favour, one on each line", Path)
    meaning = "the probability that the next word begins a hotword (default: 0.05)"
    option(parser, "--hotword-weight X", meaning, float, dest="hotword")
    _add_references(parser)
    option(
        parser,
        "--nbest N",
        "print the N best transcripts of each utterance, in a format that rescore reads",
        positive,
    )
    flag(parser, "--json", "print JSON Lines, with each word's frames and confidence")


def _add_references(parser: Any) -> None:
    meaning = "print error rates against these transcripts: `id words` lines, or a table"
    option(parser, "--references FILE", meaning)
    flag(parser, "--tune", "find the weights that give the fewest word errors against --references")


def _rescore(arguments: argparse.Namespace) -> None:
    """Rerank n-best lists, and print each utterance's id and best hypothesis."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    result = load_run(arguments, "rescore").rescore(
        arguments.nbest,
        weights={name: given[name] for name in _WEIGHTS if name in given},
        costs={name: given[f"{name}_costs"] for name in _COSTS if f"{name}_costs" in given},
        references=arguments.references,
        tune=arguments.tune,
        format=arguments.format,
        ngram=arguments.arpa,
    )
    _report(result, result.weights if arguments.tune else ())
    _print(result, arguments.all, arguments.json)


def _decode(arguments: argparse.Namespace) -> None:
    """Decode a CTC recogniser's output with a language model, and print the transcripts."""
    logits = Path(arguments.logits)
    beside = (
        folder / name for folder in (logits, logits.parent) for name in ("vocab.json", "tokens.txt")
    )
    labels = arguments.labels or next(filter(Path.is_file, beside), None)
    if not labels:
        raise UsageError(
            f"there is no vocab.json or tokens.txt beside {logits}; name the model's with --labels"
        )
    weights = picked(arguments, " ".join([*_DECODE_WEIGHTS, "hotword"]))
    options = picked(arguments, "beam hotwords references tune")
    if (arguments.nbest or 0) > 25 and not arguments.beam:
        options["beam"] = arguments.nbest
    result = load_run(arguments, "decode").decode_ctc(logits, labels, weights=weights, **options)
    _report(result, _DECODE_WEIGHTS if arguments.tune else ())
    if not arguments.nbest:
        _print(result, False, arguments.json)
        return
    for utterance, hypotheses in result.ranked.items():
        for found in hypotheses[: arguments.nbest]:
            print_json({"id": utterance, "text": found.text, "score": found.first_pass})


def _report(result: Any, tuned: Collection[str]) -> None:
    for name, rates in (result.errors or {}).items():
        low, high = (f"{100 * bound:+.2f}" for bound in result.intervals[name])
        shown = (
            f"{rates['before']:.2%} before, "
            f"{rates['after']:.2%} after, {rates['oracle']:.2%} at best"
        )
        print(
            f"{name.upper()}: {shown}; the change is {low} to {high} points, with 95% confidence",
            file=sys.stderr,
        )
    if tuned:
        flags = " ".join(f"{_WEIGHTS[name][0]}={result.weights[name]:g}" for name in tuned)
        print(f"Tuned on these lists; on others, use: {flags}", file=sys.stderr)


def _print(result: Any, every: bool, as_json: bool) -> None:
    for utterance, hypotheses in result.ranked.items():
        for rank, found in enumerate(hypotheses if every else hypotheses[:1], 1):
            if as_json:
                row = {"id": utterance, "rank": rank, **found._asdict()}
                if result.words is not None:
                    row["words"] = [word._asdict() for word in result.words[utterance]]
                print_json(row)
            else:
                print_row(
                    [
                        utterance,
                        *([rank, *found[1:]] if every else []),
                        " ".join(found.text.split()),
                    ]
                )
