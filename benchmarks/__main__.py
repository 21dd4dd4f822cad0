"""The benchmarks that need only the public corpora, which DATA holds: python -m benchmarks DATA

Training uses a GPU if there is one. The benchmarks that are about CPUs stay on the CPU.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def commands(data: Path, runs: Path) -> dict[str, list[list[str]]]:
    """Each benchmark's commands, after any that train the model which it needs."""

    def train(config: str, *keys: str) -> list[str]:
        return [
            "jaxlm",
            "train",
            f"--config={config}",
            *(f"--config.{k}" for k in keys),
            f"--workdir={runs / config}",
        ]

    steps = {
        "train_step": ([], []),
        "time_to_perplexity": ([], [data / "ptb"]),
        "scoring": (
            [train("sentence_lm", f"data.dir={data / 'ptb'}", "train.max_steps=20")],
            [runs / "sentence_lm", data / "ptb/ptb.train.txt.gz"],
        ),
        "token_cache": ([], []),
        "word_vectors": ([], [data]),
        "translation": (
            [train("seq2seq", f"data.dir={data / 'multi30k'}", "data.source=de", "data.target=en")],
            [runs / "seq2seq"],
        ),
        "pronunciation": ([], [data / "g2p"]),
        "classification": ([], [data]),
        "updating": ([], [data / "banking77", runs / "updating"]),
        "ngram_fit": ([], [data / "banking77"]),
        "first_fit": ([], [data]),
    }
    found = {
        name: [*first, [f"benchmarks.{name}", *map(str, words)]]
        for name, (first, words) in steps.items()
    }
    stream = runs / "awd"
    text = data / "ptb/ptb.train.txt.gz"
    jobs: list[list[object]] = [["cost", stream], ["score", stream, text], ["memory", stream, text]]
    jobs += [
        ["start", stream, "the market fell"],
        ["cost", runs / "seq2seq"],
        ["translate", runs / "seq2seq"],
    ]
    keys = f"data.dir={data / 'ptb'}", "train.epochs=1", "model.context=false"
    models = [train("awd", *keys), *steps["translation"][0]]
    return found | {
        "portable": [*models, *(["benchmarks.portable", *map(str, words)] for words in jobs)]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=commands(Path(), Path()))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as runs:
        for name, steps in commands(arguments.data, Path(runs)).items():
            for words in steps if name in (arguments.only or [name]) else []:
                print(f"\npython -m {shlex.join(words)}", flush=True)
                subprocess.run([sys.executable, "-m", *words], check=True)


if __name__ == "__main__":
    main()
