"""Keeping the metrics and the checkpoints of a run in step with each other."""

import time
from typing import Any

import jax
import numpy as np

from jaxlm.errors import JaxlmError
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Cursor, Progress
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.runner import Runner
from jaxlm.training.writers import MetricsWriter


class Recorder:
    """Every host has one and saves through it, but only the first writes metrics."""

    def __init__(self, folder: RunFolder, checkpoints: Checkpoints, progress: Progress, first_host: bool) -> None:
        self.folder, self.checkpoints, self.progress = folder, checkpoints, progress
        self.writer = MetricsWriter(folder, progress) if first_host else None
        self.saved_step = progress.step
        self._origin = time.monotonic() - progress.seconds

    def write(self, record: dict[str, Any]) -> None:
        if self.writer is not None:
            self.writer.write({"step": self.progress.step, **record, "seconds": round(self.seconds(), 3)})

    def save(self, name: str, runner: Runner, cursor: Cursor) -> None:
        """Training waits only for the copy to the host."""
        state, carry = runner.snapshot()
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state.params, state.average, carry))):
            raise self.diverged("the weights are no longer finite")
        cursor.checkpoint, self.saved_step = name, self.progress.step
        self.progress.seconds = self.seconds()
        if self.writer is not None:
            self.progress.metrics_bytes = self.writer.sync()
        self.checkpoints.save(name, state, carry, self.progress)

    def diverged(self, sign: str) -> JaxlmError:
        kept = f"The checkpoint of step {self.saved_step:,} is whole" if self.saved_step else "Nothing was saved"
        restart = f" with --config.train.init_from={self.folder.path}" if self.saved_step else ""
        return JaxlmError(
            f"training diverged at step {self.progress.step:,}: {sign}. {kept}. Lower optim.learning_rate "
            f"(jaxlm lr-find suggests one) or optim.clip, and start a new run{restart}"
        )

    def seconds(self) -> float:
        return time.monotonic() - self._origin

    def close(self) -> None:
        try:
            self.checkpoints.wait()
        finally:
            if self.writer is not None:
                self.writer.close()
