"""`jaxlm rescore` and `jaxlm decode`."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxlm.cli.declaring import JSON, MODEL, Option, command, flag, input_file, option, positive
from jaxlm.cli.printing import print_json, print_row
from jaxlm.errors import UsageError
from jaxlm.speech.nbest import FORMATS

_UNUSUAL_FLAGS = {"length": "--length-bonus", "unknown": "--unknown-penalty"}


def _weight_flag(name: str) -> str:
    """From the weight's name in Python."""
    return _UNUSUAL_FLAGS.get(name, f"--{name.replace('_', '-')}-weight")


def _weight(name: str, meaning: str) -> Option:
    return option(f"{_weight_flag(name)} X", meaning, float, dest=f"{name}_weight")


def _take(options: dict[str, Any], ending: str) -> dict[str, Any]:
    """Remove the options whose names have this ending, and return them without it."""
    names = [name for name in options if name.endswith(ending)]
    return {name.removesuffix(ending): options.pop(name) for name in names}


_UNKNOWN = _weight("unknown", "a penalty for each unknown token (default: 0)")
_REFERENCES = option(
    "--references FILE", "print error rates against these transcripts: `id words` lines, or a table"
)
_TUNE = flag("--tune", "find the weights that give the fewest word errors against --references")


@command(
    "rescore runs/mine decode_dev --references=dev/text --tune",
    MODEL,
    input_file("a file or folder of n-best lists", "nbest NBEST"),
    option("--format", "the lists' format (default: detected)", choices=FORMATS, default="auto"),
    option("--acoustic-costs FILE", "Kaldi's `utt-1 cost` lines"),
    option("--graph-costs FILE", "Kaldi's `utt-1 cost` lines"),
    option("--old-lm-costs FILE", "Kaldi's `utt-1 cost` lines"),
    _weight("lm", "the language model's weight (default: 0.5)"),
    _weight("length", "a bonus for each word (default: 0)"),
    _UNKNOWN,
    _weight(
        "spelling",
        "extra weight for the spelling of unknown words; negative forgives it (default: 0)",
    ),
    _weight("score", "the weight of the list's own scores (default: 1)"),
    _weight("acoustic", "the weight of Kaldi's acoustic cost (default: 0.1)"),
    _weight("graph", "the weight of Kaldi's graph cost (default: 1)"),
    _weight("old_lm", "the weight of Kaldi's old LM cost (default: 0.5)"),
    _weight("ngram", "the n-gram model's weight; negative for LODR (default: 0.1)"),
    option(
        "--ngram FILE",
        "add an ARPA n-gram model of words or of this model's tokens, which may be gzipped",
    ),
    _REFERENCES,
    _TUNE,
    flag("--all", "print every hypothesis: id, rank, total, model, first pass, words"),
    JSON,
)
def rescore(model: Any, nbest: str, all: bool = False, json: bool = False, **options: Any) -> None:
    """Rerank n-best lists, and print each utterance's id and best hypothesis."""
    weights = _take(options, "_weight")
    costs = _take(options, "_costs")
    result = model.rescore(nbest, weights=weights, costs=costs, **options)
    _report(result, result.weights if "tune" in options else ())
    _print(result, all, json)


@command(
    "decode runs/mine logits.npz --labels=vocab.json",
    MODEL,
    option(
        "logits LOGITS",
        "a .npy or .npz file, or a folder of .npy files, with (frames, labels) arrays",
        Path,
    ),
    option(
        "--labels FILE",
        "a vocab.json or token list (default: vocab.json or tokens.txt beside LOGITS)",
    ),
    option("--beam", "the beam width (default: 25)", positive),
    _weight("lm", "the language model's weight (default: 0.7)"),
    _weight("length", "a bonus for each word (default: 1.5 times --lm-weight)"),
    _UNKNOWN,
    option("--hotwords FILE", "names and phrases to favour, one on each line", Path),
    _weight("hotword", "the probability that the next word begins a hotword (default: 0.05)"),
    _REFERENCES,
    _TUNE,
    option(
        "--nbest N",
        "print the N best transcripts of each utterance, in a format that rescore reads",
        positive,
    ),
    flag("--json", "print JSON Lines, with each word's frames and confidence"),
)
def decode(model: Any, logits: Path, nbest: int = 0, json: bool = False, **options: Any) -> None:
    """Decode a CTC recogniser's output with a language model, and print the transcripts."""
    labels = options.pop("labels", None) or _labels_beside(logits)
    weights = _take(options, "_weight")
    if nbest > 25:
        options.setdefault("beam", nbest)
    result = model.decode_ctc(logits, labels, weights=weights, **options)
    _report(result, ("lm", "length", "unknown") if "tune" in options else ())
    if not nbest:
        _print(result, False, json)
        return
    for utterance, hypotheses in result.ranked.items():
        for found in hypotheses[:nbest]:
            print_json({"id": utterance, "text": found.text, "score": found.first_pass})


def _labels_beside(logits: Path) -> Path:
    for folder in logits, logits.parent:
        for name in "vocab.json", "tokens.txt":
            if (folder / name).is_file():
                return folder / name
    raise UsageError(
        f"there is no vocab.json or tokens.txt beside {logits}; name the model's with --labels"
    )


def _report(result: Any, tuned: Collection[str]) -> None:
    for name, rates in (result.errors or {}).items():
        low, high = (f"{100 * bound:+.2f}" for bound in result.intervals[name])
        shown = "{before:.2%} before, {after:.2%} after, {oracle:.2%} at best".format(**rates)
        change = f"the change is {low} to {high} points, with 95% confidence"
        print(f"{name.upper()}: {shown}; {change}", file=sys.stderr)
    if tuned:
        flags = " ".join(f"{_weight_flag(name)}={result.weights[name]:g}" for name in tuned)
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
                scores = [rank, *found[1:]] if every else []
                print_row([utterance, *scores, " ".join(found.text.split())])
