"""What must be settled before JAX first touches a device: the other processes, this one's GPUs, and
XLA's flags.
"""

import contextlib
import os
import re
import subprocess
from typing import NamedTuple

import jax
from jax._src.xla_bridge import backends_are_initialized
from ml_collections import ConfigDict

from jaxlm.errors import UsageError

_REPEATABLE = "--xla_gpu_deterministic_ops=true"
_BY_HAND = "set parallel.coordinator, parallel.processes and parallel.process_id"


class Launch(NamedTuple):
    """What `srun` or `mpirun` has told this process."""

    method: str  # JAX's name for the launcher.
    processes: int
    number: int
    on_host: int  # The processes on this host,
    place: int  # and this one's number among them.


def join_hosts(parallel: ConfigDict) -> None:
    is_wanted = parallel.distributed or parallel.coordinator is not None
    if jax.distributed.is_initialized() or not is_wanted:
        return
    launch = find_launch()
    gpus = None if launch is None or "JAX_LOCAL_DEVICE_IDS" in os.environ else _own_gpus(launch)
    if parallel.coordinator is not None:
        loopback = parallel.coordinator.startswith(("127.", "localhost:"))
        jax.distributed.initialize(
            parallel.coordinator,
            parallel.processes,
            parallel.process_id,
            gpus,
            cluster_detection_method="deactivate",
            coordinator_bind_address=parallel.coordinator if loopback else None,
        )
        return
    try:
        if launch is None:
            jax.distributed.initialize()
        else:
            jax.distributed.initialize(None, launch.processes, launch.number, gpus, launch.method)
    except ValueError as error:
        fix = f"start with srun or mpirun, or {_BY_HAND}"
        if launch:
            fix = "export JAX_COORDINATOR_ADDRESS=HOST:PORT"
        raise UsageError(
            f"parallel.distributed is set, but JAX cannot find the other hosts ({error}); {fix}"
        ) from None


def find_launch() -> Launch | None:
    """Open MPI comes first, because `mpirun` inside a Slurm job has Slurm's variables too."""
    env = os.environ
    if "OMPI_COMM_WORLD_SIZE" in env:
        # Open MPI 5 names no first host.
        method = "ompi" if "OMPI_MCA_orte_hnp_uri" in env else "deactivate"
        names = "SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK"
        return Launch(method, *(int(env[f"OMPI_COMM_WORLD_{name}"]) for name in names))
    if "SLURM_STEP_TASKS_PER_NODE" in env:
        # Such as "4(x2),1".
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])
        counts = [int(count) for count, hosts in runs for _ in range(int(hosts or 1))]
        number, host, place = (
            int(env[f"SLURM_{name}"]) for name in ("PROCID", "NODEID", "LOCALID")
        )
        return Launch("slurm", sum(counts), number, counts[host], place)
    return None


def _own_gpus(launch: Launch) -> list[int] | None:
    """This process's equal share.

    To JAX, an empty list means all that are visible, and None one for each process.
    """
    if launch.on_host == 1:
        return []
    count = _visible_gpus()
    if not count:
        return None
    # Such as "2" or "a100:2".
    each_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    if count < launch.on_host or (launch.method == "slurm" and each_task == str(count)):
        return []  # The launcher has already shown each process only its own.
    each, spare = divmod(count, launch.on_host)
    if spare:
        raise UsageError(
            f"{launch.on_host} processes cannot share this host's {count} GPUs equally; "
            "start one process for each host, or one for each GPU"
        )
    return list(range(launch.place * each, (launch.place + 1) * each))


def _visible_gpus() -> int:
    """Counted without JAX, which would take them all."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return len([name for name in listed.split(",") if name.strip()])
    with contextlib.suppress(OSError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        return sum(line.startswith("GPU ") for line in listing.splitlines())
    return 0


def make_repeatable() -> None:
    """Have XLA use only those GPU kernels whose sums come in a fixed order.

    It reads its flags once, as it starts.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if not backends_are_initialized():
        if _REPEATABLE not in flags:
            os.environ["XLA_FLAGS"] = f"{flags} {_REPEATABLE}".strip()
        # cuDNN's LSTM needs this as well.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    elif _REPEATABLE not in flags and jax.default_backend() == "gpu":
        raise UsageError(
            "parallel.deterministic comes too late, because this process has already used the GPU; "
            f"train first, or start it with XLA_FLAGS={_REPEATABLE}"
        )
