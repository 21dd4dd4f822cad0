"""The translator's training step and beam search, beside the same model in PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import Bench, Figures, race, ratio
from jaxlm.text.datasets.pairs import spelt_lines

STEPS = 20
ROUNDS = 3
BEAM = 5
TORCH_LINES = 64  # In a batch of the search.


def open_run(run: Path) -> tuple[Any, Any]:
    from jaxlm.runs.setup import Setup

    model = jaxlm.load(run)
    return model, Setup(model.config).system.prepare(run).stages[0]


def ours(run: Path) -> Callable[[str], Any]:
    from jaxlm.runs.setup import Setup
    from jaxlm.training.devices import Devices
    from jaxlm.training.runner import Runner

    model, stage = open_run(run)
    runner = Runner(stage, Setup(model.config).settings, Devices())
    batches = stage.task.train_batches(0)
    runner.start(runner.new_state(model.params))
    lines = list(map(" ".join, spelt_lines(stage.task.pairs["valid"].source)))

    def work(job: str) -> Any:
        if job == "search":
            return model.translate(lines, beam=BEAM, length_penalty=1.0, replace_unknown=False)
        runner.devices.fetch(
            [runner.advance(batches, index, index, 1e-4, 0.9) for index in range(STEPS)]
        )
        return int(batches.tokens[:STEPS].sum())

    return work


def pytorch(run: Path) -> Callable[[str], Any]:
    import torch

    from benchmarks.torch_translator import TorchTranslator

    model, stage = open_run(run)
    config = model.config
    searcher = stage.task.searcher
    batches = stage.task.train_batches(0)
    learner, fixed = (
        TorchTranslator(model.params, config.model.to_dict()).train(mode) for mode in (True, False)
    )
    optimizer = torch.optim.AdamW(
        learner.parameters(), 1e-4, (0.9, 0.98), weight_decay=0.1, fused=True
    )
    lines = list(map(" ".join, spelt_lines(stage.task.pairs["valid"].source)))
    source, target = searcher.processors

    def search() -> list[str]:
        ids = [searcher.framed(source.vocabulary.encode(line.split())) for line in lines]
        order = np.argsort([len(line) for line in ids]).tolist()
        found: dict[int, Any] = {}
        for start in range(0, len(order), TORCH_LINES):
            chosen = order[start : start + TORCH_LINES]
            limits = [searcher.limit(len(ids[index]) - 1) for index in chosen]
            found |= dict(
                zip(
                    chosen,
                    fixed.search([ids[i] for i in chosen], limits, target.vocabulary, BEAM),
                    strict=True,
                )
            )
        return [" ".join(target.tokens(found[index])) for index in range(len(lines))]

    def work(job: str) -> Any:
        if job == "search":
            return search()
        for index in range(STEPS):
            batch = batches.read(index, range(batches.shapes[index, 0]))
            tensors = {name: torch.tensor(x[batch["lengths"] > 0]) for name, x in batch.items()}
            optimizer.zero_grad()
            learner.loss(tensors, config.train.label_smoothing).backward()
            torch.nn.utils.clip_grad_norm_(learner.parameters(), config.optim.clip, foreach=True)
            optimizer.step()
        return int(batches.tokens[:STEPS].sum())

    return work


def measure(bench: Bench) -> Figures:
    run = bench.run("translator")
    rows = [["job", "jaxlm", "PyTorch", "speed ratio"]]
    for job, title in ("train", "training, in target tokens"), ("search", "beam search, in lines"):
        mine, theirs = race({"a": (ours, run), "b": (pytorch, run)}, [job] * (1 + ROUNDS)).values()
        amount = mine.results[0] if job == "train" else len(mine.results[0])
        speeds = (f"{amount / side.median:,.0f}" for side in (mine, theirs))
        rows.append([f"{title} a second", *speeds, ratio(mine.seconds, theirs.seconds)])
    return Figures({"translation": rows})
