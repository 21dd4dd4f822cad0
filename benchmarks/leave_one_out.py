"""What each part of the stream model's recipe is worth: a small copy of the default is trained
with and without it.

python -m benchmarks.leave_one_out FOLDER

FOLDER holds Penn Treebank or WikiText-2. No test text is read.
"""

import argparse
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import describe_machine
from benchmarks.little_text import first_lines
from configs.awd import PLAIN_RECIPE

TRAIN_TOKENS = 250_000
VALID_TOKENS = 30_000
SMALL: dict[str, Any] = {"data.max_vocab": 2500, "data.min_count": 1, "train.follow_corpus": False}
SMALL |= {
    "model.embedding_size": 96,
    "model.hidden_size": 256,
    "train.batch_size": 32,
    "train.bptt": 24,
    "model.context": False,
    # So small a model overfits less than the default.
    "train.epochs": 8,
    "train.dropout_warmup": 8.0,
    "optim.weight_decay": 0.08,
}


CHANGES: dict[str, dict[str, Any]] = {
    "the small copy": {},
    "without fresh masks": {"model.lock_masks": True},
    "without rising dropout": {"train.dropout_warmup": 0.0},
    "without rotated columns": {"train.rotate_columns": False},
    "without the embedding's own rate": {"train.embedding_rate": 1.0},
    "without the average": {"optim.average": "off"},
    "without all five": PLAIN_RECIPE,
    "with a context layer": {"model.context": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--runs", type=Path, default=Path("runs/leave_one_out"), help="kept, so that it can resume"
    )
    given = parser.parse_args()
    print(describe_machine("jax"))
    print("recipe\tvalidation perplexity")
    train = first_lines(next(given.folder.glob("*train*")), TRAIN_TOKENS)
    valid = first_lines(next(given.folder.glob("*valid*")), VALID_TOKENS)
    for name, changes in CHANGES.items():
        config = jaxlm.get_config(
            "awd", SMALL | changes | {"data.train": train, "data.valid": valid}
        )
        config.seed = given.seed
        result = jaxlm.train(config, given.runs / f"{given.folder.name}-{given.seed}" / name)
        print(name, f"{result['valid']['perplexity']:.2f}", sep="\t", flush=True)


if __name__ == "__main__":
    main()
