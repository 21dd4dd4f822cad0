"""What each part of the stream model's recipe is worth: a small copy of the default is trained
with and without it.

python -m benchmarks.leave_one_out FOLDER

FOLDER holds Penn Treebank or WikiText-2. No test text is read.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import describe_machine
from jaxlm.text.records.decoding import read_lines

# The text and the parameters are each about an eighth of the default's on Penn Treebank, and an
# epoch has about as many steps. So the copy overfits much as the default does.
TRAIN_TOKENS = 120_000
VALID_TOKENS = 30_000
SMALL: dict[str, Any] = {
    "data.max_vocab": 3000,
    "data.min_count": 1,
    "model.embedding_size": 96,
    "model.hidden_size": 288,
    "train.follow_corpus": False,
    "train.precision": "auto",
    "train.batch_size": 16,
    "train.bptt": 20,
}
LONGER: dict[str, Any] = {
    "train.epochs": 15,
    "train.dropout_warmup": 12.0,
    "optim.weight_decay": 0.13,
}
CHANGES: dict[str, dict[str, Any]] = {
    "the small copy": {},
    "without the context layer": {"model.context": False},
    "without its dropout": {"model.context_dropout": 0.0},
    "without fresh masks": {"model.lock_masks": True},
    "without rising dropout": {"train.dropout_warmup": 0.0},
    "without rotated columns": {"train.rotate_columns": False},
    "without the embedding's own rate": {"train.embedding_rate": 1.0},
    "without the average": {"optim.average": "off"},
    "with the Mogrifier's gate": {"model.cell": "mogrifier"},
    "with 15 epochs": LONGER,
    "that, without the context layer's dropout": LONGER | {"model.context_dropout": 0.0},
}


def first_lines(file: Path, tokens: int) -> list[str]:
    """As many whole lines as fit, with one token for each line's end."""
    lines = list(read_lines(file))
    totals = itertools.accumulate(len(line.split()) + 1 for line in lines)
    return [line for line, total in zip(lines, totals, strict=True) if total <= tokens]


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
