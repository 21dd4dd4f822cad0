"""`jaxlm check`."""

from unittest import mock

import jax
import pytest

from jaxlm.ops import lstm, softmax
from jaxlm.selfcheck import ops, table
from jaxlm.store.checkpoints import Checkpoints
from tests.helpers import TASKS
from tests.processes import Process


def results(table):
    rows = [line.strip("| ").split("|") for line in table.splitlines() if line.startswith("|")]
    return {name.strip(): result.strip() for name, result, _ in rows[2:]}


@pytest.fixture
def only(monkeypatch):
    """A function that cuts the check down to some ops and tasks."""

    def cut(cases=(), tasks=()):
        monkeypatch.setattr(ops, "CASES", {name: ops.CASES[name] for name in cases})
        monkeypatch.setattr(table, "TASKS", {name: table.TASKS[name] for name in tasks})
        monkeypatch.setattr(table, "time_step", lambda *_: (1.0, 1))

    return cut


def test_all_of_it_passes_on_four_devices():
    table, log = Process("check", devices=4).finish()
    found = results(table)
    assert table.startswith("Devices: 4 × cpu\n") and not log and "tokens/s" in table
    assert set(found.values()) == {"ok"} and {
        *ops.CASES,
        *(f"train and resume {task}" for task in TASKS),
    } < set(found)


def test_what_has_a_kernel_passes_on_one_device(only, cli):
    only([name for name, case in ops.CASES.items() if case.has_kernel], ["cbow"])
    code, table, _ = cli("check")
    assert code == 0 and set(results(table).values()) == {"ok"}
    assert ("LSTM, in C" in results(table)) == ("Kernels: C" in table)


def test_a_wrong_value_a_wrong_gradient_and_a_crash_each_fail(only, cli, monkeypatch):
    only(["LSTM", "softmax", "dropout", "penalties"])
    monkeypatch.setenv("JAXLM_KERNELS", "0")
    right, backward = lstm.lstm, softmax.cross_entropy.bwd
    monkeypatch.setattr(lstm, "lstm", lambda x, *others: right(1.01 * x, *others))
    monkeypatch.setattr(
        softmax.cross_entropy, "bwd", lambda saved, d_loss: backward(saved, 1.1 * d_loss)
    )
    monkeypatch.setattr("jaxlm.ops.dropout.keep_mask", None)
    code, table, log = cli("check")
    assert code == 1 and log.startswith("Error: these checks failed: LSTM; softmax; dropout.")
    assert results(table)["penalties"] == "ok" and "TypeError" in table


def test_a_gpus_steps_are_timed_in_each_precision_and_a_fault_in_cudnn_is_shown(
    only, cli, monkeypatch
):
    only()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxlm.selfcheck.table.cudnn_fault", lambda precision: "cuDNN failed")
    code, table, _ = cli("check")
    assert (
        code == 0
        and table.count("step of awd:ptb") == 3
        and "no run will use it: cuDNN failed" in table
    )


def test_devices_that_do_not_open_get_one_line(cli, monkeypatch):
    monkeypatch.setattr(jax, "devices", mock.Mock(side_effect=RuntimeError("no driver\nwas found")))
    assert cli("check") == (1, "", "Error: JAX cannot open its devices: no driver was found\n")


def test_a_run_that_resumes_wrongly_fails(only, cli, monkeypatch):
    only(tasks=["cbow"])
    restore = Checkpoints.restore
    monkeypatch.setattr(
        Checkpoints, "restore", lambda *given: jax.tree.map(lambda x: 0.9 * x, restore(*given))
    )
    code, table, _ = cli("check")
    assert (
        code == 1
        and results(table)["train and resume cbow"] == "FAILED"
        and "resumed off by" in table
    )
