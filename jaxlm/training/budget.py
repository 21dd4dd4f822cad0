"""`train.minutes`: how many steps fit in the time that is left."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxlm.training.runner import Runner

_TRIAL_SHARE, _LONGEST_TRIAL = 0.03, 30.0  # Of the budget, and in seconds.


def _agreed(value: float) -> float:
    """The first host's, so that all take the same steps."""
    return float(multihost_utils.broadcast_one_to_all(np.float32(value))) if jax.process_count() > 1 else value


def _seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return _agreed(time.monotonic() - start)


def steps_within(seconds: float, runner: Runner) -> int:
    """Time some steps and a validation, which come out of the budget too. The runner must be started again after."""
    start, task = time.monotonic(), runner.stage.task
    batches, valid = task.train_batches(0), task.eval_batches("valid")
    count, enough = len(batches.shapes), min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL)

    def take(indices: Iterable[int]) -> object:
        return jax.block_until_ready([runner.advance(batches, index, 0, 0, 0) for index in indices])

    take(np.unique(batches.shapes, axis=0, return_index=True)[1])  # Each shape is compiled before any is timed.
    places, spent, cells = itertools.cycle(range(count)), 0.0, 0
    while not cells or spent < enough:
        some = list(itertools.islice(places, 4))
        spent += _seconds(functools.partial(take, some))
        cells += batches.shapes[some].prod(axis=1).sum()
    validation = _seconds(lambda: runner.evaluate(runner.state.weights, valid))
    if validation < 3 * enough:  # Then compiling may have been most of it.
        validation = _seconds(lambda: runner.evaluate(runner.state.weights, valid))
    epoch = spent / cells * batches.shapes.prod(axis=1).sum() + validation + _seconds(runner.snapshot)
    left = seconds - _agreed(time.monotonic() - start) - validation
    return max(int(left / epoch * count), 1)
