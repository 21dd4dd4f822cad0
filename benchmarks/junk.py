"""How well a language model's score parts real lines from damaged ones.

python -m benchmarks.junk RUN

It draws 1,000 of the run's validation lines that have at least six words. In a copy of
each, the letters of a third of the words are shuffled.
"""

import argparse
import random
from collections.abc import Iterator
from typing import Any

from sklearn.metrics import roc_auc_score

import jaxlm
from jaxlm.text.datasets.pairs import spelt_lines

LINES = 1000


def held_out_lines(model: Any) -> Iterator[str]:
    for tokens in spelt_lines(model._validation_text()):
        line = model._processor.tokenizer.decode(tokens)
        if len(line.split()) >= 6:
            yield line


def scrambled(line: str, chance: random.Random) -> str:
    words = line.split()
    for place in chance.sample(range(len(words)), len(words) // 3):
        words[place] = "".join(chance.sample(words[place], len(words[place])))
    return " ".join(words)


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


if __name__ == "__main__":
    main()
