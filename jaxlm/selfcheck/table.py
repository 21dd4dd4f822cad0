"""The checks in order, each as a row of the table: the ops, training and resuming, and speed."""

import contextlib
import functools
import importlib.metadata
import io
import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlm.config import get_config
from jaxlm.errors import JaxlmError, first_line
from jaxlm.kernels import policy
from jaxlm.ops.cudnn_trial import cudnn_fault, largest_gap
from jaxlm.runs.setup import Setup
from jaxlm.runs.training import train
from jaxlm.selfcheck import ops
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.devices import Devices, describe_devices
from jaxlm.training.runner import Runner

_SHARED = {
    "train.epochs": 2,
    "train.batch_size": 8,
    "train.log_every": 1,
    "model.embedding_size": 16,
}
_RECURRENT = {"model.unigram_bias": False, "optim.learning_rate": 0.02}
_ENCODER = _RECURRENT | {"model.hidden_size": 16, "model.layers": 1}
# Dropout is much of what there is to compile, so only the first task has it.
_PLAIN = {f"model.{name}_dropout": 0.0 for name in ("input", "hidden", "output")}
_PLAIN_LM = _PLAIN | {
    "model.embedding_dropout": 0.0,
    "model.weight_dropout": 0.0,
    "model.alpha": 0.0,
    "model.beta": 0.0,
}
_TRANSLATOR = {
    "model.encoder_units": "16",
    "model.decoder_units": "16",
    "model.source_embedding_size": 16,
}
TASKS: dict[str, dict[str, Any]] = {
    "awd": _ENCODER | {"train.bptt": 10, "train.follow_corpus": False, "model.projection": False},
    "sentence_lm": _ENCODER | _PLAIN_LM,
    "classifier": _ENCODER
    | {"lm.epochs": 0, "model.ngrams": False, "train.epoch_steps": 1, "model.drop_mult": 0.0},
    "cbow": {
        "train.row_length": 8,
        "train.epoch_steps": 1,
        "data.subsample": 0.0,
        "model.input_std": 0.3,
    },
    "seq2seq": _RECURRENT
    | _PLAIN
    | _TRANSLATOR
    | {"model.bidirectional": False, "model.attention": "dot"},
}
_TIMED_WORDS = 10_000
_TIMED_SECONDS = 1.0
Result = tuple[bool, str]  # Whether it passed, and its figures.
# On an accelerator, whose sums may come in any order. A CPU must repeat itself exactly.
_RESUMED_WITHIN = 1e-3


def _examples(task: str, count: int) -> list[Any]:
    """Seven letters in a row, from one half of the alphabet or the other."""
    halves = "abcdefghijklm", "nopqrstuvwxyz"
    lines = [" ".join(halves[number % 2][number % 7 :][:7]) for number in range(count)]
    if task == "classifier":
        return [{"text": line, "label": halves[number % 2]} for number, line in enumerate(lines)]
    return [(line, line.upper()) for line in lines] if task == "seq2seq" else lines


def train_and_resume(task: str) -> tuple[list[float], list[float]]:
    """Every logged loss of a run of two epochs; and the same once it has been cut back to one
    epoch, and resumed.
    """
    data = {
        "data.train": _examples(task, 48),
        "data.valid": _examples(task, 8),
        "data.tokenizer": "whitespace",
    }
    config = get_config(task, _SHARED | TASKS[task] | data)

    def losses(run: Path) -> list[float]:
        with contextlib.redirect_stderr(io.StringIO()):
            train(config, run)
        return [record["loss"] for record in RunFolder(run).read_metrics()]

    with tempfile.TemporaryDirectory() as folder:
        unbroken = losses(Path(folder))
        checkpoints = Checkpoints(Path(folder))
        last, _ = checkpoints.names()
        shutil.rmtree(checkpoints.folder / last)
        return unbroken, losses(Path(folder))


