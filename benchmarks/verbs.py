"""The CPU time of each verb of a loaded model, once it is warm, and of one line from the shell.

python -m benchmarks.verbs RUN FILE [TARGETS]

FILE has a text on each line, or a word for word vectors. TARGETS are a translator's references.
It uses only what the manual shows, so it can time another version of jaxlm too.
"""

import argparse
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas

import jaxlm

ROUNDS = 5
_COMMANDS = {"cbow": "similar", "classifier": "classify", "seq2seq": "translate"}


def jobs_of(model: Any, lines: list[str], targets: list[str]) -> dict[str, Callable[[], Any]]:
    task = model.config.task
    if task == "cbow":
        return {"similar, all words": lambda: list(map(model.similar, lines))}
    if task == "classifier":
        return {
            "classify, all lines": lambda: model.classify(lines),
            "classify, 20 lines one by one": lambda: list(map(model.classify, lines[:20])),
            "explain, 20 lines": lambda: model.explain(lines[:20]),
        }
    if task == "seq2seq":
        return {
            "translate, all lines": lambda: model.translate(lines),
            "translate, 20 lines one by one": lambda: list(map(model.translate, lines[:20])),
            "score, all pairs": lambda: model.score(lines, targets),
            "eval, all pairs": lambda: model.eval(lines, targets),
        }
    nbest = [{"id": n // 10, "text": line, "score": 0} for n, line in enumerate(lines[:300])]
    rows = [(number, word) for number, line in enumerate(lines[:100]) for word in line.split()]
    words = pandas.DataFrame(rows, columns=["item", "word"])
    return {
        "score, all lines": lambda: model.score(lines),
        "eval, all lines": lambda: model.eval(lines),
        "surprisal, 100 lines": lambda: model.surprisal(words, "item"),
        "score, 20 lines one by one": lambda: list(map(model.score, lines[:20])),
        "score, 50 lines in context": lambda: model.score(lines[:50], context=True),
        "rescore, 300 lines": lambda: model.rescore(nbest),
        "generate, 100 tokens": lambda: model.generate(lines=100, max_tokens=100),
        "generate, 64 of 10 tokens": lambda: model.generate(samples=64, lines=10, max_tokens=10),
    }


def from_the_shell(verb: str, run: str, line: str) -> None:
    command = [sys.executable, "-m", "jaxlm", verb, run]
    subprocess.run(command, input=f"{line}\n".encode(), check=True, capture_output=True)


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("file", type=Path)
    parser.add_argument("targets", type=Path, nargs="?")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    lines = given.file.read_text("utf-8").splitlines()
    targets = given.targets.read_text("utf-8").splitlines() if given.targets else []
    model = jaxlm.load(given.run)
    jobs = jobs_of(model, lines, targets)
    verb = _COMMANDS.get(model.config.task, "score")
    jobs[f"{verb}, one line from the shell"] = lambda: from_the_shell(verb, given.run, lines[0])
    for name, job in jobs.items():
        seconds = []
        for _ in range(1 + ROUNDS):
            start = cpu_seconds()
            job()
            seconds.append(cpu_seconds() - start)
        print(f"{name}: {1000 * min(seconds[1:]):,.1f} ms at best", flush=True)


if __name__ == "__main__":
    main()
