"""How well a language model's score parts real lines from damaged ones.

python -m benchmarks.junk RUN

It draws 1,000 of the run's validation lines that have at least six words. In a copy of
each, the letters of a third of the words are shuffled.

If the run learnt one text file, it then filters documents of held-out paragraphs and of spam. The
floor is set on other such documents, to keep 98% of them.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import jaxlm
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.records.decoding import read_lines

LINES = 1000
SLOGANS = (
    "Click here to find out more.",
    "All rights reserved.",
    "Thank you very much.",
    "Buy now!",
)


def held_out_lines(model: Any) -> Iterator[str]:
    for tokens in spelt_lines(model._validation_text()):
        line = model._processor.tokenizer.decode(tokens)
        if len(line.split()) >= 6:
            yield line


def paragraphs(model: Any) -> tuple[list[str], list[str]]:
    """The lines of the run's file as written: those it learnt, and held-out ones of 20 words."""
    tokenizer = model._processor.tokenizer
    valid = set(map(tuple, spelt_lines(model._validation_text())))
    lines = dict.fromkeys(filter(str.strip, read_lines(model.config.data.train)))
    held_out = {line for line in lines if tuple(tokenizer(line)) in valid}
    learnt = [line for line in lines if line not in held_out]
    return learnt, [line for line in lines if line in held_out and len(line.split()) >= 20]


def scrambled(line: str, chance: random.Random, one_in: int = 3) -> str:
    words = line.split()
    for place in chance.sample(range(len(words)), len(words) // one_in):
        words[place] = "".join(chance.sample(words[place], len(words[place])))
    return " ".join(words)


def reordered(line: str, chance: random.Random) -> str:
    """One word in twenty changes places with the next."""
    words = line.split()
    for place in chance.sample(range(len(words) - 1), len(words) // 20):
        words[place : place + 2] = words[place + 1], words[place]
    return " ".join(words)


DAMAGES = {"garbled": lambda line, chance: scrambled(line, chance, 20), "reordered": reordered}


def try_floor(model: Any, chance: random.Random) -> None:
    lines = paragraphs(model)[1]
    halves = lines[::2], lines[1::2]
    sample, prose = (["\n".join(chance.sample(half, 3)) for _ in range(LINES)] for half in halves)
    floor = np.quantile([score.bits_per_byte for score in model.score(sample)], 0.02)
    kinds = {"prose": prose}
    spam = {
        "a paragraph on each line": [f"{line}\n" for line in halves[1]],
        "a slogan on each line": [f"{slogan}\n" for slogan in SLOGANS],
        "slogans on one line": [f"{slogan} " for slogan in SLOGANS],
        "slogans with no punctuation": [f"{slogan[:-1]} " for slogan in SLOGANS],
    }
    for name, units in spam.items():
        kinds[name] = [chance.choice(units) * chance.randint(3, 30) for _ in range(LINES)]
    print(f"The share kept by --min-bits-per-byte={floor:.2f}, and if repeats were not free")
    for name, texts in kinds.items():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "a.jsonl")
            file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
            summary = jaxlm.filter_corpus(
                model, file, Path(folder, "kept"), min_bits_per_byte=floor
            )
        plain = np.mean([score.bits_per_byte >= floor for score in model.iter_scores(texts)])
        print(f"{name}: {summary.records['kept'] / len(texts):.1%}, {plain:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    model = jaxlm.load(parser.parse_args().run)
    chance = random.Random(0)
    real = list(held_out_lines(model))
    real = chance.sample(real, min(len(real), LINES))
    scores = model.score(real + [scrambled(line, chance) for line in real])
    is_damaged = [False] * len(real) + [True] * len(real)
    measures = {
        "perplexity": [line.perplexity for line in scores],
        "bits per byte": [line.bits_per_byte for line in scores],
        "perplexity without spelling": [
            (line.spelling - line.log_prob) / len(line.tokens) for line in scores
        ],
    }
    print(f"The area under the ROC curve, for {len(real):,} lines and their copies")
    for name, values in measures.items():
        print(f"{name}: {roc_auc_score(is_damaged, values):.4f}")
    if Path(str(model.config.data.train)).is_file():
        try_floor(model, chance)


if __name__ == "__main__":
    main()
