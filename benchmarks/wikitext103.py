"""The peak memory of the wikitext103 preset at its full vocabulary: a few steps, a validation and a
checkpoint.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxlm
from benchmarks.harness import contender, describe_machine
from benchmarks.made_up import write_corpus

WORDS = 267_735 - 2  # The published count includes <unk> and <eos>.
KEYS = {"data.min_count": 1, "train.max_steps": 3, "train.accumulation": 4}


def train(folder: Path) -> Callable[[], dict[str, Any]]:
    text = folder / "train.txt"
    keys = KEYS | {"data.train": text, "data.valid": text.read_text()[:10_000].splitlines()}
    return lambda: jaxlm.train(jaxlm.get_config("awd:wikitext103", keys), folder / "run")


def main() -> None:
    print(describe_machine("jax"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXLM_CACHE"] = folder
        write_corpus(Path(folder, "train.txt"), 2_000_000, WORDS)
        with contender(train, Path(folder)) as run:
            _, result, megabytes = run()
    print(
        f"{result['params']:,} parameters, {result['steps']} steps, "
        f"{megabytes / 1000:.1f} GB at the peak"
    )


if __name__ == "__main__":
    main()
