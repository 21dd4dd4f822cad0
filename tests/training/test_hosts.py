"""Which GPUs each process takes under Slurm and Open MPI.

JAX reads the faked environment, but opens no socket.
"""

import os
from unittest import mock

import jax
import pytest
from jax._src import clusters, distributed, xla_bridge

import jaxlm
from jaxlm.config.checks import check_config
from jaxlm.runs.setup import Setup
from jaxlm.training import hosts

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}


def slurm(number, each, count=2):
    """The environment of one process, of `each` on each of `count` hosts."""
    found = {"JOB_ID": 7, "STEP_NODELIST": "127.0.0.1", "NTASKS": each * count, "PROCID": number}
    found |= {
        "STEP_TASKS_PER_NODE": f"{each}(x{count})",
        "NODEID": number // each,
        "LOCALID": number % each,
    }
    return {f"SLURM_{name}": str(value) for name, value in found.items()}


def open_mpi(number, each, count=2):
    found = {"SIZE": each * count, "RANK": number, "LOCAL_SIZE": each, "LOCAL_RANK": number % each}
    address = {"OMPI_MCA_orte_hnp_uri": "28672.0;tcp://127.0.0.1:1"}
    return address | {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in found.items()}


@pytest.fixture
def join(monkeypatch):
    """Joins in this environment alone, and gives the GPUs that JAX would then open, as a list or as
    "all".
    """
    # JAX's other detectors ask cloud, TPU and Kubernetes metadata servers, so they are taken out of
    # its list.
    monkeypatch.setattr(
        clusters.ClusterEnv, "_cluster_types", [clusters.OmpiCluster, clusters.SlurmCluster]
    )
    monkeypatch.setattr(clusters.cluster, "running_in_cloud_tpu_vm", False)
    # It holds the server and the client.
    monkeypatch.setattr(distributed, "_jax", runtime := mock.Mock())
    monkeypatch.setattr(xla_bridge, "backends_are_initialized", lambda: False)

    def run(environment, **keys):
        keys = {f"parallel.{key}": value for key, value in (keys or {"distributed": True}).items()}
        parallel, settings = (
            jaxlm.get_config("awd", keys).parallel,
            {"jax_cuda_visible_devices": "all"},
        )
        with (
            mock.patch.dict(os.environ, {"PATH": "/nowhere"} | environment, clear=True),
            mock.patch.object(distributed, "global_state", state := distributed.State()),
            mock.patch.object(distributed.config, "update", settings.__setitem__),
        ):
            hosts.join_hosts(parallel)
        assert runtime.get_distributed_runtime_client.call_args.args[0].startswith("127.0.0.1:")
        run.place, gpus = (
            (state.process_id, state.num_processes),
            settings["jax_cuda_visible_devices"],
        )
        return gpus if gpus == "all" else list(map(int, gpus.split(",")))

    return run


@pytest.mark.parametrize("launcher", [slurm, open_mpi])
@pytest.mark.parametrize(
    ("each", "shares"), [(1, ["all"]), (2, [[0, 1], [2, 3]]), (4, [[0], [1], [2], [3]])]
)
def test_every_gpu_of_each_host_goes_to_one_process(launcher, each, shares, join):
    for number, share in enumerate(2 * shares):
        assert join(launcher(number, each) | FOUR) == share and join.place == (number, 2 * each)


@pytest.mark.parametrize("launcher", [slurm, open_mpi])
def test_left_to_itself_jax_would_take_one_gpu_of_the_four(launcher, join, monkeypatch):
    monkeypatch.setattr(hosts, "find_launch", lambda: None)
    assert join(launcher(1, 1) | FOUR) == [0]


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (slurm(1, 1), "all"),
        (slurm(3, 4), [3]),
        (slurm(3, 4) | {"CUDA_VISIBLE_DEVICES": "3"}, "all"),
        (slurm(1, 2) | {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"}, "all"),
        (slurm(1, 4) | FOUR | {"SLURM_GPUS_PER_TASK": "1"}, [1]),
        (slurm(4, 2) | FOUR | {"SLURM_STEP_TASKS_PER_NODE": "2(x2),1"}, "all"),
        (slurm(0, 1) | open_mpi(1, 2) | FOUR, [2, 3]),
        (open_mpi(0, 1) | FOUR | {"JAX_LOCAL_DEVICE_IDS": "1,3"}, [1, 3]),
    ],
    ids=[
        "uncounted",
        "uncounted four",
        "bound",
        "bound in twos",
        "unbound",
        "uneven",
        "mpirun in Slurm",
        "chosen",
    ],
)
def test_other_layouts(environment, gpus, join):
    assert join(environment) == gpus


def test_gpus_that_no_variable_lists_are_counted_by_nvidia_smi(join, tmp_path):
    (tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\nfor n in 0 1 2 3; do echo "GPU $n: H100 (UUID: GPU-$n)"; done\n'
    )
    (tmp_path / "nvidia-smi").chmod(0o700)
    assert join(open_mpi(1, 2) | {"PATH": str(tmp_path)}) == [2, 3]


def test_hosts_that_are_numbered_by_hand_share_too(join):
    by_hand = {"coordinator": "127.0.0.1:1", "processes": 4, "process_id": 1}
    assert join(FOUR, **by_hand) == "all" and join(slurm(1, 2) | FOUR, **by_hand) == [2, 3]


def test_open_mpi_5_needs_the_first_hosts_address(join):
    environment = {
        name: value for name, value in open_mpi(3, 2).items() if "orte" not in name
    } | FOUR
    assert join(environment | {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1"}) == [
        2,
        3,
    ] and join.place == (3, 4)
    with pytest.raises(jaxlm.UsageError, match="export JAX_COORDINATOR_ADDRESS"):
        join(environment)


@pytest.mark.parametrize(
    ("environment", "fix"), [(slurm(0, 3) | FOUR, "one for each GPU"), ({}, "srun or mpirun")]
)
def test_a_launch_that_cannot_work_is_refused(environment, fix, join):
    with pytest.raises(jaxlm.UsageError, match=fix):
        join(environment)


def test_a_deterministic_run_sets_xlas_flag_in_time_or_is_refused(monkeypatch):
    config, started = (
        jaxlm.get_config("awd", {"parallel.deterministic": True}),
        mock.Mock(return_value=True),
    )
    jax.devices()
    monkeypatch.setattr(hosts, "backends_are_initialized", started)
    with mock.patch.dict(os.environ, XLA_FLAGS="--mine"):
        monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
        Setup(config)
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        with pytest.raises(jaxlm.UsageError, match="too late"):
            Setup(config)
        for started.return_value in (False, False, True):
            Setup(config)
            assert os.environ["XLA_FLAGS"] == "--mine --xla_gpu_deterministic_ops=true"


@pytest.mark.parametrize("address", ["node1", "node1:", "node1:http", "http://node1:80", "a:70000"])
def test_a_coordinator_needs_a_host_and_a_port(address):
    keys = {"parallel.coordinator": address, "parallel.processes": 2, "parallel.process_id": 0}
    with pytest.raises(jaxlm.UsageError, match="must be a host and a port"):
        check_config(jaxlm.get_config("awd", keys))
