"""What a run writes as it goes, kept in step with its checkpoints.

That is the progress bar, metrics.jsonl and TensorBoard events.
"""

import json
import math
import os
import sys
import time
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxlm.errors import JaxlmError, log
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Cursor, Progress
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.runner import Runner


class ProgressBar:
    """Tokens a second and time left.

    They are logged after ten seconds, and then every half minute if there is no terminal.
    """

    def __init__(self, name: str, done: int, total: int) -> None:
        form = "{desc} {percentage:3.0f}%|{bar}| {n}/{total} steps, {remaining} left{postfix}"
        hidden = not (jax.process_index() == 0 and sys.stderr.isatty())
        self.bar = tqdm(
            desc=name,
            initial=done,
            total=total,
            bar_format=form,
            smoothing=0.02,
            leave=False,
            disable=hidden,
        )
        self.name = name
        self.done = done
        self.total = total
        self.steps = self.tokens = 0
        self.started = time.monotonic()
        self.next_line = self.started + 10

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / max(time.monotonic() - self.started, 1e-9)

    def advance(self, tokens: int, loss: float) -> None:
        self.steps += 1
        self.tokens += tokens
        speed = f"{self.tokens_per_second:,.0f} tokens/s, loss {loss:.3f}"
        self.bar.set_postfix_str(speed, refresh=False)
        self.bar.update()
        now = time.monotonic()
        if now > self.next_line:
            self.next_line = now + 30 if self.bar.disable else math.inf
            done = self.done + self.steps
            left = tqdm.format_interval((now - self.started) / self.steps * (self.total - done))
            log.info(f"{self.name}: {done}/{self.total} steps, {left} left, {speed}")

    def close(self) -> None:
        self.bar.close()


class MetricsWriter:
    """Opening it drops whatever was written after the checkpoint that the run goes on from."""

    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        from tensorboardX import SummaryWriter

        self.file = folder.metrics.open("ab")
        kept = folder.metrics.read_bytes()[: progress.metrics_bytes]
        whole_lines = kept.rfind(b"\n") + 1
        if whole_lines < progress.metrics_bytes:
            log.warning(
                f"Warning: {folder.metrics} is damaged or cut short, so the curves have gaps."
            )
        self.file.truncate(whole_lines)
        # The suffix keeps a restart within the same second from overwriting the last file.
        suffix = f".{time.time_ns()}"
        events = str(folder.path / "tensorboard")
        self.events = SummaryWriter(events, purge_step=progress.step + 1, filename_suffix=suffix)

    def write(self, record: dict[str, Any]) -> None:
        self.file.write(json.dumps(record).encode() + b"\n")
        self.file.flush()
        for name, value in record.items():
            if isinstance(value, float):
                self.events.add_scalar(f"{record['split']}/{name}", value, record["step"])

    def sync(self) -> int:
        """Force the lines out to the disk, and return their length in bytes."""
        os.fsync(self.file.fileno())
        self.events.flush()
        return os.fstat(self.file.fileno()).st_size

    def close(self) -> None:
        self.events.close()
        self.file.close()


class Recorder:
    """Every host has one and saves through it, but only the first writes metrics."""

    def __init__(
        self, folder: RunFolder, checkpoints: Checkpoints, progress: Progress, first_host: bool
    ) -> None:
        self.folder = folder
        self.checkpoints = checkpoints
        self.progress = progress
        self.writer = MetricsWriter(folder, progress) if first_host else None
        self.saved_step = progress.step
        self._origin = time.monotonic() - progress.seconds

    def write(self, figures: dict[str, Any]) -> dict[str, Any]:
        """Returns the whole record."""
        record = {"step": self.progress.step, **figures, "seconds": round(self.seconds(), 3)}
        if self.writer is not None:
            self.writer.write(record)
        return record

    def save(self, name: str, runner: Runner, cursor: Cursor) -> None:
        """Training waits only for the copy to the host."""
        state, carry = runner.snapshot()
        leaves = jax.tree.leaves((state.params, state.average, carry))
        if not all(np.isfinite(leaf).all() for leaf in leaves):
            raise self.diverged("the weights are no longer finite")
        cursor.checkpoint = name
        self.saved_step = self.progress.step
        self.progress.seconds = self.seconds()
        if self.writer is not None:
            self.progress.metrics_bytes = self.writer.sync()
        self.checkpoints.save(name, state, carry, self.progress)

    def diverged(self, sign: str) -> JaxlmError:
        kept = "Nothing was saved"
        restart = ""
        if self.saved_step:
            kept = f"The checkpoint of step {self.saved_step:,} is intact"
            restart = f" with --config.train.init_from={self.folder.path}"
        return JaxlmError(
            f"training diverged at step {self.progress.step:,}: {sign}. {kept}. Lower "
            "optim.learning_rate (jaxlm lr-find suggests one) or optim.clip, and start a new "
            f"run{restart}"
        )

    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def close(self) -> None:
        try:
            self.checkpoints.wait()
        finally:
            if self.writer is not None:
                self.writer.close()
