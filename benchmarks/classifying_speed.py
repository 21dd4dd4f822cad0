"""Accuracy against speed on Banking77's test texts: jaxlm's models, and four peers.

python -m benchmarks.classifying_speed DATA MODEL...

A MODEL is a run on its ten-shot set, or its export. It needs setfit and model2vec.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import jaxlm
from benchmarks.classification import TEACHER, splits_of, tf_idf
from benchmarks.harness import contender, describe_machine, ratio, timed

Classify = Callable[[list[str]], Sequence[str]]
ROUNDS = 5


def set_fit(train: list[dict[str, str]]) -> Classify:
    """Its usual twenty pairs for each text would take ten times as long."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(TEACHER)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        how = TrainingArguments(folder, num_iterations=2, save_strategy="no", report_to="none")
        Trainer(model, how, Dataset.from_list(train)).train()
    return lambda texts: list(model.predict(texts))


def static_vectors() -> Callable[[list[str]], np.ndarray]:
    from model2vec.distill import distill

    return distill(TEACHER).encode


def trained_peer(name: str, train: list[dict[str, str]]) -> Classify:
    # The torchvision that fastai brings may not fit this torch, and transformers would import it.
    sys.modules["torchvision"] = None  # type: ignore[assignment]
    seconds, classify = timed(lambda: set_fit(train) if name == "SetFit" else peer(name, train))
    print(f"{name} took {seconds:.0f} s to train", flush=True)
    return classify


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
    encode = static_vectors() if name == "model2vec" else vectors
    features = tf_idf() if name == "TF-IDF" else FunctionTransformer(encode)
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
        sides = {}
        for name in "teacher", "TF-IDF", "model2vec", "SetFit":
            sides[name] = stack.enter_context(contender(trained_peer, name, splits["train"]))
            sides[name](texts[:2])  # So that they train one at a time.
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
