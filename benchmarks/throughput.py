"""Scoring raw text: words a second, one line's time, and the time to start from the shell.

python -m benchmarks.throughput RUN [--text FILE] [--before CHECKOUT OLD_RUN] [--peers]

RUN was trained with `data.normalize=speech`. FILE is raw text, by default RUN's own, and each turn
reads other lines of it. CHECKOUT is another version of jaxlm, which scores OLD_RUN beside this one.
The peers are KenLM, which needs `lmplz` on the path, and PyTorch.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import contender, describe_machine, ratio, timed

ROUNDS = 5
TURN_WORDS = 100_000
LINE = "It was late, and she had never before seen so strange a letter from her aunt."
_HERE = Path(__file__).resolve().parent.parent
Work = Callable[[list[str]], object]


class Form(NamedTuple):
    """A run folder or an export, and the version of jaxlm that reads it."""

    checkout: Path
    folder: Path

    def command(self, *words: object, stdin: str = "") -> None:
        subprocess.run(
            [sys.executable, "-m", "jaxlm", *map(str, words)],
            input=stdin.encode(),
            cwd=self.checkout,
            env=os.environ | {"PYTHONPATH": str(self.checkout)},
            check=True,
            capture_output=True,
        )

    def in_int8(self, out: Path) -> "Form":
        self.command("export", self.folder, out, "--format=portable", "--int8")
        return self._replace(folder=out)


def ours(form: Form) -> Work:
    """This file imports jaxlm only in functions, so that a contender can choose its version."""
    sys.path.insert(0, str(form.checkout))
    import jaxlm

    model = jaxlm.load(form.folder)
    return lambda lines: sum(line.log_prob for line in model.iter_scores(lines))


def ken(arpa: Path) -> Work:
    import kenlm

    model = kenlm.Model(str(arpa))
    return lambda lines: sum(map(model.score, lines))


def pytorch(run: Path, turns: list[list[str]]) -> Work:
    """The run's sizes under `AdaptiveLogSoftmaxWithLoss`. Its ids are ready beforehand."""
    import jaxlm
    from benchmarks.torch_adaptive import AdaptiveLstm
    from jaxlm.config.settings import DataSettings
    from jaxlm.text.records.sources import Source

    model = jaxlm.load(run)
    sizes = model.config.model.embedding_size, model.config.model.hidden_size
    peer = AdaptiveLstm(len(model.tokens), *sizes, 128)
    data = DataSettings.of(model.config)
    corpora = {tuple(lines): model._processor.corpus(Source(lines, data)) for lines in turns}
    return lambda lines: peer.total_loss(corpora[tuple(lines)])


def turns_of(text: str) -> list[list[str]]:
    """Lines from all over the text, for a warm-up and then each round. None is in two turns."""
    from jaxlm.text.records.decoding import read_lines

    lines = list(filter(str.strip, read_lines(text)))
    words = sum(len(line.split()) for line in lines)
    stride = max(words // TURN_WORDS, 1 + ROUNDS)
    return [lines[first::stride] for first in range(1 + ROUNDS)]


def compare(name: str, seconds: dict[str, list[float]]) -> str:
    """How many times as fast a form of this version is as each of the others."""
    if name not in ("int8", "run"):
        return ""
    others = [other for other in (f"{name} before", "PyTorch", "KenLM") if other in seconds]
    ratios = [f"{ratio(seconds[name], seconds[other])} times {other}" for other in others]
    return "".join(f"; {one}" for one in ratios)


def race(forms: dict[str, Form], given: argparse.Namespace, folder: Path) -> None:
    from benchmarks.kenlm_model import four_gram
    from jaxlm.text.tokenizers.rules import as_spoken

    trained_on = json.loads((given.run / "config.json").read_bytes())["data"]["train"]
    turns = turns_of(given.text or trained_on)
    spoken = [list(map(as_spoken, lines)) for lines in turns]
    words = [sum(len(line.split()) for line in lines) for lines in spoken][1:]
    entries: dict[str, tuple[Any, ...]] = {name: (ours, form) for name, form in forms.items()}
    if given.peers:
        entries["PyTorch"] = pytorch, given.run, turns
        entries["KenLM"] = ken, four_gram(trained_on, folder / "four.arpa")
    seconds: dict[str, list[float]] = {name: [] for name in entries}
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(contender(*entry)) for name, entry in entries.items()}
        for raw, normalised in zip(turns, spoken, strict=True):
            for name, run in runs.items():
                seconds[name].append(run(normalised if name == "KenLM" else raw)[0])
        seconds = {name: times[1:] for name, times in seconds.items()}
        print(f"{sum(words):,} words in {sum(map(len, turns[1:])):,} lines")
        for name, times in seconds.items():
            speed = statistics.median(
                count / time for count, time in zip(words, times, strict=True)
            )
            print(f"{name}: {speed:,.0f} words/s{compare(name, seconds)}", flush=True)
        for name in forms:
            one = statistics.median(runs[name]([LINE])[0] for _ in range(200))
            print(f"{name}: one line of {len(LINE.split())} words in {1000 * one:.2f} ms")


def from_the_shell(forms: dict[str, Form]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in forms}
    for _ in range(1 + ROUNDS):
        for name, form in forms.items():
            start = functools.partial(form.command, "score", form.folder, stdin=f"{LINE}\n")
            seconds[name].append(timed(start)[0])
    seconds = {name: times[1:] for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s from the shell{compare(name, seconds)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=os.path.abspath)
    parser.add_argument("--text")
    parser.add_argument("--before", nargs=2, type=os.path.abspath, metavar=("CHECKOUT", "OLD_RUN"))
    parser.add_argument("--peers", action="store_true")
    given = parser.parse_args()
    given.run = Path(given.run)
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("onnxruntime", "torch"), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        forms = {"run": Form(_HERE, given.run)}
        forms["int8"] = forms["run"].in_int8(Path(folder, "int8"))
        if given.before:
            forms["run before"] = Form(*map(Path, given.before))
            forms["int8 before"] = forms["run before"].in_int8(Path(folder, "int8-before"))
        race(forms, given, Path(folder))
        from_the_shell(forms)


if __name__ == "__main__":
    main()
