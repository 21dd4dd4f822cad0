"""Portable exports: what int8 costs, and their speed, memory and time to start.

Times are CPU seconds.

python -m benchmarks.portable cost RUN [FILE]      any run; a classifier needs a table of test texts
python -m benchmarks.portable score RUN FILE       an LSTM with a white-space tokenizer
python -m benchmarks.portable memory RUN FILE
python -m benchmarks.portable translate RUN        the default translator
python -m benchmarks.portable start RUN LINE

For score and memory, FILE is repeated as needed.
"""

import argparse
import contextlib
import functools
import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky
import numpy as np

import jaxlm
from benchmarks import scoring, translation
from benchmarks.harness import contender, describe_machine, ratio
from jaxlm.config.settings import DataSettings
from jaxlm.files import files_in
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.records.decoding import read_lines
from jaxlm.text.records.sources import Source

ROUNDS = 5
RUN_COMMANDS = {
    "awd": "score",
    "sentence_lm": "score",
    "classifier": "classify",
    "seq2seq": "translate",
}


def _clocked(prepare: Callable[..., Any], *arguments: Any) -> Callable[[Any], tuple[float, Any]]:
    work = prepare(*arguments)

    def clocked(request: Any) -> tuple[float, Any]:
        start = time.process_time()
        result = work(request)
        return time.process_time() - start, result

    return clocked


def race(
    entries: dict[str, tuple[Any, ...]], warm_up: Any, requests: list[Any]
) -> dict[str, list[Any]]:
    """The contenders take each request in turn.

    Prints how the first compares, and returns each one's results.
    """
    with contextlib.ExitStack() as stack:
        runs = {
            name: stack.enter_context(contender(_clocked, *entry))
            for name, entry in entries.items()
        }
        _, *rounds = (
            {name: run(request) for name, run in runs.items()} for request in (warm_up, *requests)
        )
    seconds = {name: [turn[name][1][0] for turn in rounds] for name in entries}
    results = {name: [line for turn in rounds for line in turn[name][1][1]] for name in entries}
    for name in entries:
        speed = len(results[name]) / sum(seconds[name])
        lead = ratio(next(iter(seconds.values())), seconds[name])
        print(
            f"{name}: {speed:,.0f} lines a CPU second, {rounds[-1][name][2]:,.0f} MB; "
            f"int8's speed ratio {lead}"
        )
    return results


def _plain_script(*arguments: Any) -> Any:
    from benchmarks.onnx_scorer import plain_onnxruntime

    return plain_onnxruntime(*arguments)


def _repeated(file: str, count: int) -> Any:
    return itertools.islice(itertools.cycle(read_lines(file)), count)


def score(model: Any, int8: Path, given: argparse.Namespace) -> None:
    lines = list(_repeated(given.text, given.lines))
    settings = model.config.model.to_dict()
    weights, *_ = model.export(int8.with_name("lm.safetensors"))
    entries: dict[str, tuple[Any, ...]] = {
        "int8": (scoring.ours, int8),
        "PyTorch": (scoring.pytorch, weights, settings),
    }
    entries["a plain onnxruntime int8 script"] = _plain_script, weights, settings, loky.cpu_count()
    results = race(entries, lines[:300], [lines[part::ROUNDS] for part in range(ROUNDS)])
    for name, totals in results.items():
        print(
            f"{name}: a line's score is "
            f"{np.abs(np.subtract(totals, results['PyTorch'])).mean():.4f} from PyTorch's"
        )


def memory(model: Any, int8: Path, given: argparse.Namespace) -> None:
    """Of the command, with its input on a pipe."""
    script = (
        "from benchmarks.harness import peak_megabytes; "
        "from jaxlm.cli import main; import sys; main(); "
    )
    command = [
        sys.executable,
        "-c",
        f"{script}print(round(peak_megabytes()), file=sys.stderr)",
        "score",
        str(int8),
    ]
    for count in (given.lines, 10 * given.lines):
        text = "".join(f"{line}\n" for line in _repeated(given.text, count))
        done = subprocess.run(
            command, input=text, check=True, capture_output=True, encoding="utf-8"
        )
        print(
            f"{done.stderr.split()[-1]} MB after {len(done.stdout.splitlines()):,} lines",
            flush=True,
        )


