"""However the rows are divided, the run is the same. Dropout is on, and the batch of 6 does not divide by 4."""

import signal
import socket

import pytest

import jaxlm
from jaxlm.training import devices
from jaxlm.training.checkpoints import Checkpoints
from tests.helpers import TASKS, assert_close, curve, finish, launch, lines_written, tiny, tiny_flags, wait_for

CONSTANT = {"optim__schedule": "constant"}  # So that a run's length can change without changing its steps.


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("mode", ["jit", "pmap"])
def test_four_devices_give_the_same_curve_and_share_checkpoints_with_one(task, mode, corpus, trained, tmp_path):
    """The first epoch is on one device, the second on four, and the third on one again."""
    jaxlm.train(tiny(task, corpus, train__epochs=1, **CONSTANT), tmp_path)
    flags = tiny_flags(task, corpus, parallel__mode=mode, **CONSTANT)
    _, log = finish(launch("train", *flags, f"--workdir={tmp_path}", devices=4))
    assert log.startswith("Devices: 4 × cpu\n")
    jaxlm.train(tiny(task, corpus, train__epochs=3, **CONSTANT), tmp_path)
    assert_close(curve(tmp_path), curve(trained(task, train__epochs=3, **CONSTANT)), 1e-4)


def test_carried_state_moves_between_devices_in_mid_epoch(corpus, trained, tmp_path):
    jaxlm.train(tiny("awd", corpus, train__max_steps=4, **CONSTANT), tmp_path)
    finish(
        launch("train", *tiny_flags("awd", corpus, train__max_steps=8, **CONSTANT), f"--workdir={tmp_path}", devices=4)
    )
    jaxlm.train(tiny("awd", corpus, train__epochs=3, **CONSTANT), tmp_path)
    assert_close(curve(tmp_path, "train"), curve(trained("awd", train__epochs=3, **CONSTANT), "train"), 1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_four_accumulated_parts_give_the_same_curve(task, trained):
    assert_close(curve(trained(task, train__accumulation=4)), curve(trained(task)), 1e-4)


def two_hosts():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"parallel__coordinator": f"127.0.0.1:{probe.getsockname()[1]}", "parallel__processes": 2}


@pytest.mark.parametrize(("task", "mode"), [(task, "jit") for task in TASKS] + [("awd", "pmap")])
def test_two_processes_give_the_same_curve(task, mode, corpus, trained, tmp_path):
    flags = tiny_flags(task, corpus, parallel__mode=mode, **two_hosts())
    # Only the second host's clock asks for checkpoints in mid-epoch, so the two must agree on when.
    own = [
        ["--config.parallel.process_id=0"],
        ["--config.parallel.process_id=1", "--config.train.checkpoint_minutes=0.001"],
    ]
    processes = [launch("train", *flags, *more, f"--workdir={tmp_path}", devices=2) for more in own]
    try:
        (first, log), (second, _) = map(finish, processes)
    finally:
        for process in processes:
            process.kill()
    assert "Devices: 4 × cpu on 2 hosts" in log and "Validation" in first and "Validation" not in second
    assert_close(curve(tmp_path), curve(trained(task)), 1e-4)
    assert_close(jaxlm.load(tmp_path).eval(), jaxlm.load(trained(task)).eval(), 1e-4)


def test_a_signal_to_one_host_stops_both_after_a_save(corpus, tmp_path):
    flags = [*tiny_flags("awd", corpus, train__epochs=1000, **two_hosts()), f"--workdir={tmp_path}"]
    processes = [launch("train", *flags, f"--config.parallel.process_id={i}") for i in (0, 1)]
    try:
        wait_for(lambda: lines_written(tmp_path), processes[1])
        processes[1].terminate()
        (_, log), _ = (finish(process, 128 + signal.SIGTERM) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert f"Stopped, with step {Checkpoints(tmp_path).latest()[1].step:,} saved" in log


def test_an_unused_gpu_is_named_with_the_install_command(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    assert ("pip install" in devices.describe_devices()) == (devices.jax.default_backend() == "cpu")
    monkeypatch.setattr(devices.shutil, "which", lambda name: None)
    assert "pip install" not in devices.describe_devices()
