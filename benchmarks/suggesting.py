"""The keystrokes that three suggestions save, beside a KenLM 4-gram's, and the time for each.

python -m benchmarks.suggesting RUN [OTHER_RUN ...]

RUN is a model of words with `data.normalize=speech`. The 4-gram learns its training text, which
needs `lmplz` on the path, and both are tried on lines of its held-out text. Other runs are only
timed on those lines.
"""

import argparse
import bisect
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import describe_machine
from benchmarks.kenlm_model import kneser_ney
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.ranking import highest

SHOWN = 3
WORDS = 3000
Suggest = Callable[[list[str], str], list[str]]  # From the words so far, and the letters since.


def typed(lines: list[list[str]], suggest: Suggest) -> str:
    """Taking a suggestion is one keystroke, and adds the space too."""
    seconds = []
    for line in lines:
        for place, word in enumerate(line):
            for size in range(len(word) + 1):
                start = time.perf_counter()
                shown = suggest(line[:place], word[:size])
                seconds.append(time.perf_counter() - start)
                if word in shown:
                    break
    in_full = sum(len(word) + 1 for line in lines for word in line)
    slowest = np.quantile(seconds, 0.99)
    return (
        f"{1 - len(seconds) / in_full:.1%} of {in_full:,} keystrokes saved; each takes "
        f"{1000 * statistics.mean(seconds):.2f} ms, and 99% under {1000 * slowest:.2f}"
    )


def ours(model: Any) -> Suggest:
    model.suggest("")
    return lambda before, begun: [
        found.word for found in model.suggest(" ".join([*before, begun]), SHOWN)
    ]


def four_gram(arpa: Path, vocabulary: list[str]) -> Suggest:
    """KenLM cannot list what may follow, so every word is tried when a word begins."""
    import kenlm

    model = kenlm.Model(str(arpa))
    words = sorted(vocabulary)
    scores = np.zeros(len(words))

    def suggest(before: list[str], begun: str) -> list[str]:
        if not begun:
            state, after = kenlm.State(), kenlm.State()
            model.BeginSentenceWrite(state)
            for word in before:
                model.BaseScore(state, word, after)
                state, after = after, state
            scores[:] = [model.BaseScore(state, word, after) for word in words]
        first = bisect.bisect_left(words, begun)
        end = bisect.bisect_left(words, begun + chr(0x10FFFF))
        return [words[first + place] for place in highest(scores[first:end], SHOWN)]

    return suggest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    runs = parser.parse_args().runs
    print(describe_machine("onnxruntime", "kenlm"))
    model = jaxlm.load(runs[0])
    train, valid = (
        spelt_lines(model._origin.own_text.split(model._processor, name))
        for name in ("train", "valid")
    )
    held_out = list(valid)
    lines = held_out[:: max(sum(map(len, held_out)) // WORDS, 1)]
    for run in runs:
        print(f"{run}: {typed(lines, ours(jaxlm.load(run)))}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        arpa = kneser_ney(map(" ".join, train), 4, Path(folder, "four.arpa"))
        print(f"KenLM: {typed(lines, four_gram(arpa, model._processor.vocabulary.words))}")


if __name__ == "__main__":
    main()
