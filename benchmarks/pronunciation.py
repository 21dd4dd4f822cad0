"""The error rates of the `seq2seq:g2p` preset, for several seeds.

python -m benchmarks.pronunciation FOLDER

FOLDER has one language's train, dev and test files of SIGMORPHON 2020.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import contender, describe_machine

SHOWN = [
    (split, f"{unit}_error_rate") for split in ("valid", "test") for unit in ("word", "symbol")
]


def trainer(data: Path, seed: int, run: Path) -> Callable[[], Any]:
    def work() -> tuple[dict[str, Any], float]:
        """Each run starts with empty caches, so its time includes compiling."""
        with tempfile.TemporaryDirectory() as cache:
            os.environ["JAXLM_CACHE"] = cache
            result = jaxlm.train(
                jaxlm.get_config("seq2seq:g2p", {"data.dir": data, "seed": seed}), run
            )
        return result, time.process_time()

    return work


def describe(rates: list[float]) -> str:
    return ", ".join(
        f"{split} {name} {rate:.2f}" for (split, name), rate in zip(SHOWN, rates, strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, help="a folder to keep the runs in")
    arguments = parser.parse_args()
    rows = []
    print(describe_machine("jax"), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            with contender(
                trainer, arguments.data, seed, Path(arguments.runs or scratch, f"seed-{seed}")
            ) as train:
                seconds, (result, busy), _ = train()
            rows.append([result[split][name] for split, name in SHOWN])
            print(
                f"seed {seed}: {describe(rows[-1])}; "
                f"{seconds:,.0f} s, and {busy:,.0f} s of CPU time",
                flush=True,
            )
    print(f"mean: {describe(list(map(statistics.mean, zip(*rows, strict=True))))}")


if __name__ == "__main__":
    main()
