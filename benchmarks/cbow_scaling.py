"""How CBOW's step time goes with the vocabulary, and its memory with the corpus."""

import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

import jaxlm
from benchmarks.harness import contender, describe_machine
from benchmarks.made_up import write_corpus

STEPS = 10
ROUNDS = 7


def steps(text: Path, kernel: bool, only_commonest: int | None) -> Callable[[], None]:
    """`only_commonest` folds every id into that many rows, so that a larger table meets no more
    cache misses.
    """
    from jaxlm.runs.setup import Setup
    from jaxlm.training.devices import Devices
    from jaxlm.training.runner import Runner

    config = jaxlm.get_config(
        "cbow", {"data.train": text, "data.min_count": 1, "parallel.kernel": kernel}
    )
    setup = Setup(config)
    with setup.tracing():
        stage = setup.plan().stages[0]
    runner = Runner(stage, setup.settings, Devices())
    batches = stage.task.train_batches(0)
    runner.start(runner.new_state(runner.new_params()))
    read = [batches.read(index, range(batches.shapes[index, 0])) for index in range(STEPS)]
    if only_commonest:
        read = [
            batch | {name: batch[name] % only_commonest for name in ("ids", "negatives")}
            for batch in read
        ]
    batches.read = lambda index, rows: read[index]  # type: ignore[method-assign]

    def run() -> None:
        runner.devices.fetch(
            [runner.advance(batches, index, index, 0.01, 0) for index in range(STEPS)]
        )

    return run


def training(text: Path) -> Callable[[], float]:
    def run() -> float:
        """The peak of private memory.

        The system may drop the token cache's mapped pages, so they are left out.
        """
        process = psutil.Process()
        peaks = []

        def watch() -> None:
            while True:
                memory = process.memory_info()
                peaks.append(memory.rss - getattr(memory, "shared", 0))
                time.sleep(0.02)

        threading.Thread(target=watch, daemon=True).start()
        keys = {"data.train": text, "data.min_count": 1, "train.epochs": 1}
        jaxlm.train(jaxlm.get_config("cbow", keys), text.with_suffix(".run"))
        return max(peaks) / 1e6

    return run


def main() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXLM_CACHE"] = folder
        small = Path(folder, "small.txt")
        large = Path(folder, "large.txt")
        write_corpus(small, 5_000_000, 25_000)
        write_corpus(large, 5_000_000, 250_000)
        print("step\tms at 25,000 words\tat 250,000\tat 250,000, touching 25,000")
        for kernel in (True, False):
            with (
                contender(steps, small, kernel, None) as a,
                contender(steps, large, kernel, None) as b,
                contender(steps, large, kernel, 25_000) as c,
            ):
                rounds = [(a()[0], b()[0], c()[0]) for _ in range(1 + ROUNDS)][1:]
            medians = (
                f"{1000 * statistics.median(times) / STEPS:.1f}"
                for times in zip(*rounds, strict=True)
            )
            print("kernel" if kernel else "pure JAX", *medians, sep="\t", flush=True)
        for tokens in (5_000_000, 50_000_000):
            text = Path(folder, f"{tokens}.txt")
            write_corpus(text, tokens, 25_000)
            with contender(training, text) as run:
                print(
                    f"An epoch of {tokens:,} tokens: "
                    f"{run()[1]:,.0f} MB of private memory at the peak",
                    flush=True,
                )


if __name__ == "__main__":
    main()
