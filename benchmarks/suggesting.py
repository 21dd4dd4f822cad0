"""The keystrokes that three suggestions save, beside a KenLM 4-gram's, and the time for each."""

import bisect
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import Bench, Figures
from benchmarks.kenlm_model import beside_novels
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.ranking import highest

SHOWN = 3
WORDS = 3000
Suggest = Callable[[list[str], str], list[str]]  # From the words so far, and the letters since.


def typed(lines: list[list[str]], suggest: Suggest) -> list[str]:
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
    times = np.mean(seconds), np.quantile(seconds, 0.99)
    return [f"{1 - len(seconds) / in_full:.1%}", *(f"{1000 * time:.2f}" for time in times)]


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


def measure(bench: Bench) -> Figures:
    model = jaxlm.load(bench.run("one-minute"))
    held_out = list(spelt_lines(model._validation_text()))
    lines = held_out[:: sum(map(len, held_out)) // WORDS]
    rows = [["model", "keystrokes saved", "mean ms", "99th percentile"]]
    for name in "one-minute", "default":
        rows.append([name, *typed(lines, ours(jaxlm.load(bench.run(name))))])
    peer = four_gram(beside_novels(bench), model._processor.vocabulary.words)
    rows.append(["KenLM", *typed(lines, peer)])
    headline = ["three word suggestions: keystrokes saved", rows[2][1], f"KenLM: {rows[3][1]}"]
    return Figures({"suggesting": rows}, [headline])
