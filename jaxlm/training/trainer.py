"""A run: its stages in order, each resumed or started, and then the result."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxlm.errors import log
from jaxlm.files import write_json
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Cursor
from jaxlm.store.run_folder import RunFolder
from jaxlm.training.devices import agreed, make_devices, wait_for_hosts
from jaxlm.training.loop import Loop, Requests, Span
from jaxlm.training.optimizers import rate_schedule
from jaxlm.training.recorder import Recorder
from jaxlm.training.runner import Evaluator, Runner, TrainSettings
from jaxlm.training.task import Plan, Stage, Tree, Watcher, public

# Of the budget, and in seconds.
_TRIAL_SHARE = 0.03
_LONGEST_TRIAL = 30.0
_ASSURED_SHARE = 0.8


def _seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return agreed(time.monotonic() - start)


def steps_within(
    seconds: float, fair_share: float, runner: Runner, validate_every: int | None
) -> int:
    """Time some steps and a validation, which come out of `seconds` too.

    The runner must be started again after. Compiling and timing may have used up a short budget.
    The steps still get most of their `fair_share`.
    """
    start = time.monotonic()
    task = runner.stage.task
    batches = task.train_batches(0)
    valid = task.eval_batches("valid")
    count = len(batches.shapes)
    enough = min(_TRIAL_SHARE * max(seconds, fair_share), _LONGEST_TRIAL)

    def take(indices: Iterable[int]) -> object:
        return jax.block_until_ready([runner.advance(batches, index, 0, 0, 0) for index in indices])

    # Each shape is compiled before any is timed.
    take(np.unique(batches.shapes, axis=0, return_index=True)[1])
    places = itertools.cycle(range(count))
    spent = 0.0
    cells = 0
    while not cells or spent < enough:
        some = list(itertools.islice(places, 4))
        spent += _seconds(functools.partial(take, some))
        cells += batches.shapes[some].prod(axis=1).sum()
    validation = _seconds(lambda: runner.evaluate(runner.state.weights, valid))
    if validation < 3 * enough:  # Then compiling may have been most of it.
        validation = _seconds(lambda: runner.evaluate(runner.state.weights, valid))
    training_seconds = spent / cells * batches.shapes.prod(axis=1).sum()
    validations = -(-count // (validate_every or count))
    epoch = training_seconds + validations * (validation + _seconds(runner.snapshot))
    left = agreed(seconds - (time.monotonic() - start) - validation)
    assured = _ASSURED_SHARE * fair_share
    if left < assured:
        late = max(assured - left, 1)
        log.info(f"Compiling was slow, so this stage will run about {late:.0f} s over its budget.")
    return max(int(max(left, assured) / epoch * count), 1)


def count_params(params: Tree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


class Trainer:
    """The caller holds the folder's lock, and has checked its config."""

    def __init__(self, plan: Plan, settings: TrainSettings, folder: RunFolder) -> None:
        self.plan = plan
        self.settings = settings
        self.folder = folder
        self.devices = make_devices(settings.mode)
        self.checkpoints = Checkpoints(folder.path)
        self.first_host = jax.process_index() == 0
        if self.first_host:
            self.checkpoints.recover()
        wait_for_hosts("cleared the run folder")
        self.progress = self.checkpoints.newest_progress()
        wait_for_hosts("read the run folder")

    def run(self, on_validation: Watcher | None = None) -> dict[str, Any]:
        spans = [Span.of(stage) for stage in self.plan.stages]
        done = [self._is_done(index, span) for index, span in enumerate(spans)]
        if all(done):
            key = "epochs" if self.settings.minutes is None else "minutes"
            log.info(f"This run has finished training. Raise train.{key} to continue it.")
        else:
            self._train(done.index(False), spans, on_validation)
        return self._finish()

    def _is_done(self, index: int, span: Span) -> bool:
        train = self.settings
        names = [stage.name for stage in self.plan.stages]
        cursor = self.progress.stages.get(names[index], Cursor())
        if train.minutes is None:
            return span.complete(cursor, train.patience)
        if any(name in self.progress.stages for name in names[index + 1 :]):
            return True
        fitted = replace(span, steps=cursor.planned)
        return cursor.minutes == train.minutes and fitted.complete(cursor, train.patience)

    def _train(self, first: int, spans: list[Span], on_validation: Watcher | None) -> None:
        if self.first_host:
            self.folder.result.unlink(missing_ok=True)
        # They start again from whatever this stage now makes best.
        for later in self.plan.stages[first + 1 :]:
            self.progress.stages.pop(later.name, None)
        stages = self.plan.stages
        if first and not self.progress.stages.get(stages[first].name, Cursor()).steps:
            log.info(f"Resuming from the end of {stages[first - 1].name}.")
        recorder = Recorder(self.folder, self.checkpoints, self.progress, self.first_host)
        requests = Requests(self.settings.checkpoint_minutes, on_validation)
        with requests, contextlib.closing(recorder):
            for index in range(first, len(spans)):
                stage = self.plan.stages[index]
                cursor = self.progress.stages.setdefault(stage.name, Cursor())
                runner = Runner(stage, self.settings, self.devices)
                span = self._start(index, runner, cursor, spans, recorder)
                Loop(runner, span, self._group(stage), self.settings, recorder, requests).run()
                del runner
                self.checkpoints.wait()
                wait_for_hosts(f"saved stage {index}")
                # The result must come from the last stage's task.
                if requests.has_enough and stage.task is stages[-1].task:
                    break

    def _announce(self, stage: Stage, cursor: Cursor, planned: int) -> None:
        if cursor.steps:
            log.info(f"Resuming {stage.name} from step {cursor.steps:,} of {planned:,}.")
        if cursor.steps and cursor.planned != planned and cursor.steps < planned:
            before = rate_schedule(stage.optim, cursor.planned)(cursor.steps - 1)
            after = rate_schedule(stage.optim, planned)(cursor.steps)
            log.info(
                f"The schedule now has {planned:,} steps instead of {cursor.planned:,}, "
                f"so the learning rate changes from {before:.3g} to {after:.3g}."
            )

    def _start(
        self, index: int, runner: Runner, cursor: Cursor, spans: list[Span], recorder: Recorder
    ) -> Span:
        """Place the stage's first or restored state, and settle its length."""
        stage = runner.stage
        span = spans[index]
        minutes = self.settings.minutes
        # A resumed first stage needs only the form of its state. A later one's form is up to its
        # `start`.
        if cursor.steps and not index:
            state = runner.state_shapes()
        else:
            state = runner.new_state(self._params(index, runner))
        carry = stage.task.initial_carry(runner.rows)
        if cursor.steps:
            state, carry = self.checkpoints.restore(cursor.checkpoint, state, carry)
        length = f"{span.steps:,} steps" if minutes is None else f"in a {minutes:g}-minute run"
        log.info(
            f"Stage {stage.name}: {count_params(state.params):,} parameters, {length}. Compiling."
        )
        runner.try_batch(state, stage.task.train_batches(span.largest[0]), span.largest[1])
        if minutes is not None and cursor.minutes == minutes:
            span = replace(span, steps=cursor.planned)
        elif minutes is not None:
            # The stages share the time as their epochs would share the steps.
            steps_left = sum(later.steps for later in spans[index:])
            seconds = (60 * minutes - recorder.seconds()) * span.steps / steps_left
            all_steps = sum(each.steps for each in spans)
            fair_share = 0 if cursor.steps else 60 * minutes * span.steps / all_steps
            more = steps_within(seconds, fair_share, runner, self.settings.validate_every)
            steps = cursor.steps + more
            span = replace(span, steps=min(steps, stage.max_steps or steps))
            epochs = span.steps / len(stage.task.train_batches(0).shapes)
            log.info(f"To fit the time, it will end at step {span.steps:,} ({epochs:.2f} epochs).")
        self._announce(stage, cursor, span.steps)
        cursor.planned = span.steps
        cursor.minutes = minutes
        runner.start(state, carry)
        return span

    def _params(self, index: int, runner: Runner) -> Tree:
        """What a stage starts from."""
        if index:
            best, _ = self.checkpoints.best(self._group(self.plan.stages[index - 1]))
            return runner.stage.start(best)
        return self.plan.initial_params() if self.plan.initial_params else runner.new_params()

    def _group(self, stage: Stage) -> str:
        """Stages with one task compete for the best checkpoint.

        Their group is named after the first.
        """
        return next(other.name for other in self.plan.stages if other.task is stage.task)

    def _finish(self) -> dict[str, Any]:
        task = self.plan.stages[-1].task
        group = self._group(self.plan.stages[-1])
        weights, validation = self.checkpoints.best(group)
        evaluate = Evaluator(task, self.devices)
        placed = self.devices.replicate(weights)
        valid = validation.metrics if validation else evaluate(placed, task.eval_batches("valid"))
        result = self.progress.result(count_params(weights), {"valid": public(valid)})
        result |= self.plan.conclude(self.progress.ranking(group))
        if "test" in task.splits:
            log.info("Testing the best checkpoint.")
            result["test"] = public(evaluate(placed, task.eval_batches("test")))
        if self.first_host:
            write_json(self.folder.result, result)
        return result
