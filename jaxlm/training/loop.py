"""The training loop of one stage, and its reasons to save early: the clock, SIGTERM and Ctrl-C."""

import contextlib
import enum
import math
import signal
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import jax

from jaxlm.errors import Interrupted, log
from jaxlm.store.checkpoints import checkpoint_name
from jaxlm.store.progress import Cursor, Validation
from jaxlm.training.devices import agreed
from jaxlm.training.logs import format_metrics
from jaxlm.training.optimizers import momentum_schedule, rate_schedule
from jaxlm.training.recorder import ProgressBar, Recorder
from jaxlm.training.runner import Runner, TrainSettings, add_up
from jaxlm.training.step import StepMetrics
from jaxlm.training.task import Batches, Stage, Watcher

# Such an average (Shamir and Zhang, 2013) leans on the last eighth of the steps so far.
_RECENCY = 8


class Request(enum.IntEnum):
    """Each host sends one along with its rows.

    The step returns the greatest, so all act on it at the same step.
    """

    NONE = 0
    SAVE = 1
    STOP = 2


class Requests:
    """While open, a signal asks to save and stop. A second Ctrl-C stops at once."""

    def __init__(self, minutes: float, on_validation: Watcher | None = None) -> None:
        self._on_validation = on_validation
        self.has_enough = False  # The caller has asked to finish with the best checkpoint so far.
        self.interval = 60 * minutes
        self.signal = 0
        self._handlers: dict[int, Any] = {}
        self.saved()

    def __enter__(self) -> "Requests":
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        self.signal = number
        # Schedulers often repeat SIGTERM, which must not cut the save short.
        if number == signal.SIGINT:
            old_handler = self._handlers[number]
            at_once = old_handler if callable(old_handler) else signal.default_int_handler
            signal.signal(number, at_once)

    def validated(self, record: dict[str, Any]) -> None:
        if self._on_validation and agreed(bool(self._on_validation(record))):
            self.has_enough = True

    def saved(self) -> None:
        self._due = time.monotonic() + self.interval

    def current(self) -> Request:
        if self.signal:
            return Request.STOP
        return Request.SAVE if time.monotonic() >= self._due else Request.NONE


@dataclass(frozen=True)
class Span:
    """How long a stage is, and where its largest batch lies."""

    steps: int
    largest: tuple[int, int]  # (epoch, index)

    @classmethod
    def of(cls, stage: Stage) -> "Span":
        steps = 0
        most = -1
        largest = (0, 0)
        for epoch in range(stage.epochs):
            sizes = stage.task.train_batches(epoch).shapes.prod(axis=1)
            if sizes.max() > most:
                most = sizes.max()
                largest = (epoch, int(sizes.argmax()))
            steps += len(sizes)
            if stage.max_steps is not None and steps >= stage.max_steps:
                return cls(stage.max_steps, largest)
        return cls(steps, largest)

    def complete(self, cursor: Cursor, patience: int | None) -> bool:
        out_of_patience = patience is not None and cursor.epochs_since_best() >= patience
        return cursor.validated == cursor.steps and (cursor.steps >= self.steps or out_of_patience)


