"""The classifier's time to fit and to predict, beside a linear SVM's and fastText's.

python -m benchmarks.fitting DATA/banking77 [--jobs JOB ...] [--old CHECKOUT]

Each fit has a new process and empty caches. The `large` job makes its rows from Banking77's. For 77
classes, each joins the halves of two texts of one class. For 1,000, each joins two whole texts, and
the pair of their classes is its own.
"""

import argparse
import itertools
import os
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.harness import contender, describe_machine, timed

Table: TypeAlias = pandas.DataFrame  # With `text` and `category`.
HEADER = ["who", "accuracy", "seconds to fit", "seconds for 10,000 texts", "milliseconds for one"]
JOBS = "ten_shot", "whole", "large", "intervals"


def made_up(table: Table, count: int, classes: int) -> Table:
    from jaxlm.text.tokenizers.rules import as_spoken

    texts = [
        [as_spoken(text).split() for text in some] for _, some in table.groupby("category").text
    ]
    pairs = random.Random(0).sample(list(itertools.combinations(texts, 2)), classes)
    chance = random.Random(0)
    rows = []
    for label in itertools.islice(itertools.cycle(range(classes)), count):
        if classes == len(texts):
            first, second = chance.choices(texts[label], k=2)
            rows.append((" ".join(first[: len(first) // 2] + second[len(second) // 2 :]), label))
        else:
            first, second = map(chance.choice, pairs[label])
            rows.append((" ".join(first + second), label))
    chance.shuffle(rows)
    return Table(rows, columns=["text", "category"])


def estimator(who: str, old: str, texts: list[str]) -> Callable[[Table, Table], list[str]]:
    if who == "old":
        sys.path.insert(0, old)
        for name in [name for name in sys.modules if name.startswith("jaxlm")]:
            del sys.modules[name]
    import jaxlm

    if who == "SVM":
        from benchmarks.classification import tf_idf

        model = make_pipeline(tf_idf(), LinearSVC())
    else:
        teacher = "sentence-transformers/all-MiniLM-L6-v2" if who == "student" else None
        model = jaxlm.TextClassifier(teacher, epochs=0 if who == "n-grams" else None)

    def trial(train: Table, test: Table) -> list[str]:
        with tempfile.TemporaryDirectory() as os.environ["JAXLM_CACHE"]:
            seconds, _ = timed(lambda: model.fit(train.text, train.category))
        accuracy = model.score(test.text, test.category)
        bulk = statistics.median(timed(lambda: model.predict(texts))[0] for _ in range(3))
        one, _ = timed(lambda: [model.predict([text]) for text in test.text[:200]])
        return [who, f"{100 * accuracy:.1f}", f"{seconds:.2f}", f"{bulk:.3f}", f"{5 * one:.2f}"]

    return trial


def compare(train: Table, test: Table, texts: Table, names: list[str], old: str = "") -> list[Any]:
    """A row for each contender. The time to predict is that of the first 10,000 `texts`."""
    print(f"\n{len(train):,} rows in {train.category.nunique():,} classes", *HEADER, sep="\t")
    rows = []
    for who in names:
        with contender(estimator, who, old, [*texts.text[:10_000]]) as trial:
            rows.append(trial(train, test)[1])
        print(*rows[-1], sep="\t", flush=True)
    return rows


def tables_in(folder: Path) -> list[Table]:
    return [pandas.read_csv(folder / f"{name}.csv") for name in ("train10", "train", "test")]


def beside_fasttext(train: Table, test: Table, all_epochs: list[int]) -> None:
    """Both split at spaces, and neither validates."""
    import fasttext

    from jaxlm.inference.classifier.ngrams import Ngrams, Recipe
    from jaxlm.inference.classifier.svm import QUICK

    truth = pandas.get_dummies(train.category).to_numpy()
    fit = partial(Ngrams.fit, truth=truth, row_weights=truth.any(1), recipe=Recipe(effort=QUICK))
    seconds, ours = timed(lambda: fit([*map(str.split, train.text)]))
    found = ours.scores([*map(str.split, test.text)]).argmax(axis=1)
    print(f"one fit of the n-grams\t{(found == test.category).mean():.4f}\t{seconds:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        for name, table in {"train": train, "test": test}.items():
            lines = "__label__" + table.category.astype(str) + " " + table.text
            Path(folder, name).write_text("\n".join(lines))
        how = {"lr": 1.0, "wordNgrams": 2, "bucket": 200_000, "thread": 1, "verbose": 0}
        for epochs in all_epochs:
            fit = partial(fasttext.train_supervised, f"{folder}/train", epoch=epochs, **how)
            seconds, peer = timed(fit)
            accuracy = peer.test(f"{folder}/test")[1]
            print(f"fastText, {epochs} epochs\t{accuracy:.4f}\t{seconds:.2f}", flush=True)


def check_intervals(table: Table) -> None:
    import jaxlm

    held = 0
    for seed in range(20):
        sample = table.groupby("category").sample(10, random_state=seed)
        rest = table.drop(sample.index)
        model = jaxlm.TextClassifier().fit(sample.text, sample.category)
        low, high = model.result_["estimate"]["accuracy_interval"]
        accuracy = model.score(rest.text, rest.category)
        held += low <= accuracy <= high
        print(f"{low:.3f} to {high:.3f}\t{accuracy:.3f}", flush=True)
    print(f"The interval holds the accuracy on the other rows {held} times in 20.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--old", help="an earlier checkout, whose default is timed too")
    arguments = parser.parse_args()
    ten_shot, whole, test = tables_in(arguments.data)
    defaults = ["SVM", "n-grams", "default", *["old"] * bool(arguments.old)]
    print(describe_machine("jax", "scikit-learn"))
    if "ten_shot" in arguments.jobs:
        compare(ten_shot, test, whole, defaults, arguments.old)
    if "whole" in arguments.jobs:
        compare(whole, test, whole, defaults, arguments.old)
    for count, classes in [(100_000, 77), (5000, 1000)] if "large" in arguments.jobs else []:
        train, made_up_test = made_up(whole, count, classes), made_up(test, 3000, classes)
        compare(train, made_up_test, whole, defaults[:2])
        beside_fasttext(train, made_up_test, [2, 5] if classes < 100 else [25, 50])
    if "intervals" in arguments.jobs:
        check_intervals(whole)


if __name__ == "__main__":
    main()
