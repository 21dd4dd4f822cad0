"""What deleting the words that `explain` ranks first does to the label, beside random ones.

python -m benchmarks.explaining MODEL sst2/stsa.binary.dev
"""

import argparse
import random
import statistics
from pathlib import Path

import jaxlm
from benchmarks.harness import timed

DELETED = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    given = parser.parse_args()
    model = jaxlm.load(given.model)
    chance = random.Random(0)
    seconds, explained = timed(lambda: model.explain(given.file, format="labelled"))
    print(f"{len(explained) / seconds:.0f} texts a second")
    drops: dict[str, list[float]] = {"ranked first": [], "at random": []}
    for found in explained:
        words, effects = zip(*found.words, strict=True)
        if len(words) <= DELETED:
            continue
        ranked = sorted(range(len(words)), key=effects.__getitem__, reverse=True)
        choices = ranked[:DELETED], chance.sample(ranked, DELETED)
        for deleted, some in zip(choices, drops.values(), strict=True):
            text = " ".join(word for place, word in enumerate(words) if place not in deleted)
            some.append(found.probability - model.classify(text).probabilities[found.label])
    for name, some in drops.items():
        print(f"{name}: the probability falls by {statistics.mean(some):.3f}")


if __name__ == "__main__":
    main()
