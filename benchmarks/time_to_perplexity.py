"""The time to a validation perplexity: our default beside the published recipe in PyTorch, at the
same size.

python -m benchmarks.time_to_perplexity FOLDER

FOLDER holds Penn Treebank. A GPU is used if found. Each side
starts in a new process with empty caches, and its time runs from there.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import describe_machine, torch_device
from jaxlm.config.settings import DataSettings
from jaxlm.store.progress import Cursor
from jaxlm.text.batching.windows import even_windows, training_windows
from jaxlm.text.datasets.splits import load_splits

Curve = list[tuple[float, float]]  # (seconds, perplexity) after each epoch.
# The paper's shape, with our default's parameters.
SIZE = {"embedding_size": 256, "hidden_size": 656, "layers": 2}


def published_recipe(
    folder: str, rate: float, drop_mult: float, target: float, epochs: int
) -> None:
    """Clipped SGD with NT-ASGD, at the paper's batch, window lengths, penalties and decay."""
    import torch

    from benchmarks.torch_awd import TorchAWD

    paper = jaxlm.get_config("awd:ptb", {"data.dir": folder})
    device = torch_device()
    settings = {
        key: value * drop_mult if key.endswith("dropout") else value
        for key, value in paper.model.items()
    }
    settings |= SIZE
    processor, corpora = load_splits(DataSettings.of(paper), wanted=("train", "valid"))
    torch.manual_seed(0)
    model = TorchAWD(len(processor.vocabulary), settings).to(device)
    cursor = Cursor()
    average = None
    optimizer = torch.optim.SGD(
        model.parameters(), rate, weight_decay=paper.optim.weight_decay, fused=True
    )

    def losses(model: Any, windows: Any) -> Any:
        state = [None] * SIZE["layers"]
        for index, (rows, _) in enumerate(windows.shapes):
            batch = windows.read(index, range(rows))
            length = int(batch["lengths"].min())
            if length:
                ids = torch.from_numpy(
                    np.stack([batch["inputs"].T, batch["targets"].T])[:, :length]
                ).long()
                *found, state = model.losses(*ids.to(device, non_blocking=True), state)
                yield length, *found

    for epoch in range(1, epochs + 1):
        windows = training_windows(
            corpora["train"], paper.train.batch_size, paper.train.bptt, True, False, 0, epoch
        )
        for length, _, loss in losses(model.train(), windows):
            if length > 1:
                optimizer.param_groups[0]["lr"] = rate * length / paper.train.bptt
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), paper.optim.clip, foreach=True)
                optimizer.step()
            if average is not None:
                average.update_parameters(model)
        with torch.no_grad():
            found = list(
                losses(
                    (average.module if average else model).eval(),
                    even_windows(corpora["valid"], 10, 70, False),
                )
            )
        cursor.scores.append(
            float(sum(n * loss for n, loss, _ in found) / sum(n for n, *_ in found))
        )
        print(
            f"Epoch {epoch}: perplexity {math.exp(cursor.scores[-1]):.2f}",
            file=sys.stderr,
            flush=True,
        )
        if math.exp(cursor.scores[-1]) <= target:
            return
        if average is None and cursor.stalled(5):
            average = torch.optim.swa_utils.AveragedModel(model)


def watch(*words: Any, limit: float = math.inf) -> Curve:
    """Runs Python with these words, until it ends or an epoch ends after `limit` seconds."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, *(str(word).replace("RUN", f"{cache}/run") for word in words)]
        start = time.perf_counter()
        curve = []
        lines = []
        process = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"JAXLM_CACHE": cache},
        )
        for line in process.stderr or ():
            lines.append(line)
            found = re.match(r"Epoch .*perplexity ([\d.e+]+)", line)
            if found:
                curve.append((round(time.perf_counter() - start, 1), float(found[1])))
                if curve[-1][0] > limit:
                    process.kill()
                    process.wait()
                    return curve
        if process.wait():
            sys.exit("".join(lines))
    return curve


def seconds_to(target: float, curve: Curve) -> float:
    return next((seconds for seconds, perplexity in curve if perplexity <= target), math.inf)


def verdict(mine: Curve, theirs: Curve, target: float) -> str:
    ours = seconds_to(target, mine)
    peers = seconds_to(target, theirs)
    if math.isinf(ours):
        return f"jaxlm did not reach {target:g}"
    start = f"Seconds to {target:g}: jaxlm {ours:,.0f}, PyTorch"
    if math.isinf(peers):
        seconds, perplexity = theirs[-1]
        return (
            f"{start} still at {perplexity:.1f} after {seconds:,.0f}, "
            f"ratio over {seconds / ours:.2f}"
        )
    return f"{start} {peers:,.0f}, ratio {peers / ours:.2f}"


def plot(curves: dict[str, Curve], target: float, out: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker="o", markersize=3, label=name)
    axes.axhline(target, color="grey", linestyle=":")
    axes.set(
        xlabel="seconds from the start of the process",
        ylabel="validation perplexity",
        xlim=0,
        ylim=(70, 200),
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--target", type=float, default=90)
    parser.add_argument("--rate", type=float, default=20, help="PyTorch's")
    parser.add_argument(
        "--drop-mult", type=float, default=0.5, help="times the paper's dropouts, for PyTorch"
    )
    parser.add_argument("--epochs", type=int, default=100, help="the most that PyTorch may take")
    parser.add_argument(
        "--give-up",
        type=float,
        default=5,
        help="stop PyTorch after this many times our time; or inf",
    )
    parser.add_argument("--out", type=Path, default=Path("time-to-perplexity.png"))
    parser.add_argument(
        "--peer-only", action="store_true", help="just train PyTorch, as when tuning it"
    )
    given = parser.parse_args()
    if given.peer_only:
        return published_recipe(
            given.folder, given.rate, given.drop_mult, given.target, given.epochs
        )
    print(describe_machine("jax", "torch"))
    mine = watch(
        "-m", "jaxlm", "train", "--config=awd", f"--config.data.dir={given.folder}", "--workdir=RUN"
    )
    limit = given.give_up * min(seconds_to(given.target, mine), mine[-1][0])
    theirs = watch("-m", "benchmarks.time_to_perplexity", *sys.argv[1:], "--peer-only", limit=limit)
    curves = {"jaxlm's default": mine, "the published recipe, in PyTorch": theirs}
    print(json.dumps(curves))
    plot(curves, given.target, given.out)
    print(verdict(mine, theirs, given.target))


if __name__ == "__main__":
    main()
