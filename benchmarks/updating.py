"""Updating a classifier, routing by it, and choosing what to label next, on Banking77.

python -m benchmarks.updating DATA/banking77 FOLDER [--jobs update route choose ten_shot half]

In the first three jobs, each seed takes 1,500 training rows without one class, and then 200 more,
of which 20 are that class. The last two start from `train10.csv` or half the training rows, without
three classes, and update from rows of only a few classes. `--tuning` judges on other training rows
in place of the test set.
"""

import argparse
import itertools
import random
from pathlib import Path
from typing import Any

import numpy as np
import pandas

import jaxlm
from benchmarks.harness import describe_machine, timed
from jaxlm.inference.classifier.routing import find_threshold

PRECISION = 0.95
# Each kind of skewed update: its classes, the rows of each, and whether those classes are new.
WEEKS = {"60 of one": (1, 60, False), "20 each of five": (5, 20, False), "40 new": (1, 40, True)}
NEW_CLASSES = 3


class Trial:
    def __init__(self, given: argparse.Namespace, seed: int) -> None:
        self.folder = given.folder / str(seed)
        self.seed = seed
        self.given = given
        rows = pandas.read_csv(given.data / "train.csv").sample(frac=1, random_state=seed)
        self.test = rows[:3000] if given.tuning else pandas.read_csv(given.data / "test.csv")
        rows = rows[3000:]
        self.added = random.Random(seed).choice(sorted(set(rows.category)))
        others = rows[rows.category != self.added]
        self.first = others[:1500]
        self.week = pandas.concat([others[1500:1680], rows[rows.category == self.added][:20]])
        self.pool = others[1680:]

    def trained(self, name: str, rows: Any, start: str | None = None) -> tuple[Any, float]:
        keys = {"seed": self.seed, "data.train": rows}
        keys["train.init_from"] = start and str(self.folder / start)
        config = jaxlm.get_config("classifier", keys)
        seconds, _ = timed(lambda: jaxlm.train(config, self.folder / name))
        return jaxlm.load(self.folder / name), seconds

    def figures(self, model: Any, seconds: float) -> dict[str, float]:
        is_right = self.test.category == [found.label for found in model.classify(self.test.text)]
        is_added = self.test.category == self.added
        shares = {"all": is_right, "old": is_right[~is_added], "new": is_right[is_added]}
        found = {name: 100 * marks.mean() for name, marks in shares.items()}
        return found | {"classes": len(model.labels), "seconds": seconds}


def update(trial: Trial) -> dict[str, Any]:
    both = pandas.concat([trial.first, trial.week])
    return {
        "the old model": trial.figures(*trial.trained("old", trial.first)),
        "updated from the 200": trial.figures(*trial.trained("alone", trial.week, "old")),
        "updated from both": trial.figures(*trial.trained("both", both, "old")),
        "afresh from both": trial.figures(*trial.trained("afresh", both)),
    }


def route(trial: Trial) -> dict[str, Any]:
    trial.trained("old", trial.first)
    model, _ = trial.trained("alone", trial.week, "old")
    probabilities = np.array(
        [[*found.probabilities.values()] for found in model.classify(trial.test.text)]
    )
    truth = trial.test.category.to_numpy()[:, None] == np.array(model.labels)
    chosen = probabilities == probabilities.max(axis=1, keepdims=True)
    chance = np.random.default_rng(0)
    misses = []
    shares = []
    for _ in range(200):
        half, other = np.array_split(chance.permutation(len(truth)), 2)
        found = find_threshold(probabilities[half], chosen[half], truth[half], PRECISION)
        routed = other[probabilities[other].max(axis=1) >= (found["threshold"] or np.inf)]
        misses.append((chosen & truth)[routed].sum() < PRECISION * len(routed))
        shares.append(len(routed) / len(other))
    return {"routing": {"missed": 100 * np.mean(misses), "routed": 100 * np.mean(shares)}}


