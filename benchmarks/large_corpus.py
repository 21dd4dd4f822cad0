"""The sentence model on millions of words, beside KenLM and an adaptive softmax in PyTorch.

python -m benchmarks.large_corpus race TEXT    bits per byte against training time
python -m benchmarks.large_corpus step         a step's time at two sizes of vocabulary

TEXT is normalised as speech. It needs `lmplz` on the path.
"""

import argparse
import contextlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxlm
from benchmarks.harness import contender, describe_machine, ratio, timed
from benchmarks.kenlm_model import kneser_ney
from benchmarks.made_up import write_corpus
from jaxlm.config.settings import DataSettings
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.batching.windows import LineWindows
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.datasets.splits import load_splits

Curve = list[tuple[float, float]]  # Each run's seconds and bits per byte.
ROUNDS = 5
STEPS = 15


def spoken(text: object, **more: Any) -> dict[str, Any]:
    return {"data.train": text, "data.normalize": "speech", "data.holdout": 0.01} | more


def splits_of(keys: dict[str, Any]) -> Any:
    return load_splits(DataSettings.of(jaxlm.get_config("sentence_lm", keys)))


def train(keys: dict[str, Any], run: Path) -> dict[str, Any]:
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    command = [sys.executable, "-m", "jaxlm", "train", "--config=sentence_lm", f"--workdir={run}"]
    subprocess.run([*command, *flags], check=True, capture_output=True)
    return RunFolder(run).read_result() or {}


def as_numbers(corpus: Corpus) -> list[str]:
    """Each line's ids. So KenLM has the same vocabulary, and learns `<unk>` as a word."""
    return [" ".join(map(str, ids.tolist())) for ids in corpus.each_line()]


def seconds_to(target: float, curve: Curve) -> float:
    """Between two runs, the figure is taken to fall with the logarithm of the time."""
    seconds, figures = np.transpose(curve[::-1])
    return math.exp(np.interp(target, figures, np.log(seconds), left=math.inf))


def race(given: argparse.Namespace, folder: Path) -> None:
    import kenlm

    from benchmarks.torch_adaptive import AdaptiveLstm

    processor, corpora = splits_of(spoken(given.text))
    sums = processor.text_sums(corpora["valid"])
    curves: dict[str, Curve] = {}

    def add(name: str, seconds: float, loss: float) -> None:
        bits = (loss + sums["spelling"]) / math.log(2) / sums["bytes"]
        curves.setdefault(name, []).append((seconds, bits))
        perplexity = math.exp(loss / corpora["valid"].size)
        print(
            f"{name}: {seconds:.0f} s, {bits:.4f} bits per byte, perplexity {perplexity:.1f}",
            flush=True,
        )

    lines = as_numbers(corpora["train"])
    seconds, arpa = timed(lambda: kneser_ney(lines, 4, folder / "four.arpa"))
    four_gram = kenlm.Model(str(arpa))
    add(
        "KenLM's 4-gram",
        seconds,
        -math.log(10) * sum(map(four_gram.score, as_numbers(corpora["valid"]))),
    )
    for minutes in given.minutes:
        result = train(spoken(given.text, **{"train.minutes": minutes}), folder / str(minutes))
        add("jaxlm", result["train_seconds"], result["valid"]["loss"] * result["valid"]["tokens"])
    for minutes in given.peer_minutes:
        model = AdaptiveLstm(len(processor.vocabulary), 128, 256, 128)
        model.fit(corpora["train"], 60 * minutes)
        add("PyTorch", 60 * minutes, model.total_loss(corpora["valid"]))
    print(json.dumps(curves))
    for name in "KenLM's 4-gram", "PyTorch":
        target = curves[name][-1][1]
        ours, theirs = (seconds_to(target, curves[side]) for side in ("jaxlm", "PyTorch"))
        print(f"To {target:.4f}: jaxlm at most {ours:.0f} s, PyTorch {theirs:.0f} s")
    plot(curves, given.out)


def plot(curves: dict[str, Curve], out: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker="o", label=name)
    axes.set(xlabel="seconds of training", ylabel="held-out bits per byte", xlim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(out, dpi=110)


def our_steps(keys: dict[str, Any]) -> Callable[[], object]:
    import jax

    from jaxlm.runs.setup import Setup
    from jaxlm.training.devices import make_devices
    from jaxlm.training.runner import Runner

    setup = Setup(jaxlm.get_config("sentence_lm", keys))
    (stage,) = setup.plan().stages
    runner = Runner(stage, setup.settings, make_devices("jit"))
    runner.start(runner.new_state(runner.new_params()))
    batches = stage.task.train_batches(0)

    def steps() -> None:
        jax.block_until_ready([runner.advance(batches, n, n, 1e-3, 0.8) for n in range(STEPS)])

    return steps


def peer_steps(keys: dict[str, Any]) -> Callable[[], object]:
    from benchmarks.torch_adaptive import AdaptiveLstm

    processor, corpora = splits_of(keys)
    model = AdaptiveLstm(len(processor.vocabulary), 256, 512, 128)
    windows = LineWindows(corpora["train"], 128, 16, False, (0, 0))

    def steps() -> None:
        for index in range(STEPS):
            model.step(windows.read(index, range(128)), 1e-3)

    return steps


def in_turns(contenders: dict[str, tuple[Any, ...]]) -> dict[str, list[float]]:
    """Each one's seconds in each round, after one to warm up."""
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(contender(*how)) for name, how in contenders.items()}
        rounds = [{name: run()[0] for name, run in runs.items()} for _ in range(1 + ROUNDS)]
    return {name: [turn[name] for turn in rounds[1:]] for name in contenders}


def step(given: argparse.Namespace, folder: Path) -> None:
    contenders: dict[str, tuple[Any, ...]] = {}
    for words in 20_000, 200_000:
        text = folder / f"{words}.txt"
        write_corpus(text, 5_000_000, words)
        keys = {"data.train": text, "data.tokenizer": "whitespace"}
        keys |= {"data.min_count": 1, "data.max_vocab": None}
        contenders |= {
            f"jaxlm, {words:,}": (our_steps, keys),
            f"PyTorch, {words:,}": (peer_steps, keys),
        }
    seconds = in_turns(contenders)
    for name, times in seconds.items():
        print(f"{name} words: {1000 * statistics.median(times) / STEPS:.0f} ms a step")
    for name in "jaxlm", "PyTorch":
        growth = ratio(seconds[f"{name}, 20,000"], seconds[f"{name}, 200,000"])
        print(f"{name}'s step takes {growth} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    parsers = {job: jobs.add_parser(job.__name__) for job in (race, step)}
    for job, own_parser in parsers.items():
        own_parser.set_defaults(job=job)
    parsers[race].add_argument("text")
    parsers[race].add_argument("--minutes", type=float, nargs="+", default=[0.25, 0.5, 1, 2])
    parsers[race].add_argument("--peer-minutes", type=float, nargs="+", default=[0.5, 1.5, 5])
    parsers[race].add_argument("--out", type=Path, default=Path("bits-per-byte.png"))
    given = parser.parse_args()
    print(describe_machine("jax", "torch"))
    with tempfile.TemporaryDirectory() as folder:
        given.job(given, Path(folder))


if __name__ == "__main__":
    main()
