"""Rescoring synthetic n-best lists, made by corrupting held-out sentences: python -m benchmarks.rescoring RUN FILE"""

import random
import sys
from typing import Any

import jaxlm
from jaxlm.text.readers.decoding import read_lines

HYPOTHESES, EDIT_CHANCE, NOISE = 10, 0.1, 2.0


def corrupted_lists(lines: list[str], seed: int) -> list[dict[str, Any]]:
    """Each word may be replaced, dropped or followed by another. The score is minus the edits, plus Gaussian noise."""
    chance, words = random.Random(seed), [word for line in lines for word in line.split()]

    def hypothesis(line: str) -> dict[str, Any]:
        text, edits = [], 0
        for word in line.split():
            edited, other = chance.random() < EDIT_CHANCE, chance.choice(words)
            text += chance.choice([[other], [other], [], [word, other]]) if edited else [word]
            edits += edited
        return {"text": " ".join(text), "score": chance.gauss(-edits, NOISE)}

    lists = ([hypothesis(line) for _ in range(HYPOTHESES)] for line in lines)
    return [
        {"id": number, "reference": line, "hypotheses": sorted(found, key=lambda entry: -entry["score"])}
        for number, (line, found) in enumerate(zip(lines, lists, strict=True))
    ]


def main(run: str, file: str) -> None:
    model, lists = jaxlm.load(run), corrupted_lists(list(read_lines(file))[:1000], seed=0)
    weights = model.rescore(lists[: len(lists) // 2], tune=True).weights
    print(f"Tuned on the first half: {weights}")
    for name, rates in model.rescore(lists[len(lists) // 2 :], weights=weights).errors.items():
        print(f"{name.upper()} on the second: " + ", ".join(f"{when} {rate:.2%}" for when, rate in rates.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
