"""Feeding a task's batches to the compiled steps."""

from collections import deque
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlm.config.settings import Settings
from jaxlm.kernels.platforms import products_in
from jaxlm.kernels.policy import Policy
from jaxlm.store.progress import State
from jaxlm.training.devices import (
    Devices,
    check_state_fits,
    check_step_fits,
    memory_advice,
    pad_rows,
    release_memory,
)
from jaxlm.training.sparse import make_step
from jaxlm.training.step import (
    BatchShard,
    StepInputs,
    StepMetrics,
    initial_state,
    make_eval_step,
)
from jaxlm.training.task import (
    Batches,
    HasWholeSplitMetrics,
    Metrics,
    Stage,
    Task,
    Tree,
    constants_of,
    public,
)


def place_shard(
    devices: Devices, batches: Batches, index: int, parts: int = 1, request: int = 0
) -> BatchShard:
    """Read this host's rows of a batch, and no others."""
    rows = int(batches.shapes[index, 0])
    local = devices.local_rows(rows, parts)
    real_rows = range(min(local.start, rows), min(local.stop, rows))
    batch = pad_rows(batches.read(index, real_rows), len(local))
    shard = BatchShard(batch, np.array(local, np.int32), np.full(len(local), request, np.int32))
    return devices.feed(shard, split=True)


def place_carry(devices: Devices, carry: Tree, rows: int, parts: int = 1) -> Tree:
    """Place this host's rows of the carried state."""
    local = devices.local_rows(rows, parts)
    mine = jax.tree.map(lambda x: np.asarray(x)[local.start : local.stop], carry)
    return devices.split(pad_rows(mine, len(local)))


def initial_key(seed: int) -> jax.Array:
    """The key that the first weights are drawn from."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), 0)  # Steps count from 1.


def fresh_params(task: Task, seed: int) -> Tree:
    """On the host. Any arrays from the data are arguments, so that like data compiles nothing."""
    key = initial_key(seed)
    traced, shapes = jax.make_jaxpr(task.init, return_shape=True)(key)

    def init(arrays: list[Any], key: jax.Array) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, arrays, key)

    leaves = jax.jit(init)(traced.consts, key)
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(leaves))


def add_up(totals: dict[str, float], values: dict[str, Any]) -> None:
    """Add one step's values to the running totals, in float64."""
    for name, value in values.items():
        totals[name] = totals.get(name, 0.0) + float(value)


class Evaluator:
    """A task's compiled evaluation step."""

    def __init__(self, task: Task, devices: Devices) -> None:
        self.task = task
        self.devices = devices
        self.step = devices.compile(make_eval_step(task), donate=False)

    def __call__(
        self, weights: Tree, batches: Batches, between: Callable[[], None] = lambda: None
    ) -> Metrics:
        """The task's figures for one pass, given placed weights.

        `between` is called before each batch.
        """
        rows = int(batches.shapes[0, 0])
        carry = place_carry(self.devices, self.task.initial_carry(rows), rows)
        sums: dict[str, float] = dict(getattr(batches, "fixed_sums", {}))
        counts: dict[str, float] = {}
        constants = self.devices.replicate(constants_of(self.task))
        pending: deque[StepMetrics] = deque()
        for index in range(len(batches.shapes)):
            between()
            shard = place_shard(self.devices, batches, index)
            _, carry, metrics = self.step(weights, carry, shard, constants)
            pending.append(metrics)
            while len(pending) > (index + 1 < len(batches.shapes)):
                done = self.devices.fetch(pending.popleft())
                add_up(sums, done.sums)
                add_up(counts, done.counts)
        metrics = self.task.summarise(sums, counts)
        if isinstance(self.task, HasWholeSplitMetrics):
            with products_in("float32"):
                on_host = self.devices.fetch(weights)
                metrics |= self.task.whole_split_metrics(on_host, batches, between)
        return metrics


