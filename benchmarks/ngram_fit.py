"""The time to fit the classifier's n-grams, beside fastText's, which it needs.

python -m benchmarks.ngram_fit DATA/banking77

The rows are made from Banking77's. For 77 classes, each joins the halves of two texts of one class.
For 1,000, each joins two whole texts, and the pair of their classes is its own.
"""

import argparse
import itertools
import random
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas

from benchmarks.harness import describe_machine, timed
from jaxlm.inference.classifier.ngrams import Ngrams
from jaxlm.text.tokenizers.rules import as_spoken

Rows = list[tuple[list[str], int]]


def made_up(file: Path, count: int, classes: int) -> Rows:
    table = pandas.read_csv(file)
    texts = [
        [as_spoken(text).split() for text in some] for _, some in table.groupby("category").text
    ]
    pairs = random.Random(0).sample(list(itertools.combinations(texts, 2)), classes)
    chance = random.Random(0)
    rows = []
    for label in itertools.islice(itertools.cycle(range(classes)), count):
        if classes == len(texts):
            first, second = chance.choices(texts[label], k=2)
            rows.append((first[: len(first) // 2] + second[len(second) // 2 :], label))
        else:
            first, second = map(chance.choice, pairs[label])
            rows.append((first + second, label))
    chance.shuffle(rows)
    return rows


def compare(train: Rows, test: Rows, classes: int, file: Path) -> None:
    import fasttext

    lines, labels = zip(*train, strict=True)
    test_lines, truth = zip(*test, strict=True)
    targets = np.eye(classes, dtype=bool)[list(labels)]
    seconds, ours = timed(lambda: Ngrams.fit(lines, targets, np.ones(len(lines))))
    accuracy = np.mean(ours.scores(test_lines).argmax(axis=1) == truth)
    print(f"{len(train):,} rows, {classes:,} classes. jaxlm: {accuracy:.3f} in {seconds:.1f} s")
    for rows, name in (train, file), (test, file.with_suffix(".test")):
        name.write_text("".join(f"__label__{label} {' '.join(line)}\n" for line, label in rows))
    fit = partial(fasttext.train_supervised, str(file), lr=1.0, wordNgrams=2, thread=1, verbose=0)
    for epochs in (2, 5, 10) if classes < 100 else (25, 50):
        seconds, peer = timed(partial(fit, epoch=epochs, bucket=200_000))
        accuracy = peer.test(str(file.with_suffix(".test")))[1]
        print(f"  fastText, {epochs} epochs: {accuracy:.3f} in {seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    print(describe_machine("scipy"))
    with tempfile.TemporaryDirectory() as folder:
        for count, classes in (100_000, 77), (5000, 1000):
            train = made_up(data / "train.csv", count, classes)
            compare(train, made_up(data / "test.csv", 3000, classes), classes, Path(folder, "rows"))


if __name__ == "__main__":
    main()