class Loop:
    """Between log points the host reads each step's metrics one step late, so the devices always
    have work queued.
    """

    def __init__(
        self,
        runner: Runner,
        span: Span,
        group: str,
        settings: TrainSettings,
        recorder: Recorder,
        requests: Requests,
    ) -> None:
        self.runner = runner
        self.span = span
        self.group = group
        self.recorder = recorder
        self.requests = requests
        self.stage = runner.stage
        self.settings = settings
        self.progress = recorder.progress
        self.cursor = self.progress.stages[self.stage.name]
        self.rate = rate_schedule(self.stage.optim, span.steps)
        self.momentum = momentum_schedule(self.stage.optim, span.steps)
        self.bar = ProgressBar(self.stage.name, self.cursor.steps, span.steps)
        self.pending: deque[tuple[int, int, StepMetrics]] = deque()
        self.skips = 0  # Steps in a row that were not finite.
        self.request = Request.NONE
        first = settings.profile_from or self.progress.step + 2
        self.profiled = range(first, first + settings.profile_steps)
        self.profiler = contextlib.ExitStack()
        self.profiling = False

    def run(self) -> None:
        if self.stage.optim.average in ("always", "recent"):
            self.cursor.average_from = 0
        with contextlib.closing(self.bar), self.profiler:
            while not self.span.complete(self.cursor, self.settings.patience):
                batches = self.stage.task.train_batches(self.cursor.epoch)
                while (
                    self.cursor.position < len(batches.shapes)
                    and self.cursor.steps < self.span.steps
                    and not self._is_validation_due()
                ):
                    self._step(batches)
                self._log()
                self._validate(whole_epoch=self.cursor.position == len(batches.shapes))
                if self.requests.has_enough:
                    log.info("Stopping early, as on_validation asked.")
                    return
        if self.cursor.steps < self.span.steps:
            log.info(
                f"Stopping early: validation has not improved for {self.settings.patience} epochs."
            )

    def _is_validation_due(self) -> bool:
        every = self.settings.validate_every
        return every is not None and self.cursor.steps >= self.cursor.validated + every

    def _step(self, batches: Batches) -> None:
        cursor = self.cursor
        progress = self.progress
        self._profile()
        recency = _RECENCY if self.stage.optim.average == "recent" else 1
        averaged_steps = 0 if cursor.average_from is None else cursor.steps - cursor.average_from
        mix = recency / (averaged_steps + recency)
        rate = self.rate(cursor.steps)
        momentum = self.momentum(cursor.steps)
        progress.step += 1
        request = self.requests.current()
        with jax.profiler.StepTraceAnnotation("train", step_num=progress.step):
            measured = self.runner.advance(
                batches, cursor.position, progress.step, rate, momentum, mix, request
            )
        self.pending.append((progress.step, int(batches.tokens[cursor.position]), measured))
        cursor.position += 1
        cursor.steps += 1
        self._collect(leave=1)
        if progress.step % self.settings.log_every == 0:
            self._log()
        self._stop_if_asked()
        if self.request:
            self._collect()
            if self.request == Request.STOP:
                self._stop()
            self._save()

    def _collect(self, leave: int = 0) -> None:
        while len(self.pending) > leave:
            step, tokens, placed = self.pending.popleft()
            measured = self.runner.devices.fetch(placed)
            self.request = max(self.request, Request(int(measured.request)))
            self.skips = 0 if measured.finite else self.skips + 1
            if measured.finite:
                norm = {"gradient_norm": measured.gradient_norm}
                add_up(self.progress.sums, measured.sums | norm)
                add_up(self.progress.counts, measured.counts | {"gradient_norm": 1})
            else:
                log.warning(
                    "Warning: "
                    f"step {step:,} was skipped, because its loss or gradient is not finite."
                )
                if self.skips >= self.settings.max_skips:
                    raise self.recorder.diverged(f"{self.skips} steps in a row were not finite")
            loss = float(measured.sums["loss"]) / max(float(measured.counts["loss"]), 1)
            self.bar.advance(tokens, loss)

    def _log(self) -> None:
        self._collect()
        self.recorder.checkpoints.wait(block=False)
        sums = self.progress.sums
        counts = self.progress.counts
        if sums:
            metrics = self.stage.task.summarise(sums, counts) | {
                "learning_rate": self.rate(min(self.cursor.steps, self.span.steps) - 1),
                "gradient_norm": sums["gradient_norm"] / counts["gradient_norm"],
                "tokens_per_second": round(self.bar.tokens_per_second, 1),
            }
            self.recorder.write(self._heading("train") | metrics)
            self.progress.sums = {}
            self.progress.counts = {}

    def _validate(self, whole_epoch: bool) -> None:
        cursor = self.cursor
        optim = self.stage.optim
        batches = self.stage.task.eval_batches("valid")
        metrics = self.runner.evaluate(self.runner.state.weights, batches, self._stop_if_asked)
        if not math.isfinite(metrics["loss"]):
            raise self.recorder.diverged("the validation loss is not finite")
        figure, sign = self.stage.best_by
        name = checkpoint_name(self.progress.step, validated=True)
        score = sign * metrics[figure]
        self.progress.validations.append(Validation(self.group, name, score, metrics))
        plain = {key: value for key, value in metrics.items() if not isinstance(value, dict | list)}
        is_averaged = cursor.average_from is not None
        record = self.recorder.write(self._heading("valid") | plain | {"averaged": is_averaged})
        best = " (best)" if self.progress.ranking()[0].checkpoint == name else ""
        log.info(
            f"Epoch {cursor.epoch + 1}, step {self.progress.step:,}: "
            f"validation {format_metrics(metrics)}{best}"
        )
        cursor.validated = cursor.steps
        if whole_epoch:
            cursor.scores.append(score)
            cursor.epoch += 1
            cursor.position = 0
            self.runner.set_carry()
            is_waiting = optim.average == "ntasgd" and not is_averaged
            if is_waiting and cursor.stalled(optim.average_patience):
                cursor.average_from = cursor.steps
                log.info("Validation has stalled: averaging the weights from here on.")
        self.recorder.save(name, self.runner, cursor)
        self.requests.saved()
        self.requests.validated(record)

    def _heading(self, split: str) -> dict[str, object]:
        return {"stage": self.stage.name, "epoch": self.cursor.epoch + 1, "split": split}

    def _save(self) -> None:
        """Weights that have just given a loss that is not finite are not saved."""
        if not self.skips and self.progress.step > self.recorder.saved_step:
            name = checkpoint_name(self.progress.step, validated=False)
            self.recorder.save(name, self.runner, self.cursor)
            self.requests.saved()
        self.request = Request.NONE

    def _stop_if_asked(self) -> None:
        # Several hosts agree only through a training step.
        if self.requests.signal and self.runner.devices.hosts == 1:
            self._stop()

    def _stop(self) -> None:
        self._collect()
        self._save()
        self.recorder.checkpoints.wait()
        message = (
            f"Stopped, with step {self.recorder.saved_step:,} saved in {self.recorder.folder.path}."
        )
        raise Interrupted(message, self.requests.signal or signal.SIGTERM)

    def _profile(self) -> None:
        """Start or end the trace, before a step.

        The steps before it are waited for, so that it holds whole ones.
        """
        if (self.progress.step + 1 in self.profiled) != self.profiling:
            self._collect()
            self.profiler.close()
            self.profiling = not self.profiling
            if self.profiling:
                folder = self.recorder.folder.path / "tensorboard"
                self.profiler.enter_context(jax.profiler.trace(folder))
