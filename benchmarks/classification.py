"""The default classifier, with and without its language-model stage, beside TF-IDF with logistic regression.

python -m benchmarks.classification DATA, where DATA holds the public corpora. All three see the same splits.
"""

import argparse
import csv
import gzip
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import describe_machine
from jaxlm.config.settings import DataSettings
from jaxlm.text.datasets.document_splits import load_documents
from jaxlm.text.readers.sources import Source

FIGURES = {"trec": "accuracy", "sst2": "accuracy", "goemotions": "macro_f1", "imdb": "accuracy"}
WHO = ("TF-IDF", "no language model", "jaxlm")


def splits_of(name: str, data: Path) -> dict[str, list[dict[str, Any]]]:
    """TREC has its six coarse classes. The IMDB sample's own validation rows are its test."""

    def rows(file: str, **keys: Any) -> list[dict[str, Any]]:
        source = Source(data / name / file, DataSettings.of(jaxlm.get_config("classifier", keys)))
        return [{"text": record.fields[0], "label": record.labels[0].partition(":")[0]} for record in source.records()]

    if name == "trec":
        return {"train": rows("train_5500.label"), "test": rows("TREC_10.label")}
    if name == "sst2":
        return {split: rows(f"stsa.binary.{end}") for split, end in (("train",) * 2, ("valid", "dev"), ("test",) * 2)}
    if name == "goemotions":
        files = {"train": "train.tsv.gz", "valid": "dev.tsv", "test": "test.tsv"}
        return {split: rows(file, **{"data.label_column": "1"}) for split, file in files.items()}
    with gzip.open(data / "imdb/texts.csv.gz", "rt", encoding="utf-8") as file:
        reviews = list(csv.DictReader(file))
    return {split: [r for r in reviews if r["is_valid"] == str(split == "test")] for split in ("train", "test")}


def baseline(config: Any) -> dict[str, dict[str, float]]:
    """Words and word pairs. The strength, and the thresholds for several labels, are tuned on validation."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    from jaxlm.tasks.classifier import figures

    _, labels, documents, *_ = load_documents(DataSettings.of(config), None, keep_vocabulary=False)
    texts, truth = {}, {}
    for split, some in documents.items():
        given = config.data[split] or config.data.train
        texts[split] = [given[(row.place.row or 0) - 1]["text"] for row in some.rows]
        truth[split] = np.array([[name in (row.labels or ()) for name in labels.names] for row in some.rows])
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[^\w\s]").fit(texts["train"])
    features, tried = {split: words.transform(some) for split, some in texts.items()}, []
    for strength in (1, 3, 10, 30, 100):
        if labels.multiple:
            model = OneVsRestClassifier(LogisticRegression(C=strength, solver="liblinear", dual=True, max_iter=1000))
            model.fit(features["train"], truth["train"])
        else:
            model = LogisticRegression(C=strength, max_iter=1000).fit(features["train"], truth["train"].argmax(axis=1))
        found = {split: model.predict_proba(features[split]) for split in features if split != "train"}
        thresholds = figures.tune_thresholds(found["valid"], truth["valid"]) if labels.multiple else None
        tried.append(
            {split: figures.overall(truth[split], figures.decide(found[split], thresholds)) for split in found}
        )
    return max(tried, key=lambda result: result["valid"]["macro_f1" if labels.multiple else "accuracy"])


def run(name: str, data: Path, who: str, keys: dict[str, Any], test: bool) -> dict[str, Any]:
    given = {f"data.{split}": rows for split, rows in splits_of(name, data).items() if test or split != "test"}
    config = jaxlm.get_config("classifier", given | keys | ({"lm.epochs": 0} if who == WHO[1] else {}))
    if who == WHO[0]:
        return baseline(config)
    with tempfile.TemporaryDirectory() as folder:
        return jaxlm.train(config, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    print(describe_machine("jax", "scikit-learn"))
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {
            (name, who): [
                pool.submit(run, name, arguments.data, who, {"seed": s}, True) for s in range(arguments.seeds)
            ]
            for name in arguments.sets
            for who in WHO[::-1]
        }
        print("set\twho\tfigure\tvalidation\ttest (range)\ttraining seconds")
        for (name, who), futures in runs.items():
            results, figure = [future.result() for future in futures], FIGURES[name]
            valid, test = ([result[split][figure] for result in results] for split in ("valid", "test"))
            seconds = max(result.get("train_seconds", 0) for result in results)
            spread = f"{statistics.mean(test):.4f} ({min(test):.4f} to {max(test):.4f})"
            print(name, who, figure, f"{statistics.mean(valid):.4f}", spread, f"{seconds:.0f}", sep="\t", flush=True)


if __name__ == "__main__":
    main()