def _translator(folder: Path, lines: list[str]) -> Callable[[str], list[str]]:
    model = jaxlm.load(folder)
    return lambda _: model.translate(
        lines, beam=translation.BEAM, length_penalty=1.0, replace_unknown=False
    )


def translate(model: Any, int8: Path, given: argparse.Namespace) -> None:
    lines = list(
        map(" ".join, spelt_lines(translation.open_run(given.run)[1].task.pairs["valid"].source))
    )
    entries: dict[str, tuple[Any, ...]] = {"int8": (_translator, int8, lines)}
    entries |= {
        "the run": (_translator, given.run, lines),
        "PyTorch": (translation.pytorch, given.run),
    }
    race(entries, "search", ["search"] * ROUNDS)


def _test_figure(model: Any, file: str | None) -> Callable[[Any], tuple[float, list[Any]]]:
    """A function from any form of this model to its figure on the test text, and its answers."""
    data = DataSettings.of(model.config)
    if model.config.task == "classifier":
        rows = list(Source(file, data).records())
        texts = [" ".join(map(str, row.fields)) for row in rows]
        truth = [row.labels[0] for row in rows]

        def accuracy(form: Any) -> tuple[float, list[Any]]:
            labels = [found.label for found in form.classify(texts)]
            return 100 * statistics.mean(map(str.__eq__, labels, truth)), labels

        return accuracy
    if model.config.task == "seq2seq":
        from sacrebleu import corpus_bleu

        sources, references = (
            list(map(" ".join, spelt_lines(side))) for side in model._find_pairs(data, ())
        )
        return lambda form: (
            corpus_bleu(found := form.translate(sources), [references], force=True).score,
            found,
        )
    lines = list(map(" ".join, spelt_lines(model._text_to_measure(()))))

    def perplexity(form: Any) -> tuple[float, list[Any]]:
        scores = form.score(lines)
        total = sum(line.log_prob for line in scores)
        count = sum(len(line.tokens) for line in scores)
        return float(np.exp(-total / count)), [line.log_probs for line in scores]

    return perplexity


def cost(model: Any, int8: Path, given: argparse.Namespace) -> None:
    judge = _test_figure(model, given.text)
    exact = int8.with_name("float32")
    model.export(exact, "portable")
    figure, wanted = judge(model)
    print(f"The run: {figure:.2f} on {len(wanted):,} test lines")
    for folder in (exact, int8):
        figure, found = judge(jaxlm.load(folder))
        if isinstance(found[0], str):
            gap = f"{sum(map(str.__ne__, found, wanted))} lines differ"
        else:
            gap = (
                "a token's log-probability differs by at most "
                f"{np.abs(np.hstack(found) - np.hstack(wanted)).max():.1e}"
            )
        megabytes = sum(file.stat().st_size for file in files_in(folder).values()) / 1e6
        print(f"{folder.name}: {figure:.2f}, {megabytes:.2f} MB; {gap}")


def _one_line(verb: str, line: str, folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "jaxlm", verb, str(folder)]
    subprocess.run(command, input=f"{line}\n".encode(), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start(model: Any, int8: Path, given: argparse.Namespace) -> None:
    model.export(int8.with_name("float32"), "portable")
    ways = {"float32": int8.with_name("float32"), "int8": int8, "the run": Path(given.run)}
    one_line = functools.partial(_one_line, RUN_COMMANDS[model.config.task], given.text)
    rounds = np.array([[one_line(way) for way in ways.values()] for _ in range(1 + ROUNDS)])[1:]
    for name, seconds in zip(ways, rounds.T, strict=True):
        share = ratio(rounds[:, 0].tolist(), seconds.tolist())
        print(f"{name}: {np.median(seconds):.2f} s; as a share of the first, {share}")


def main() -> None:
    jobs = {job.__name__: job for job in (cost, score, memory, translate, start)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("run")
    parser.add_argument("text", nargs="?")
    parser.add_argument("--lines", type=int, default=100_000)
    given = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    print(describe_machine("jax", "torch", "onnxruntime"), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        model = jaxlm.load(given.run)
        int8 = Path(folder, "int8")
        model.export(int8, "portable", int8=True)
        jobs[given.job](model, int8, given)


if __name__ == "__main__":
    main()
