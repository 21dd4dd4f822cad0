"""Placing arrays on every device of every host, checking that they fit, and running a step."""

import contextlib
import ctypes
import shutil
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlm.errors import UsageError, first_line
from jaxlm.training.task import Tree

AXIS = "rows"
_TRAINING_SHARE = 0.7
_WHOLE = PartitionSpec()
_SPLIT = PartitionSpec(AXIS)


def wait_for_hosts(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def agreed(value: float) -> float:
    """The first host's, so that all make the same choice."""
    if jax.process_count() == 1:
        return value
    return float(multihost_utils.broadcast_one_to_all(np.float32(value)))


def training_speed() -> float:
    """Multiplications a second on all the devices, as a share of a large float32 product's."""
    matrix = jax.device_put(np.ones((1024, 1024), np.float32))
    square = jax.jit(lambda x: jax.lax.dot(x, x, precision="highest"))
    seconds = min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=10))
    # A host's CPU devices share its cores.
    count = jax.process_count() if jax.default_backend() == "cpu" else jax.device_count()
    return agreed(_TRAINING_SHARE * count * 1024**3 / seconds)


def describe_devices() -> str:
    devices = jax.devices()
    hosts = jax.process_count()
    line = f"Devices: {len(devices)} × {devices[0].device_kind}"
    if hosts > 1:
        line += f" on {hosts} hosts"
    if devices[0].platform == "cpu" and shutil.which("nvidia-smi"):
        line += (
            ". This machine seems to have an NVIDIA GPU that JAX is not using: "
            'pip install -U "jax[cuda13]"'
        )
    return line


def host_rows(rows: int, multiple: int, host: int, hosts: int) -> range:
    """One host's part of a batch, once it is padded up to a multiple.

    Rows from `rows` on are padding.
    """
    each = -(-rows // multiple) * multiple // hosts
    return range(host * each, (host + 1) * each)


def pad_rows(tree: Tree, rows: int) -> Tree:
    def padded(x: np.ndarray) -> np.ndarray:
        if len(x) == rows:
            return x
        return np.pad(x, [(0, rows - len(x))] + [(0, 0)] * (x.ndim - 1))

    return jax.tree.map(padded, tree)


class Devices:
    """`jax.jit` over a mesh of all devices.

    A tree is either whole on each device, or split by rows among them.
    """

    def __init__(self, devices: list[Any] | None = None) -> None:
        devices = devices or sorted(
            jax.devices(), key=lambda device: (device.process_index, device.id)
        )
        self.mesh = Mesh(np.array(devices), (AXIS,))
        self.count = len(devices)
        self.hosts = len({device.process_index for device in devices})

    def local_rows(self, rows: int, parts: int = 1) -> range:
        host = jax.process_index() if self.hosts > 1 else 0
        return host_rows(rows, self.count * parts, host, self.hosts)

    def compile(self, step: Callable[..., Any], donate: bool) -> Any:
        """For a step of the form (whole, split, split, whole) -> (whole, split, whole)."""
        inputs = (_WHOLE, _SPLIT, _SPLIT, _WHOLE)
        outputs = (_WHOLE, _SPLIT, _WHOLE)
        mapped = jax.shard_map(
            step, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )
        shardings = tuple(NamedSharding(self.mesh, spec) for spec in outputs)
        return jax.jit(mapped, donate_argnums=(0, 1) if donate else (), out_shardings=shardings)

    def replicate(self, tree: Tree) -> Tree:
        return self._place(tree, self.mesh, _WHOLE)

    def split(self, local: Tree) -> Tree:
        """Place this host's rows."""
        return self._place(local, self.mesh, _SPLIT)

    def feed(self, tree: Tree, split: bool) -> Tree:
        """The same two, for what one step only reads.

        On one device, the step itself places that more quickly.
        """
        if self.count == 1 and type(self) is Devices:
            return tree
        return self.split(tree) if split else self.replicate(tree)

    def fetch(self, whole: Tree) -> Tree:
        """A copy on the host, which later steps cannot overwrite."""
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)), whole)

    def gather(self, split: Tree, rows: int) -> Tree:
        """Every host's rows, without the padding."""

        def collect(x: Any) -> np.ndarray:
            found = self._local_rows_of(x)
            if self.hosts > 1:
                found = multihost_utils.process_allgather(found, tiled=True)
            return found[:rows]

        return jax.tree.map(collect, split)

    def _local_rows_of(self, x: Any) -> np.ndarray:
        shards = sorted(x.addressable_shards, key=lambda shard: shard.index[0].start or 0)
        return np.concatenate([shard.data for shard in shards])

    @staticmethod
    def _place(tree: Tree, mesh: Mesh, spec: PartitionSpec) -> Tree:
        # The copy matters: on a CPU a device array can share NumPy's memory, and donation would
        # then overwrite it.
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(sharding, np.array(x)), tree
        )


class PmapDevices(Devices):
    """The same under `jax.pmap`, where every array has a leading axis of local devices."""

    def compile(self, step: Callable[..., Any], donate: bool) -> Any:
        return jax.pmap(step, AXIS, donate_argnums=(0, 1) if donate else ())

    def replicate(self, tree: Tree) -> Tree:
        count = jax.local_device_count()
        copies = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), tree)
        return self._stacked(copies)

    def split(self, local: Tree) -> Tree:
        count = jax.local_device_count()
        by_device = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), local)
        return self._stacked(by_device)

    def fetch(self, whole: Tree) -> Tree:
        return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), whole)

    def _local_rows_of(self, x: Any) -> np.ndarray:
        return np.concatenate(np.asarray(x))

    def _stacked(self, tree: Tree) -> Tree:
        return self._place(tree, Mesh(np.array(jax.local_devices()), (AXIS,)), _SPLIT)


def make_devices(mode: str) -> Devices:
    return PmapDevices() if mode == "pmap" else Devices()


def free_bytes() -> int:
    """What this process can still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def check_state_fits(shapes: Tree) -> None:
    # The host holds a copy beside the device's while it starts or saves.
    need = 2 * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    free = free_bytes()
    if need > free:
        raise UsageError(
            f"the weights and optimizer need {need / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:.1f} GB is free; lower the model.* sizes or data.max_vocab"
        )


def check_step_fits(lowered: Any) -> None:
    analysis = lowered.compile().memory_analysis()
    if jax.default_backend() == "cpu" and analysis is not None:
        need = analysis.temp_size_in_bytes * jax.local_device_count()
        free = free_bytes()
        if need > free:
            raise MemoryError(f"it needs {need / 1e9:,.1f} GB, and {free / 1e9:.1f} GB is free")


@contextlib.contextmanager
def memory_advice(keys: Sequence[str], shape: tuple[int, ...]) -> Iterator[None]:
    """Turn running out of memory into a line that names the settings to change."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        reason = first_line(error)
        says_so = "RESOURCE_EXHAUSTED" in reason or "Out of memory" in reason
        if not (says_so or isinstance(error, MemoryError)):
            raise
        raise UsageError(
            f"the largest batch, {shape[0]:,} rows of {shape[1]:,}, does not fit in memory "
            f"({reason}); raise train.accumulation, or lower {' or '.join(keys)}"
        ) from None


def release_memory() -> None:
    """Hand freed memory back to the system. glibc keeps what the compiler's threads have used,
    where no array goes.
    """
    # Other C libraries have no such function.
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