def evaluate_once(task: Task, weights: Tree, batches: Batches) -> Metrics:
    """Evaluate a loaded run on this host's devices.

    Args:
        task: Gives the loss, and summarises its sums.
        weights: The parameters.
        batches: One pass over the text.

    Returns:
        What the task's `summarise` gives.
    """
    devices = Devices(jax.local_devices())
    return public(Evaluator(task, devices)(devices.replicate(weights), batches))


class TrainSettings(Settings):
    """What the trainer needs of a config."""

    sections = ("parallel", "train")
    seed: int
    mode: str
    accumulation: int
    precision: str
    patience: int | None
    minutes: float | None
    log_every: int
    validate_every: int | None
    checkpoint_minutes: float
    max_skips: int
    profile_steps: int
    profile_from: int | None
    kernels: Policy


class Runner:
    """One stage's state on the devices, and the step that advances it."""

    def __init__(self, stage: Stage, settings: TrainSettings, devices: Devices) -> None:
        self.stage = stage
        self.devices = devices
        self.seed = settings.seed
        self.parts = settings.accumulation
        step = make_step(stage, self.parts, settings.precision, settings.kernels)
        self.compiled = devices.compile(step, donate=True)
        self.evaluate = Evaluator(stage.task, devices)
        self.rows = int(stage.task.train_batches(0).shapes[0, 0])
        self.constants = devices.replicate(constants_of(stage.task))
        self.state: Any = None
        self.carry: Tree = None

    def state_shapes(self) -> State:
        """The form of a new state. One that would not fit in memory is refused."""
        params = jax.eval_shape(self.stage.task.init, initial_key(self.seed))
        shapes = jax.eval_shape(lambda params: initial_state(self.stage, params), params)
        check_state_fits(shapes)
        return shapes

    def new_params(self) -> Tree:
        self.state_shapes()
        return fresh_params(self.stage.task, self.seed)

    def new_state(self, params: Tree) -> State:
        return jax.device_get(jax.jit(lambda params: initial_state(self.stage, params))(params))

    def start(self, state: State, carry: Tree | None = None) -> None:
        """Place a state from the host."""
        self.state = None  # Free the old one first.
        self.state = self.devices.replicate(state)
        self.set_carry(carry)

    def set_carry(self, carry: Tree | None = None) -> None:
        carry = self.stage.task.initial_carry(self.rows) if carry is None else carry
        self.carry = place_carry(self.devices, carry, self.rows, self.parts)

    def snapshot(self) -> tuple[State, Tree]:
        return self.devices.fetch(self.state), self.devices.gather(self.carry, self.rows)

    def advance(
        self,
        batches: Batches,
        index: int,
        step: int,
        rate: float,
        momentum: float,
        mix: float = 1,
        request: int = 0,
    ) -> StepMetrics:
        """Start one step. The metrics are still on the devices, and the step may not have ended."""
        shard = place_shard(self.devices, batches, index, self.parts, request)
        inputs = self._inputs(step, rate * batches.rate_scales[index], momentum, mix)
        self.state, self.carry, metrics = self.compiled(self.state, self.carry, shard, inputs)
        return metrics

    def try_batch(self, state: State, batches: Batches, index: int) -> None:
        """Take one step and throw it away, so that a run that will not fit fails now."""
        with memory_advice(self.stage.task.memory_keys, tuple(batches.shapes[index])):
            self.start(state)
            shard = place_shard(self.devices, batches, index, self.parts)
            arguments = self.state, self.carry, shard, self._inputs(0, 0, 0, 1)
            release_memory()
            check_step_fits(self.compiled.lower(*arguments))
            release_memory()
            self.state, self.carry, _ = jax.block_until_ready(self.compiled(*arguments))

    def _inputs(self, step: int, rate: float, momentum: float, mix: float) -> StepInputs:
        numbers = map(np.float32, (rate, momentum, mix))
        inputs = StepInputs(np.uint32(self.seed), np.uint32(step), *numbers)
        return self.devices.feed(inputs, split=False)._replace(constants=self.constants)
