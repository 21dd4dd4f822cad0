"""The estimator's fits of 800 short texts, from empty caches: python -m benchmarks.first_fit DATA

Each fit has other rows of Banking77's first ten classes.
"""

import argparse
import csv
import functools
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

import jax

import jaxlm
from benchmarks.harness import describe_machine, timed

_TEXTS = 800
_CLASSES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--teacher")
    parser.add_argument("--fits", type=int, default=4)
    arguments = parser.parse_args()
    with (arguments.data / "banking77/train.csv").open(newline="") as file:
        _, *rows = csv.reader(file)
    classes = sorted({label for _, label in rows})[:_CLASSES]
    rows = [row for row in rows if row[1] in classes]
    events: Counter[str] = Counter()
    jax.monitoring.register_event_listener(lambda event, **_: events.update([Path(event).name]))
    print(describe_machine("jax"))
    print("seconds\tcompilations\taccuracy on the other rows")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAXLM_CACHE"] = cache
        for seed in range(arguments.fits):
            random.Random(seed).shuffle(rows)
            texts, labels = zip(*rows, strict=True)
            estimator = jaxlm.TextClassifier(arguments.teacher)
            events.clear()
            seconds, _ = timed(functools.partial(estimator.fit, texts[:_TEXTS], labels[:_TEXTS]))
            compilations = events["compile_requests_use_cache"] - events["cache_hits"]
            accuracy = estimator.score(texts[_TEXTS:], labels[_TEXTS:])
            print(f"{seconds:.1f}\t{compilations}\t{accuracy:.3f}", flush=True)


if __name__ == "__main__":
    main()
