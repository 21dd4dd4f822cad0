"""A user's own training loop, and the way from it back to a run folder."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxlm
from tests.helpers import ROOT, TASKS, assert_close, sentences, tiny, tiny_flags


def test_the_manuals_loops_have_the_trainers_losses_on_one_device_and_on_four(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(sentences(250, 0)), encoding="utf-8")
    flags = os.environ["XLA_FLAGS"] + " --xla_force_host_platform_device_count=4"
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.models.own_loop"],
        cwd=tmp_path,
        env=os.environ | {"XLA_FLAGS": flags, "PYTHONPATH": str(ROOT)},
    )
    losses = json.loads(printed)
    assert losses["devices"] == 4 and len(losses["trainer"]) == 20
    assert_close(np.array(losses["jit"]), np.array(losses["trainer"]), 1e-4)
    assert_close(np.array(losses["pmap"]), np.array(losses["jit"]), 1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_changed_weights_are_saved_as_a_run(task, trained, corpus, cli, refused):
    model = jaxlm.load(trained(task))
    before = model.eval()["loss"]
    assert model.module.name is None
    model.params = jax.tree.map(lambda x: x / 2, model.params)
    model.save("saved")
    saved = jaxlm.load("saved")
    assert_close(saved.params, model.params, 0)
    assert saved.eval() == model.eval() and saved.eval()["loss"] != before
    assert cli("report", "saved")[0] == 0
    assert "init_from=saved" in refused("train", *tiny_flags(task, corpus), "--workdir=saved")
    with pytest.raises(jaxlm.UsageError, match="exists already"):
        model.save("saved")
    model.params = model.params | {"extra": np.zeros(3)}
    with pytest.raises(jaxlm.UsageError, match=r"extra.*has the shape \(3,\)"):
        model.save("other")


def test_a_saved_run_scores_generates_exports_and_trains_on(trained, corpus, tmp_path):
    model = jaxlm.load(trained("awd"))
    (word,) = model.encode("fox")
    model.params = model.params | {"softmax_bias": model.params["softmax_bias"].at[word].add(30)}
    model.save(tmp_path / "saved")
    saved = jaxlm.load(tmp_path / "saved")
    assert "fox fox fox" in str(saved.generate(max_tokens=3))
    saved.export(tmp_path / "small", "portable")
    assert "Figures" not in (tmp_path / "small/README.md").read_text()
    jaxlm.train(
        tiny("awd", corpus, train__init_from=tmp_path / "saved", train__max_steps=1),
        tmp_path / "on",
    )
    for name in "saved", "small", "on":
        assert jaxlm.load(tmp_path / name).score("fox").bits[0] < 1e-3
