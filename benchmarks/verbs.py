"""The time of every verb, on one input and on many, from Python and from the shell."""

import collections
import itertools
import json
import logging
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas

import jaxlm
from benchmarks.harness import Bench, Figures, command, timed
from jaxlm.text.records.decoding import read_lines

MILLION = 1_000_000
# Each model's verbs, with the number of inputs in the large case.
_FOR_LINES = {"score": MILLION, "eval": 100_000, "surprisal": MILLION, "rescore": 10_000}
_FOR_LINES |= {"generate": 1000, "suggest": 10_000}
COUNTS = {
    "one-minute": _FOR_LINES,
    "subwords": _FOR_LINES,
    "classifier": {"classify": 100_000},
    "translator": {"translate": 10_000},
    "vectors": {"similar": 10_000},
}


def inputs(bench: Bench, model: Any, verb: str, count: int) -> Iterator[str]:
    """The lines of a file for the verb. Nothing was tuned on these texts."""
    language = "de" if verb == "translate" else "en"
    captions = list(read_lines(bench.data / f"multi30k/train.{language}.gz"))
    lines: Any = itertools.cycle(model.words if verb == "similar" else captions)
    if verb == "surprisal":  # Each participant reads the same thousand captions.
        words = [(n, *pair) for n in range(1000) for pair in enumerate(captions[n].split())]
        rows = (f"{n}\t{place}\t{word}" for n, place, word in itertools.cycle(words))
        return itertools.chain(["item\tposition\tword"], itertools.islice(rows, count))
    if verb == "rescore":
        lines = (json.dumps({"id": n // 10, "text": x, "score": 0}) for n, x in enumerate(lines))
    return itertools.islice(lines, count)


def ways(model: Any, verb: str, file: Path, count: int) -> tuple[Callable[[], Any], list[object]]:
    """The call from Python, and the command's words after the model."""
    lines = list(read_lines(file))
    out = file.with_name("out.tsv")
    calls: dict[str, Callable[[], Any]] = {
        "score": lambda: collections.deque(model.iter_scores(lines), 0),
        "surprisal": lambda: model.surprisal(file, "item", out=out),
        "rescore": lambda: model.rescore(file),
        "generate": lambda: model.generate(samples=count, max_tokens=20),
        "suggest": lambda: list(map(model.suggest, lines)),
        "similar": lambda: list(map(model.similar, lines)),
    }
    words: dict[str, list[object]] = {
        "surprisal": [file, "--by=item", f"--out={out}"],
        "generate": [f"--samples={count}", "--max-tokens=20"],
        "similar": [],
    }
    return calls.get(verb) or (lambda: getattr(model, verb)(lines)), words.get(verb, [file])


def seconds_of(bench: Bench, name: str, verb: str, count: int) -> tuple[float, float]:
    """From Python, with the model loaded, and from the shell."""
    model = jaxlm.load(bench.run(name))
    ending = {"surprisal": "tsv", "rescore": "jsonl"}.get(verb, "txt")
    text = "".join(f"{line}\n" for line in inputs(bench, model, verb, count))
    file = bench.folder / f"input.{ending}"
    file.write_text(text, encoding="utf-8")
    call, words = ways(model, verb, file, count)
    stdin = text if verb == "similar" else ""
    tries = range(5 if count == 1 else 1)
    in_python = statistics.median(timed(call)[0] for _ in tries)
    shell = statistics.median(command(verb, bench.run(name), *words, stdin=stdin) for _ in tries)
    return in_python, shell


def measure(bench: Bench) -> Figures:
    logging.disable(logging.WARNING)
    one = "one input: ms in Python", "seconds in the shell"
    rows = [["model", "verb", *one, "many inputs", "seconds in Python", "in the shell"]]
    for name, counts in COUNTS.items():
        for verb, count in counts.items():
            in_python, shell = seconds_of(bench, name, verb, 1)
            many = (f"{seconds:.1f}" for seconds in seconds_of(bench, name, verb, count))
            few = f"{1000 * in_python:.1f}", f"{shell:.2f}"
            rows.append([name, f"`{verb}`", *few, f"{count:,}", *many])
            if verb == "surprisal" and name == "one-minute":
                copying = pandas_seconds(bench.folder / "out.tsv")
    rows.append(["pandas", "reads and writes that table", "", "", f"{MILLION:,}", copying, ""])
    return Figures({"verbs": rows})


def pandas_seconds(table: Path) -> str:
    seconds, _ = timed(lambda: pandas.read_table(table).to_csv(table.with_name("copy.csv")))
    return f"{seconds:.1f}"
