"""Accuracy against speed on Banking77's test texts: TF-IDF, the teacher in int8, and jaxlm's
models.

python -m benchmarks.classifying_speed DATA MODEL...

A MODEL is a run on its ten-shot set, or its export.
"""

import argparse
import contextlib
import os
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import jaxlm
from benchmarks.classification import TEACHER, splits_of, tf_idf
from benchmarks.harness import contender, describe_machine, ratio

Classify = Callable[[list[str]], Sequence[str]]
ROUNDS = 5


def peer(name: str, train: list[dict[str, str]]) -> Classify:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    from jaxlm.tasks.classifier.distill.teacher import Teacher

    def vectors(texts: list[str]) -> np.ndarray:
        """Past the cache."""
        lines = [np.array(teacher.tokenizer.encode(text)) for text in texts]
        return teacher._run(lines, np.array([len(line) for line in lines]))

    teacher = Teacher(TEACHER, None)
    features = tf_idf() if name == "TF-IDF" else FunctionTransformer(vectors)
    model = make_pipeline(features, LogisticRegression(C=30, solver="newton-cg"))
    return model.fit([row["text"] for row in train], [row["label"] for row in train]).predict


def ours(folder: Path) -> Classify:
    model = jaxlm.load(folder)
    return lambda texts: [found.label for found in model.classify(texts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax", "onnxruntime", "scikit-learn"))
    splits = splits_of("banking10", arguments.data)
    texts, truth = ([row[key] for row in splits["test"]] for key in ("text", "label"))
    with contextlib.ExitStack() as stack:
        sides = {
            name: stack.enter_context(contender(peer, name, splits["train"]))
            for name in ("teacher", "TF-IDF")
        }
        sides |= {
            path.name: stack.enter_context(contender(ours, path)) for path in arguments.models
        }
        # This also compiles.
        answers = {name: classify(texts)[1] for name, classify in sides.items()}
        rounds = [
            {name: classify(texts)[0] for name, classify in sides.items()} for _ in range(ROUNDS)
        ]
    print("who\taccuracy\ttexts a second\ttimes the teacher's speed (range)")
    for name, found in answers.items():
        mine, teachers = ([seconds[who] for seconds in rounds] for who in (name, "teacher"))
        accuracy = np.mean(np.array(found) == truth)
        speed = len(texts) / statistics.median(mine)
        print(name, f"{accuracy:.3f}", f"{speed:,.0f}", ratio(mine, teachers), sep="\t")


if __name__ == "__main__":
    main()
