"""Scoring lines on the CPU, beside length-batched PyTorch on the same weights; memory; and latency.

python -m benchmarks.scoring RUN FILE

RUN is an LSTM with a white-space tokenizer. FILE is repeated as needed.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import contender, describe_machine, timed
from jaxlm.text.records.decoding import read_lines

ROUNDS = 5
TORCH_BATCH_TOKENS = 768


def ours(run: str) -> Callable[[list[str]], list[float]]:
    model = jaxlm.load(run)
    return lambda lines: [line.log_prob for line in model.iter_scores(lines)]


def pytorch(weights: Path, settings: dict[str, Any]) -> Callable[[list[str]], list[float]]:
    import torch
    from safetensors.torch import load_file

    from benchmarks.torch_awd import TorchAWD

    about = json.loads(weights.with_suffix(".vocabulary.json").read_bytes())
    index = {token: i for i, token in enumerate(about["tokens"])}
    model = TorchAWD(len(about["tokens"]), settings).eval()
    model.load_state_dict(load_file(weights))

    @torch.inference_mode()
    def score(lines: list[str]) -> list[float]:
        """Lines of one length go together, so nothing is padded."""
        start = about["start_id"]
        end = about["end_id"]
        unknown = about["unknown_id"]
        rows = [
            [start, *(index.get(word, unknown) for word in line.split()), end] for line in lines
        ]
        totals = np.zeros(len(rows))
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        for length, group in itertools.groupby(order, lambda i: len(rows[i])):
            while chosen := list(itertools.islice(group, 256)):
                ids = torch.tensor([rows[i] for i in chosen]).T
                x, *_ = model(ids[:-1], [None] * settings["layers"])
                parts = zip(
                    x.flatten(0, 1).split(TORCH_BATCH_TOKENS),
                    ids[1:].flatten().split(TORCH_BATCH_TOKENS),
                    strict=True,
                )
                losses = [
                    torch.nn.functional.cross_entropy(model.decoder(h), y, reduction="none")
                    for h, y in parts
                ]
                totals[chosen] = -torch.cat(losses).view(length - 1, -1).sum(0).numpy()
        return totals.tolist()

    return score


def small_model(file: str, folder: Path) -> Callable[[int], None]:
    """A model so small that whatever grows with the input would stand out."""
    model = jaxlm.load(folder)
    lines = list(read_lines(file))

    def score(count: int) -> None:
        for _ in model.iter_scores(itertools.islice(itertools.cycle(lines), count)):
            pass

    return score


def compare_speed(run: str, lines: list[str], folder: Path) -> None:
    model = jaxlm.load(run)
    weights, *_ = model.export(folder / "lm.safetensors")
    with contender(ours, run) as a, contender(pytorch, weights, model.config.model.to_dict()) as b:
        a(lines[:300]), b(lines[:300])
        rounds = [(a(lines[part::ROUNDS]), b(lines[part::ROUNDS])) for part in range(ROUNDS)]
    gap = max(np.abs(np.subtract(mine[1], theirs[1])).max() for mine, theirs in rounds)
    mine, theirs = (len(lines) / sum(pair[side][0] for pair in rounds) for side in (0, 1))
    print(
        f"{len(lines):,} lines: "
        f"jaxlm {mine:,.0f} lines/s, PyTorch {theirs:,.0f}, ratio {mine / theirs:.2f}"
    )
    print(
        f"Peak MB: jaxlm {rounds[-1][0][2]:,.0f}, PyTorch {rounds[-1][1][2]:,.0f}. "
        f"Largest gap in a score: {gap:.1e}"
    )


def measure_memory(file: str, count: int, folder: Path) -> None:
    sizes = {
        "model.embedding_size": 8,
        "model.hidden_size": 8,
        "data.max_vocab": 1000,
        "train.max_steps": 1,
    }
    command = [
        sys.executable,
        "-m",
        "jaxlm",
        "train",
        "--config=awd",
        f"--config.data.train={file}",
        f"--workdir={folder}",
    ]
    subprocess.run(
        [*command, *(f"--config.{k}={v}" for k, v in sizes.items())],
        check=True,
        capture_output=True,
    )
    with contender(small_model, file, folder) as score:
        peaks = [
            f"{score(lines)[2]:,.0f} MB after {lines:,} lines" for lines in (count, 10 * count)
        ]
    print(f"Peak memory with a tiny model: {', '.join(peaks)}")


def measure_latency(run: str, line: str) -> None:
    command = [sys.executable, "-m", "jaxlm", "score", run]
    starts = [
        timed(
            lambda: subprocess.run(command, input=line.encode(), check=True, capture_output=True)
        )[0]
        for _ in range(4)
    ]
    print(f"One line from a warm start: {statistics.median(starts[1:]):.1f} s")
    model = jaxlm.load(run)

    def step_seconds(rows: int) -> float:
        state = model.initial_state(rows)
        tokens = np.zeros(rows, np.int32)
        return statistics.median(
            timed(lambda: np.asarray(model.step(state, tokens)[0]))[0] for _ in range(300)
        )

    print(
        ", ".join(f"step at batch {rows}: {1000 * step_seconds(rows):.1f} ms" for rows in (1, 16))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("file")
    parser.add_argument("--lines", type=int, default=100_000)
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax", "torch"))
    lines = list(itertools.islice(itertools.cycle(read_lines(arguments.file)), arguments.lines))
    with tempfile.TemporaryDirectory() as folder:
        compare_speed(arguments.run, lines, Path(folder))
        measure_memory(arguments.file, arguments.lines, Path(folder) / "small")
    measure_latency(arguments.run, lines[0])


if __name__ == "__main__":
    main()
