"""However the rows are divided, the run is the same.

Dropout is on, and no batch size here divides by 4.
"""

import shutil
import signal

import pytest

import jaxlm
from jaxlm.store.checkpoints import Checkpoints, checkpoint_name
from jaxlm.training import devices
from tests.helpers import (
    PLAIN_CLASSIFIER,
    PLAIN_LM,
    SAMPLED,
    TASKS,
    assert_close,
    curve,
    lines_written,
    many_words,
    metrics,
    tiny,
    tiny_flags,
)
from tests.processes import Process, two_hosts

# So that a run's length can change without changing its steps.
CONSTANT = {"optim__schedule": "constant"}


@pytest.mark.parametrize(
    ("task", "mode"), [(task, "jit") for task in TASKS] + [("awd", "pmap"), ("classifier", "pmap")]
)
def test_four_devices_go_on_from_ones_checkpoint_with_the_same_curve(
    task, mode, corpus, trained, tmp_path
):
    """The first epoch is on one device, and the second on four."""
    run = shutil.copytree(trained(task), tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / checkpoint_name(metrics(run)[-1]["step"], validated=True))
    _, log = Process(
        "train", *tiny_flags(task, corpus, parallel__mode=mode), f"--workdir={run}", devices=4
    ).finish()
    assert log.startswith("Devices: 4 × cpu\n") and "Resuming" in log
    assert_close(curve(run), curve(trained(task)), 1e-4)


def test_the_sample_depends_neither_on_the_devices_nor_on_accumulation(corpus, trained, tmp_path):
    keys = SAMPLED | many_words(corpus)
    flags = tiny_flags("sentence_lm", corpus, train__accumulation=2, **keys)
    Process("train", *flags, f"--workdir={tmp_path}", devices=4).finish()
    assert_close(curve(tmp_path), curve(trained("sentence_lm", **keys)), 1e-4)
    assert [record["step"] for record in metrics(tmp_path, "valid")][:1] == [25]


def test_subwords_depend_neither_on_the_kernel_nor_on_the_devices(corpus, trained, tmp_path):
    flags = tiny_flags("cbow", corpus, train__accumulation=2, model__subwords=True)
    Process("train", *flags, f"--workdir={tmp_path}", devices=4).finish()
    assert_close(curve(tmp_path), curve(trained("cbow", model__subwords=True)), 1e-4)


def test_carried_state_moves_between_devices_in_mid_epoch(corpus, trained, tmp_path):
    jaxlm.train(tiny("awd", corpus, train__max_steps=4, **CONSTANT), tmp_path)
    flags = tiny_flags("awd", corpus, train__max_steps=8, **CONSTANT)
    Process("train", *flags, f"--workdir={tmp_path}", devices=4).finish()
    jaxlm.train(tiny("awd", corpus, train__epochs=3, **CONSTANT), tmp_path)
    assert_close(
        curve(tmp_path, "train"), curve(trained("awd", train__epochs=3, **CONSTANT), "train"), 1e-4
    )


@pytest.mark.parametrize("task", TASKS)
def test_four_accumulated_parts_give_the_same_curve(task, trained):
    # Batch-norm sees only a part.
    more = {"model__batch_norm": False, "lm__epochs": 0} if task == "classifier" else {}
    assert_close(
        curve(trained(task, train__accumulation=4, **more)), curve(trained(task, **more)), 1e-4
    )


@pytest.mark.parametrize(
    ("task", "mode"), [("awd", "pmap"), ("classifier", "jit"), ("cbow", "jit")]
)
def test_two_processes_give_the_same_curve(task, mode, corpus, trained, tmp_path):
    """These have the carried state, the stages and judged figures, and the sparse step."""
    plain = PLAIN_CLASSIFIER if task == "classifier" else {}
    alone, flags = (
        trained(task, **plain),
        tiny_flags(task, corpus, parallel__mode=mode, **plain, **two_hosts()),
    )
    # Only the second host's clock asks for checkpoints in mid-epoch, so the two must agree on when.
    own = [
        ["--config.parallel.process_id=0"],
        ["--config.parallel.process_id=1", "--config.train.checkpoint_minutes=0.01"],
    ]
    processes = [
        Process("train", *flags, *more, f"--workdir={tmp_path}", devices=2) for more in own
    ]
    try:
        (first, log), (second, _) = (process.finish() for process in processes)
    finally:
        for process in processes:
            process.kill()
    figures = "Estimate" if task == "classifier" else "Validation"
    assert "Devices: 4 × cpu on 2 hosts" in log
    assert figures in first and figures not in second
    assert_close(curve(tmp_path), curve(alone), 1e-4)
    assert_close(
        jaxlm.load(tmp_path).params["embedding"], jaxlm.load(alone).params["embedding"], 1e-3
    )


def test_a_signal_to_one_host_stops_both_after_a_save(corpus, tmp_path):
    flags = [
        *tiny_flags("awd", corpus, train__epochs=1000, **PLAIN_LM, **two_hosts()),
        f"--workdir={tmp_path}",
    ]
    processes = [Process("train", *flags, f"--config.parallel.process_id={i}") for i in (0, 1)]
    try:
        processes[1].wait_for(lambda: lines_written(tmp_path))
        processes[1].terminate()
        (_, log), _ = (process.finish(128 + signal.SIGTERM) for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert f"Stopped, with step {Checkpoints(tmp_path).newest_progress().step:,} saved" in log


def test_an_unused_gpu_is_named_with_the_install_command(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    assert ("pip install" in devices.describe_devices()) == (devices.jax.default_backend() == "cpu")
    monkeypatch.setattr(devices.shutil, "which", lambda name: None)
    assert "pip install" not in devices.describe_devices()


def test_the_default_stream_model_agrees_on_four_devices_at_a_rate_that_is_stable(tmp_path):
    """At its own rate with one step of warm-up, it magnifies any rounding: see "Rounding" in
    docs/devices.md.
    """
    keys = {
        "train.max_steps": 20,
        "train.batch_size": 16,
        "optim.learning_rate": 0.002,
        "train.log_every": 1,
    }
    keys |= {
        "model.embedding_size": 32,
        "model.hidden_size": 96,
        "data.max_vocab": 500,
        "train.follow_corpus": False,
    }
    flags = [f"--config.{key}={value}" for key, value in keys.items()]
    four = Process("train", "--config=awd", *flags, f"--workdir={tmp_path}/four", devices=4)
    jaxlm.train(jaxlm.get_config("awd", keys), tmp_path / "one")
    four.finish()
    assert_close(curve(tmp_path / "four"), curve(tmp_path / "one"), 1e-6)