def time_step(name: str, keys: dict[str, Any]) -> tuple[float, int]:
    """The seconds and the tokens of a stream model's training step, with a vocabulary of Penn
    Treebank's size.
    """
    words = [f"w{number}" for number in range(_TIMED_WORDS)]
    lines = [" ".join(words[start : start + 100]) for start in range(0, _TIMED_WORDS, 100)]
    data = {
        "data.train": lines,
        "data.valid": lines[:1],
        "data.min_count": 1,
        "train.random_lengths": False,
    }
    setup = Setup(get_config(name, data | keys))
    with setup.tracing():
        runner = Runner(setup.plan().stages[0], setup.settings, Devices())
        batches = runner.stage.task.train_batches(0)
        largest = int(np.argmax(batches.tokens))
        steps = 1
        runner.try_batch(runner.new_state(runner.new_params()), batches, largest)
        while True:
            start = time.perf_counter()
            jax.block_until_ready(
                [runner.advance(batches, largest, step, 0, 0) for step in range(steps)]
            )
            seconds = time.perf_counter() - start
            if seconds >= _TIMED_SECONDS:
                return seconds / steps, int(batches.tokens[largest])
            steps *= 2


def heading() -> list[str]:
    try:
        runtime = " ".join(jax.devices()[0].client.platform_version.split())
    except RuntimeError as error:
        raise JaxlmError(f"JAX cannot open its devices: {' '.join(str(error).split())}") from None
    found = (
        one
        for name in ("jaxlm", "jax", "jaxlib", "flax")
        for one in importlib.metadata.distributions(name=name)
    )
    versions = dict.fromkeys(f"{package.name} {package.version}" for package in found)
    machine = f"Python {platform.python_version()} on {platform.platform()}"
    return [
        describe_devices(),
        str(policy.choose()),
        f"Versions: {', '.join(versions)}; {machine}; runtime {runtime}",
    ]


def rows() -> Iterator[tuple[str, bool, str]]:
    """A check that raises has failed, and the others go on."""
    for name, check in _checks():
        try:
            yield name, *check()
        except Exception as error:
            yield name, False, f"{type(error).__name__}: {first_line(error)}"


def _checks() -> Iterator[tuple[str, Callable[[], Result]]]:
    always = policy.choose()._replace(least_work=0, fewest_rows=0)
    backend = jax.default_backend()
    for name, case in ops.CASES.items():
        yield name, functools.partial(_op, case, policy.choose(wanted=False))
        if case.has_kernel and not always.off:
            yield f"{name}, in C", functools.partial(_op, case, always)
    for task in TASKS:
        yield f"train and resume {task}", functools.partial(_task, task)
    if backend == "cpu":
        keys: dict[str, Any] = {"train.batch_size": 16, "train.follow_corpus": False}
        yield "step of awd, in batches of 16", functools.partial(_speed, "awd", keys)
        return
    for precision in ("float32", "tensorfloat32", "bfloat16"):
        keys = {"train.precision": precision}
        yield f"step of awd:ptb, {precision}", functools.partial(_speed, "awd:ptb", keys)
    if backend == "gpu":
        yield "the same, tensorfloat32 and cuDNN", _cudnn


def _op(case: ops.Case, kernels: policy.Policy) -> Result:
    gaps = ops.gaps(case, kernels)
    shown = ", ".join(f"{name} off by {gap:.0e}" for name, gap in gaps.items())
    return all(gap <= ops.TOLERANCE for gap in gaps.values()), shown


def _task(task: str) -> Result:
    unbroken, resumed = train_and_resume(task)
    gap = largest_gap(resumed, unbroken)
    limit = 0 if jax.default_backend() == "cpu" else _RESUMED_WITHIN
    shown = f"loss from {unbroken[0]:.3f} to {unbroken[-1]:.3f}, resumed off by {gap:.0e}"
    return unbroken[-1] < unbroken[0] and gap <= limit, shown


def _speed(config: str, keys: dict[str, Any]) -> Result:
    seconds, tokens = time_step(config, keys)
    return True, f"{1000 * seconds:,.1f} ms, {tokens / seconds:,.0f} tokens/s"


def _cudnn() -> Result:
    """A run falls back to the scan by itself, so a fault in cuDNN is shown but fails nothing."""
    fault = cudnn_fault("tensorfloat32")
    if fault:
        return True, f"not timed, and no run will use it: {fault}"
    return _speed("awd:ptb", {"train.precision": "tensorfloat32", "parallel.cudnn": True})
