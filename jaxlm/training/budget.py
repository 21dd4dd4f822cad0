"""`train.minutes`: how many steps fit in the time that is left."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxlm.errors import log
from jaxlm.training.runner import Runner

_TRIAL_SHARE, _LONGEST_TRIAL = 0.03, 30.0  # Of the budget, and in seconds.
_ASSURED_SHARE = 0.8


def _agreed(value: float) -> float:
    """The first host's, so that all take the same steps."""
    return float(multihost_utils.broadcast_one_to_all(np.float32(value))) if jax.process_count() > 1 else value


def _seconds(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return _agreed(time.monotonic() - start)


def steps_within(seconds: float, fair_share: float, runner: Runner) -> int:
    """Time some steps and a validation, which come out of `seconds` too. The runner must be started again after.

    Compiling and timing may have used up a short budget. The steps still get most of their `fair_share`.
    """
    start, task = time.monotonic(), runner.stage.task
    batches, valid = task.train_batches(0), task.eval_batches("valid")
    count, enough = len(batches.shapes), min(_TRIAL_SHARE * max(seconds, fair_share), _LONGEST_TRIAL)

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
    left = _agreed(seconds - (time.monotonic() - start) - validation)
    assured = _ASSURED_SHARE * fair_share
    if left < assured:
        late = assured - left
        log.info(f"Compiling took much of this stage's time. It trains all the same, and ends {late:.0f} s late.")
    return max(int(max(left, assured) / epoch * count), 1)
