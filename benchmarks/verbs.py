"""The CPU time of each verb of a loaded model, once it is warm.

python -m benchmarks.verbs RUN FILE [TARGETS]

FILE has a text on each line, or a word for word vectors. TARGETS are a translator's references.
It uses only what the manual shows, so it can time another version of jaxlm too.
"""

import argparse
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxlm

ROUNDS = 5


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
    return {
        "score, all lines": lambda: model.score(lines),
        "score, 20 lines one by one": lambda: list(map(model.score, lines[:20])),
        "score, 50 lines in context": lambda: model.score(lines[:50], context=True),
        "rescore, 300 lines": lambda: model.rescore(nbest),
        "generate, 100 tokens": lambda: model.generate(lines=100, max_tokens=100),
        "generate, 64 of 10 tokens": lambda: model.generate(samples=64, lines=10, max_tokens=10),
    }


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
    for name, job in jobs_of(jaxlm.load(given.run), lines, targets).items():
        seconds = []
        for _ in range(1 + ROUNDS):
            start = time.process_time()
            job()
            seconds.append(time.process_time() - start)
        print(f"{name}: {1000 * min(seconds[1:]):,.1f} ms at best", flush=True)


if __name__ == "__main__":
    main()
