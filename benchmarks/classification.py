"""The classifier's accuracy and speed, beside TF-IDF under a linear SVM, and fastText."""

import itertools
import os
import random
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import Bench, Figures, contender, timed
from jaxlm.config.settings import DataSettings
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.rules import BasicEnglish

Rows = list[dict[str, Any]]
Classify = Callable[[list[str]], Sequence[str]]
# Each set's folder, and its files by split.
SETS = {
    "Banking77, ten a class": ("banking77", {"train": "train10.csv", "test": "test.csv"}),
    "Banking77": ("banking77", {"train": "train.csv", "test": "test.csv"}),
    "TREC": ("trec", {"train": "train_5500.label", "test": "TREC_10.label"}),
    "SST-2": ("sst2", {split: f"stsa.binary.{split}" for split in ("train", "dev", "test")}),
}
KEYS: dict[str, dict[str, Any]] = {
    "jaxlm": {},
    "jaxlm, n-grams alone": {"train.epochs": 0},
    "jaxlm, with a teacher": {"train.teacher": "sentence-transformers/all-MiniLM-L6-v2"},
}


def rows_of(file: Path) -> Rows:
    """TREC has its six coarse classes."""
    data = DataSettings.of(jaxlm.get_config("classifier", {"data.label_column": ANY_LABEL}))
    records = Source(file, data).records()
    return [{"text": one.fields[0], "label": one.labels[0].partition(":")[0]} for one in records]


def tf_idf() -> Any:
    """Words, word pairs, and two to five characters within a word."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    return make_union(
        words, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    )


def ours(who: str, splits: dict[str, Rows], folder: str) -> Classify:
    keys = {"data.train": splits["train"], "data.valid": splits.get("dev"), **KEYS[who]}
    jaxlm.train(jaxlm.get_config("classifier", keys), f"{folder}/run")
    model = jaxlm.load(f"{folder}/run")
    return lambda texts: [found.label for found in model.classify(texts)]


def svm(who: str, splits: dict[str, Rows], folder: str) -> Classify:
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    texts, labels = ([row[key] for row in splits["train"]] for key in ("text", "label"))
    return make_pipeline(tf_idf(), LinearSVC()).fit(texts, labels).predict


def with_fasttext(who: str, splits: dict[str, Rows], folder: str) -> Classify:
    """Its own defaults hardly learn from so few rows."""
    import fasttext

    spaced = BasicEnglish().spaced
    lines = [f"__label__{row['label']} {spaced(row['text'])}" for row in splits["train"]]
    random.Random(0).shuffle(lines)
    Path(folder, "train").write_text("\n".join(" ".join(line.split()) for line in lines), "utf-8")
    how = {"lr": 1.0, "wordNgrams": 2, "bucket": 200_000, "thread": 1, "verbose": 0}
    model = fasttext.train_supervised(f"{folder}/train", epoch=max(25, 10**5 // len(lines)), **how)

    def classify(texts: list[str]) -> list[str]:
        found, _ = model.predict([spaced(text).replace("\n", " ") for text in texts])
        return [labels[0].removeprefix("__label__") for labels in found]

    return classify


def trial(who: str, splits: dict[str, Rows]) -> Callable[[], tuple[float, float, float]]:
    """The work gives the accuracy, the seconds to fit with empty caches, and texts a second."""
    fit = {"TF-IDF and an SVM": svm, "fastText": with_fasttext}.get(who, ours)
    texts, truth = ([row[key] for row in splits["test"]] for key in ("text", "label"))

    def work() -> tuple[float, float, float]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["JAXLM_CACHE"] = f"{folder}/cache"
            seconds, classify = timed(lambda: fit(who, splits, folder))
        classify(texts[:2])
        predicting, found = timed(lambda: classify(texts))
        accuracy = 100 * statistics.mean(map(str.__eq__, found, truth))
        return accuracy, seconds, len(texts) / predicting

    return work


def measure(bench: Bench) -> Figures:
    contenders = [*KEYS, "TF-IDF and an SVM", "fastText"]
    found = {}
    for (name, (folder, files)), who in itertools.product(SETS.items(), contenders):
        if "teacher" not in who or "ten" in name:
            splits = {split: rows_of(bench.data / folder / file) for split, file in files.items()}
            with contender(trial, who, splits) as run:
                found[name, who] = run()[1]
    cells = {
        key: f"{accuracy:.1f} ({seconds:.1f})" for key, (accuracy, seconds, _) in found.items()
    }
    rows = [["accuracy (seconds to fit)", *SETS, "texts a second"]]
    points = []
    for who in contenders:
        name = "Banking77" if ("Banking77", who) in found else next(iter(SETS))
        accuracy, seconds, speed = found[name, who]
        rows.append([who, *(cells.get((one, who), "") for one in SETS), f"{round(speed, -2):,.0f}"])
        if name == "Banking77":
            points += [("seconds to fit", who, seconds, accuracy)]
            points += [("texts classified a second", who, speed, accuracy)]
    mine, theirs = (
        "; ".join(f"{found[name, who][0]:.1f}" for name in list(SETS)[1:])
        for who in ("jaxlm", "TF-IDF and an SVM")
    )
    headline = ["classifying Banking77, TREC and SST-2: accuracy", mine, f"TF-IDF: {theirs}"]
    return Figures({"classification": rows}, [headline], points)
