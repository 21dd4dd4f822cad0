"""Training and resuming each task on made-up text, and timing a step."""

import contextlib
import io
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlm.config import get_config
from jaxlm.runs.setup import Setup
from jaxlm.runs.training import train
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.devices import Devices
from jaxlm.training.runner import Runner

_SHARED = {"train.epochs": 2, "train.batch_size": 8, "train.log_every": 1, "model.embedding_size": 16}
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
_TRANSLATOR = {"model.encoder_units": "16", "model.decoder_units": "16", "model.source_embedding_size": 16}
TASKS: dict[str, dict[str, Any]] = {
    "awd": _ENCODER | {"train.bptt": 10, "train.follow_corpus": False, "model.projection": False},
    "sentence_lm": _ENCODER | _PLAIN_LM,
    "classifier": _ENCODER | {"lm.epochs": 0, "model.ngrams": False, "train.epoch_steps": 1, "model.drop_mult": 0.0},
    "cbow": {"train.row_length": 8, "train.epoch_steps": 1, "data.subsample": 0.0, "model.input_std": 0.3},
    "seq2seq": _RECURRENT | _PLAIN | _TRANSLATOR | {"model.bidirectional": False, "model.attention": "dot"},
}
_TIMED_WORDS, _TIMED_SECONDS = 10_000, 1.0


def _examples(task: str, count: int) -> list[Any]:
    """Seven letters in a row, from one half of the alphabet or the other."""
    halves = "abcdefghijklm", "nopqrstuvwxyz"
    lines = [" ".join(halves[number % 2][number % 7 :][:7]) for number in range(count)]
    if task == "classifier":
        return [{"text": line, "label": halves[number % 2]} for number, line in enumerate(lines)]
    return [(line, line.upper()) for line in lines] if task == "seq2seq" else lines


def train_and_resume(task: str) -> tuple[list[float], list[float]]:
    """Every logged loss of a run of two epochs; and the same once it has been cut back to one epoch, and resumed."""
    data = {"data.train": _examples(task, 48), "data.valid": _examples(task, 8), "data.tokenizer": "whitespace"}
    config = get_config(task, _SHARED | TASKS[task] | data)

    def losses(run: Path) -> list[float]:
        with contextlib.redirect_stderr(io.StringIO()):
            train(config, run)
        return [record["loss"] for record in RunFolder(run).read_metrics()]

    with tempfile.TemporaryDirectory() as folder:
        unbroken, checkpoints = losses(Path(folder)), Checkpoints(Path(folder))
        last, _ = checkpoints.names()
        shutil.rmtree(checkpoints.folder / last)
        return unbroken, losses(Path(folder))


def time_step(name: str, keys: dict[str, Any]) -> tuple[float, int]:
    """The seconds and the tokens of a stream model's training step, with a vocabulary of Penn Treebank's size."""
    lines = [" ".join(f"w{word}" for word in range(start, start + 100)) for start in range(0, _TIMED_WORDS, 100)]
    data = {"data.train": lines, "data.valid": lines[:1], "data.min_count": 1, "train.random_lengths": False}
    setup = Setup(get_config(name, data | keys))
    with setup.tracing():
        runner = Runner(setup.plan().stages[0], setup.settings, Devices())
        batches = runner.stage.task.train_batches(0)
        largest, steps = int(np.argmax(batches.tokens)), 1
        runner.try_batch(runner.new_state(runner.new_params()), batches, largest)
        while True:
            start = time.perf_counter()
            jax.block_until_ready([runner.advance(batches, largest, step, 0, 0) for step in range(steps)])
            if (seconds := time.perf_counter() - start) >= _TIMED_SECONDS:
                return seconds / steps, int(batches.tokens[largest])
            steps *= 2