def choose(trial: Trial) -> dict[str, Any]:
    """Each round but the last updates from its own rows, and the last from all."""
    found = {}
    for way in "uncertain", "random":
        model, _ = trial.trained("old", trial.first)
        start = "old"
        pool = trial.pool
        taken = [trial.first]
        for turn in range(5):
            if way == "uncertain":
                places = [one.index for one in model.classify(pool.text, uncertain=100)]
            else:
                places = list(range(100))
            taken.append(pool.iloc[places])
            pool = pool.drop(taken[-1].index)
            if turn == 4:
                model, seconds = trial.trained(f"{way}-all", pandas.concat(taken), "old")
            elif way == "uncertain":
                model, _ = trial.trained(f"{way}-{turn}", taken[-1], start)
                start = f"{way}-{turn}"
        found[f"500 rows, {way}"] = trial.figures(model, seconds)
    return found


def ten_shot(trial: Trial) -> dict[str, Any]:
    return skewed(trial, "ten-shot", pandas.read_csv(trial.given.data / "train10.csv"))


def half(trial: Trial) -> dict[str, Any]:
    rows = pandas.read_csv(trial.given.data / "train.csv")
    return skewed(trial, "half", rows.sample(frac=0.5, random_state=trial.seed))


def skewed_weeks(pool: Any, seed: int) -> tuple[list[str], list[Any]]:
    """The classes to leave out at first, and ten weeks' rows, of each kind in turn."""
    chance = random.Random(seed)
    added = chance.sample(classes_with(pool, 60), NEW_CLASSES)
    to_add = iter(added)
    weeks = []
    for classes, count, is_new in itertools.islice(itertools.cycle(WEEKS.values()), 10):
        old = [name for name in classes_with(pool, count) if name not in added]
        chosen = [next(to_add)] if is_new else chance.sample(old, classes)
        weeks.append(pool[pool.category.isin(chosen)].groupby("category").head(count))
        pool = pool.drop(weeks[-1].index)
    return added, weeks


def classes_with(rows: Any, count: int) -> list[str]:
    sizes = rows.category.value_counts()
    return sorted(sizes.index[sizes >= count])


def skewed(trial: Trial, name: str, first: Any) -> dict[str, Any]:
    """One update of each kind from the same model, and then ten in a row."""
    rows = pandas.read_csv(trial.given.data / "train.csv").sample(frac=1, random_state=trial.seed)
    pool = rows[~rows.text.isin(first.text)]
    added, weeks = skewed_weeks(pool, trial.seed)
    unused = pool.drop(pandas.concat(weeks).index).groupby("category").head(40)
    test = unused if trial.given.tuning else trial.test

    def accuracies(model: Any) -> dict[str, float]:
        is_right = test.category == [found.label for found in model.classify(test.text)]
        by_class = 100 * is_right.groupby(test.category).mean()
        learnt = [label for label in added if label in model.labels]
        return {"old": by_class.drop(added).mean(), "new": by_class[learnt].mean()}

    model, _ = trial.trained(name, first[~first.category.isin(added)])
    found = {"the old model": accuracies(model)}
    for number, kind in enumerate(WEEKS):
        model, seconds = trial.trained(f"{name}-week-{number}", weeks[number], name)
        found[kind] = accuracies(model) | {"seconds": seconds}
    start = f"{name}-week-0"
    for number in range(1, len(weeks)):
        model, _ = trial.trained(f"{name}-weeks-{number}", weeks[number], start)
        start = f"{name}-weeks-{number}"
    found["ten in a row"] = accuracies(model)
    before = found["the old model"]["old"]
    return {kind: row | {"change": row["old"] - before} for kind, row in found.items()}


def main() -> None:
    jobs = {job.__name__: job for job in (update, route, choose, ten_shot, half)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tuning", action="store_true")
    given = parser.parse_args()
    print(describe_machine("jax"))
    for name in given.jobs:
        tables = {seed: pandas.DataFrame(jobs[name](Trial(given, seed))).T for seed in given.seeds}
        every = pandas.concat(tables)
        print(
            every.round(1), "\nMeans:", every.groupby(level=1).mean().round(2), sep="\n", flush=True
        )


if __name__ == "__main__":
    main()
