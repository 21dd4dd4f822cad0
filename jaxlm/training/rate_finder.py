"""The learning-rate range test (Smith, 2017): raise the rate at every step, and watch the loss."""

import dataclasses
import itertools
import math
from pathlib import Path

import numpy as np
from tqdm import tqdm

from jaxlm.errors import UsageError
from jaxlm.files import open_output
from jaxlm.training.devices import make_devices
from jaxlm.training.runner import Runner, TrainSettings
from jaxlm.training.task import Plan

_SMOOTHING = 0.8
_TITLE = "jaxlm lr-find"  # In the plot's metadata.


def is_plot(head: bytes) -> bool:
    return _TITLE.encode() in head


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The rates that were tried, and the loss at each."""

    rates: list[float]
    losses: list[float]  # Smoothed.

    @property
    def suggestion(self) -> float:
        """A tenth of the rate with the lowest loss, which is itself on the edge of diverging."""
        return float(f"{self.rates[int(np.argmin(self.losses))] / 10:.1e}")

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.subplots()
        axes.semilogx(self.rates, self.losses)
        label = f"suggested: {self.suggestion:g}"
        axes.axvline(self.suggestion, color="tab:red", linestyle="--", label=label)
        axes.set(xlabel="learning rate", ylabel="training loss, smoothed")
        axes.legend()
        with open_output(path) as file:
            figure.savefig(
                file, format=path.suffix[1:].lower(), dpi=120, metadata={"Title": _TITLE}
            )


def sweep_rates(
    plan: Plan, settings: TrainSettings, lowest: float, highest: float, steps: int
) -> Sweep:
    """Train the first stage from its start, until the loss has clearly turned up.

    Nothing is saved.
    """
    stage = plan.stages[0]
    runner = Runner(stage, settings, make_devices(settings.mode))
    state = runner.new_state(plan.initial_params() if plan.initial_params else runner.new_params())
    first = stage.task.train_batches(0)
    runner.try_batch(state, first, int(first.shapes.prod(axis=1).argmax()))
    runner.start(state)
    passes = map(stage.task.train_batches, itertools.count())
    places = ((batches, index) for batches in passes for index in range(len(batches.shapes)))
    sweep = Sweep([], [])
    running = 0.0
    rates = np.geomspace(lowest, highest, steps)
    for step, rate in enumerate(tqdm(rates, leave=False, disable=None), 1):
        batches, index = next(places)
        if index == 0:
            runner.set_carry()
        placed = runner.advance(batches, index, step, rate, stage.optim.momentum or 0)
        measured = runner.devices.fetch(placed)
        loss = float(measured.sums["loss"] / measured.counts["loss"])
        running = _SMOOTHING * running + (1 - _SMOOTHING) * loss
        if not math.isfinite(running):
            break
        sweep.rates.append(float(rate))
        sweep.losses.append(running / (1 - _SMOOTHING**step))
        if sweep.losses[-1] > 1.25 * max(sweep.losses[:5]):
            break
    if not sweep.rates:
        raise UsageError(
            "the loss is not finite even before the first update; "
            "check the model and its initial weights"
        )
    return sweep
