"""Scoring raw text, beside KenLM and PyTorch."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import Bench, Figures, race, ratio
from benchmarks.kenlm_model import beside_novels, held_out_bits
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.tokenizers.rules import as_spoken

ROUNDS = 5
STRIDE = 50  # A turn reads one line in so many.
Turns = list[list[str]]
Work = Callable[[int], object]


def ours(folder: Path, turns: Turns) -> Work:
    model = jaxlm.load(folder)
    return lambda turn: sum(line.log_prob for line in model.iter_scores(turns[turn]))


def ken(arpa: Path, spoken: Turns) -> Work:
    import kenlm

    model = kenlm.Model(str(arpa))
    return lambda turn: sum(map(model.score, spoken[turn]))


def pytorch(run: Path, turns: Turns) -> Work:
    """The run's sizes under `AdaptiveLogSoftmaxWithLoss`. Its ids are ready beforehand."""
    from benchmarks.torch_adaptive import AdaptiveLstm

    model = jaxlm.load(run)
    sizes = model.config.model.embedding_size, model.config.model.hidden_size
    peer = AdaptiveLstm(len(model.tokens), *sizes, 128)
    corpora = [model._text_to_measure([lines]) for lines in turns]
    return lambda turn: peer.total_loss(corpora[turn])


def measure(bench: Bench) -> Figures:
    lines = list(filter(str.strip, read_lines(bench.data / "novels/novels.txt.xz")))
    turns = [lines[first::STRIDE] for first in range(1 + ROUNDS)]
    spoken = [list(map(as_spoken, some)) for some in turns]
    words = [len(" ".join(some).split()) for some in spoken[1:]]
    arpa = beside_novels(bench)
    entries: dict[str, tuple[Any, ...]] = {"KenLM": (ken, arpa, spoken)}
    for name in "one-minute", "default":
        entries[f"{name}, run folder"] = ours, bench.run(name), turns
        entries[f"{name}, int8 export"] = ours, bench.int8(name), turns
        entries[f"{name}, PyTorch"] = pytorch, bench.run(name), turns
    found = race(entries, range(1 + ROUNDS))
    speeds = {
        name: statistics.median(
            count / time for count, time in zip(words, own.seconds, strict=True)
        )
        for name, own in found.items()
    }
    axis = "words scored a second"
    default = jaxlm.load(bench.run("default"))
    held_out = list(map(" ".join, spelt_lines(default._validation_text())))
    points = [(axis, "KenLM", speeds["KenLM"], held_out_bits(arpa, default))]
    rows = [["model", "words a second", "speed ratio to PyTorch", "KenLM's lead", "MB"]]
    for name, own in found.items():
        size, _, form = name.partition(", ")
        against = ratio(own.seconds, found[f"{size}, PyTorch"].seconds) if form else ""
        lead = f"{speeds['KenLM'] / speeds[name]:.0f}"
        rows.append(
            [name, f"{round(speeds[name], -2):,.0f}", against, lead, f"{own.megabytes:,.0f}"]
        )
        if form in ("run folder", "int8 export"):
            bits = jaxlm.load(entries[name][1]).eval(held_out)["bits_per_byte"]
            series = "jaxlm" if form == "run folder" else "jaxlm, int8"
            points.append((axis, series, speeds[name], bits))
    small, large = (speeds[f"{name}, int8 export"] for name in ("one-minute", "default"))
    headline = [
        "scoring with their int8 exports: words a second",
        f"{round(small, -3):,.0f}; {round(large, -3):,.0f}",
        f"KenLM: {speeds['KenLM'] / small:.0f} and {speeds['KenLM'] / large:.0f} times as many",
    ]
    return Figures({"scoring": rows}, [headline], points)
