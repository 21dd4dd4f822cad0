"""The default classifier, with and without a teacher, beside TF-IDF and the teacher, each under
logistic regression.

python -m benchmarks.classification DATA

DATA holds the public corpora. All see the same splits.
"""

import argparse
import csv
import functools
import gzip
import itertools
import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import describe_machine, timed
from jaxlm.config.settings import DataSettings
from jaxlm.text.datasets.documents import load_documents
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.sources import Source

SETS = ("banking10", "banking10+", "banking", "trec", "sst2", "goemotions", "imdb")
WHO = ("TF-IDF", "jaxlm", "teacher", "student")
TEACHER = "sentence-transformers/all-MiniLM-L6-v2"


def splits_of(name: str, data: Path) -> dict[str, list[dict[str, Any]]]:
    """TREC has its six coarse classes. The IMDB sample's own validation rows are its test.

    banking10 is Banking77 with ten texts a class, and banking10+ also has its other training texts,
    unlabelled.
    """

    def rows(file: str, **keys: Any) -> list[dict[str, Any]]:
        source = Source(
            data / ("banking77" if "banking" in name else name) / file,
            DataSettings.of(
                jaxlm.get_config("classifier", {"data.label_column": ANY_LABEL} | keys)
            ),
        )
        return [
            {"text": record.fields[0], "label": record.labels[0].partition(":")[0]}
            for record in source.records()
        ]

    if "banking" in name:
        splits = {
            "train": rows("train.csv" if name == "banking" else "train10.csv"),
            "test": rows("test.csv"),
        }
        labelled = {row["text"] for row in splits["train"]}
        others = [{"text": row["text"]} for row in rows("train.csv") if row["text"] not in labelled]
        return splits | ({"unlabelled": others} if name == "banking10+" else {})
    if name == "trec":
        return {"train": rows("train_5500.label"), "test": rows("TREC_10.label")}
    if name == "sst2":
        return {
            split: rows(f"stsa.binary.{end}")
            for split, end in (("train",) * 2, ("valid", "dev"), ("test",) * 2)
        }
    if name == "goemotions":
        files = {"train": "train.tsv.gz", "valid": "dev.tsv", "test": "test.tsv"}
        return {split: rows(file, **{"data.label_column": "1"}) for split, file in files.items()}
    with gzip.open(data / "imdb/texts.csv.gz", "rt", encoding="utf-8") as file:
        reviews = list(csv.DictReader(file))
    return {
        split: [r for r in reviews if r["is_valid"] == str(split == "test")]
        for split in ("train", "test")
    }


def tf_idf() -> Any:
    """Words, word pairs, and two to five characters within a word."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")
    return make_union(
        words, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    )


def teacher_vectors() -> Any:
    from sklearn.preprocessing import FunctionTransformer

    from jaxlm.tasks.classifier.distill.teacher import Teacher

    teacher = Teacher(TEACHER, None)
    return FunctionTransformer(
        lambda texts: teacher.vectors([np.array(teacher.tokenizer.encode(t)) for t in texts])
    )


def baseline(config: Any, featuriser: Any) -> dict[str, Any]:
    """The strength, and the thresholds for several labels, are tuned on validation.

    A share that was held out of the training file is then learnt from too, as it is by jaxlm's
    n-grams.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    from jaxlm.inference.classifier import metrics

    _, labels, documents, *_ = load_documents(DataSettings.of(config), None, keep_vocabulary=False)
    texts = {}
    truth = {}
    for split, some in documents.items():
        given = config.data[split] or config.data.train
        texts[split] = [given[(row.place.row or 0) - 1]["text"] for row in some.rows]
        truth[split] = np.array(
            [[name in (row.labels or ()) for name in labels.names] for row in some.rows]
        )

    def fitted(strength: float, features: Any, targets: np.ndarray) -> Any:
        if labels.multiple:
            return OneVsRestClassifier(
                LogisticRegression(C=strength, solver="liblinear", dual=True)
            ).fit(features, targets)
        return LogisticRegression(C=strength, solver="newton-cg").fit(
            features, targets.argmax(axis=1)
        )

    train = featuriser.fit_transform(texts["train"])
    valid = featuriser.transform(texts["valid"])
    tried = []
    for strength in (0.3, 1, 3, 10) if labels.multiple else (1, 3, 10, 30, 100):
        model = fitted(strength, train, truth["train"])
        found = model.predict_proba(valid)
        thresholds = metrics.tune_thresholds(found, truth["valid"]) if labels.multiple else None
        tried.append(
            (
                metrics.overall(truth["valid"], metrics.decide(found, thresholds)),
                strength,
                model,
                thresholds,
            )
        )
    figure = "macro_f1" if labels.multiple else "accuracy"
    best, strength, model, thresholds = max(reversed(tried), key=lambda trial: trial[0][figure])
    if config.data.valid is None:
        features = featuriser.fit_transform(texts["train"] + texts["valid"])
        model = fitted(strength, features, np.concatenate([truth["train"], truth["valid"]]))
    found = model.predict_proba(featuriser.transform(texts["test"]))
    return {
        "valid": best,
        "test": metrics.overall(truth["test"], metrics.decide(found, thresholds)),
    }


def run(name: str, data: Path, who: str, seed: int, folder: Path) -> dict[str, Any]:
    keys = {f"data.{split}": rows for split, rows in splits_of(name, data).items()}
    config = jaxlm.get_config(
        "classifier", keys | {"seed": seed, "train.teacher": TEACHER if who == "student" else None}
    )
    if who in ("TF-IDF", "teacher"):
        return baseline(config, tf_idf() if who == "TF-IDF" else teacher_vectors())
    return jaxlm.train(config, folder / f"{name}-{who}-{seed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--who", nargs="+", choices=WHO, default=WHO)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/classification"), help="kept, so that it can resume"
    )
    arguments = parser.parse_args()
    print(describe_machine("jax", "scikit-learn"))
    print("set\twho\tvalidation\ttest (range)\tcalibration error\tseconds for the longest seed")
    for name, who in itertools.product(arguments.sets, arguments.who):
        figure = "macro_f1" if name == "goemotions" else "accuracy"
        work = (
            functools.partial(run, name, arguments.data, who, s, arguments.runs)
            for s in range(arguments.seeds)
        )
        seconds, results = zip(*map(timed, work), strict=True)
        valid, test = ([result[split][figure] for result in results] for split in ("valid", "test"))
        spread = f"{statistics.mean(test):.4f} ({min(test):.4f} to {max(test):.4f})"
        error = statistics.mean(
            result["test"].get("calibration_error", math.nan) for result in results
        )
        shown = f"{statistics.mean(valid):.4f}", spread, f"{error:.3f}", f"{max(seconds):.0f}"
        print(name, who, *shown, sep="\t", flush=True)


if __name__ == "__main__":
    main()
