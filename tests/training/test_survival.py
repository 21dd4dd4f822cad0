"""Kills, signals, damage and full disks."""

import random
import shlex
import shutil
import signal
import time

import jax
import numpy as np
import pytest

import jaxlm
import jaxlm.text.batching.windows
import jaxlm.training.devices
from jaxlm.kernels import policy
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.lm.task import LanguageModelTask
from tests.helpers import (
    PLAIN_CLASSIFIER,
    PLAIN_LM,
    SAMPLED,
    TASKS,
    assert_same_run,
    last_arrays,
    lines_written,
    many_words,
    metrics,
    tiny,
    tiny_flags,
    write_corpus,
)
from tests.processes import Process


def saving(run):
    return any(not (path / "manifest.json").exists() for path in run.glob("checkpoints/step-*"))


# Large enough for the kernels, which CBOW has at any size.
WIDE = {
    "model__embedding_size": 256,
    "model__hidden_size": 256,
    "train__batch_size": 16,
    "train__log_every": 1,
}
WIDE |= {"optim__learning_rate": 0.002, "data__tokenizer": "ids", "data__dir": None}
WIDE_QRNN = WIDE | {"model__cell": "qrnn"}


@pytest.mark.parametrize(
    ("task", "sizes", "kernels"),
    [
        *((task, {}, ()) for task in TASKS),
        ("awd", WIDE, ("lstm", "matmul", "softmax")),
        ("awd", WIDE | {"model__cell": "mogrifier", "model__context_dropout": 0.5}, ("lstm",)),
        ("awd", WIDE_QRNN, ("qrnn",)),
        ("sentence_lm", SAMPLED, ()),
    ],
    ids=[*TASKS, "lstm-kernels", "mogrifier", "qrnn-kernel", "sampled"],
)
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(
    task, sizes, kernels, corpus, trained, tmp_path, pytestconfig, cli, monkeypatch
):
    kills, chance, built, build = (
        pytestconfig.getoption("kills"),
        random.Random(0),
        set(),
        policy.build,
    )
    settings = sizes | ({"train__epochs": 2 + kills} if kills > 2 else {})
    if sizes is SAMPLED:
        settings |= many_words(corpus)
    if kernels:
        if off := policy.choose().off:
            pytest.skip(off)
        settings["data__train"] = tmp_path / "ids.txt"
        settings["data__train"].write_text(
            " ".join(str(chance.randrange(300)) for _ in range(1500))
        )
    whole, broken, command = (
        trained(task, **settings),
        tmp_path / "run",
        ["train", *tiny_flags(task, corpus, **settings)],
    )
    moments = sorted(chance.sample(range(2, lines_written(whole) - 4), kills))
    for kill, moment in enumerate(moments):
        process = Process(
            *command, f"--workdir={broken}", "--config.train.checkpoint_minutes=0.0003"
        )
        process.wait_for(lambda process=process: "Compiling" in process.output()[1])
        process.wait_for(lambda moment=moment: lines_written(broken) >= moment)
        if kill % 2:
            process.wait_for(lambda: saving(broken))
        time.sleep(chance.uniform(0, 0.02))
        process.kill()
        process.finish(-signal.SIGKILL)
    monkeypatch.setattr(
        policy, "build", lambda name, **macros: build(name, **macros) and not built.add(name)
    )
    code, _, log = cli(*command, f"--workdir={broken}")
    assert built >= set(kernels)
    assert code == 0
    assert "Warning" not in log
    assert "Resuming" in (broken / "train.log").read_text()
    assert_same_run(whole, broken)
    results = [RunFolder(run).read_result() | {"train_seconds": 0} for run in (whole, broken)]
    assert results[0] == results[1]


def test_a_run_that_died_between_two_stages_says_that_it_resumes(corpus, trained, cli, tmp_path):
    def die(*_):
        raise KeyboardInterrupt

    command = "train", *tiny_flags("classifier", corpus), "--workdir=run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "best", die)  # The second stage starts by asking for it.
        assert cli(*command)[0] == 130
    assert "Resuming from the end of language_model." in cli(*command)[2]
    assert_same_run(trained("classifier"), tmp_path / "run")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_prints_the_command_that_resumes(
    number, corpus, trained, tmp_path, cli, monkeypatch
):
    whole, run, read, calls = (
        trained("awd"),
        tmp_path / "my run",
        jaxlm.text.batching.windows.Windows.read,
        [],
    )

    def read_and_signal(*arguments):
        if calls.append(0) or len(calls) == 7:
            signal.raise_signal(number)
        return read(*arguments)

    monkeypatch.setattr(jaxlm.text.batching.windows.Windows, "read", read_and_signal)
    code, _, log = cli("train", *tiny_flags("awd", corpus), f"--workdir={run}")
    assert code == 128 + number and "Stopped, with step 6 saved" in log
    again = shlex.split(log.splitlines()[-1])
    assert cli(*again[again.index("train") :])[0] == 0
    assert_same_run(whole, run)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "part"), [(truncate, "weights"), (flip_a_bit, "rest"), (flip_a_bit, "manifest.json")]
)
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(
    damage, part, corpus, trained, tmp_path, capsys
):
    run = shutil.copytree(trained("awd"), tmp_path / "run")
    place = run / "checkpoints" / Checkpoints(run).names()[0] / part
    damage(
        max(
            (path for path in [place, *place.rglob("*")] if path.is_file()),
            key=lambda path: path.stat().st_size,
        )
    )
    capsys.readouterr()
    jaxlm.train(tiny("awd", corpus), run)
    log = capsys.readouterr().err
    assert "is damaged" in log and "Resuming" in log
    assert_same_run(trained("awd"), run)


def test_loading_takes_other_weights_than_the_best_only_when_told_to(trained, tmp_path, caplog):
    run = shutil.copytree(trained("awd"), tmp_path / "run")
    newest, older = Checkpoints(run).names()
    flip_a_bit(run / "checkpoints" / newest / "weights.safetensors")
    flip_a_bit(damaged := next((run / "checkpoints" / newest / "weights").glob("ocdbt.*/d/*")))
    with pytest.raises(jaxlm.UsageError, match=f"{damaged} is damaged; .* move {newest} away"):
        jaxlm.load(run)
    (run / "checkpoints" / newest).rename(tmp_path / "away")
    np.testing.assert_array_equal(
        jaxlm.load(run).params["embedding"], Checkpoints(run)._read(older, "weights")["embedding"]
    )


@pytest.mark.parametrize("task", ["awd", "classifier"])
def test_fine_tuning_whose_checkpoints_are_all_damaged_starts_from_its_start_again(
    task, corpus, trained, tmp_path
):
    start = shutil.copytree(trained("awd"), tmp_path / "start")
    config = tiny(
        task,
        corpus,
        train__init_from=start,
        train__max_steps=2,
        **{"awd": PLAIN_LM}.get(task, PLAIN_CLASSIFIER),
    )
    jaxlm.train(config, tmp_path / "whole")
    run = shutil.copytree(tmp_path / "whole", tmp_path / "run")
    for manifest in run.glob("checkpoints/*/manifest.json"):
        truncate(manifest)
    start.rename(tmp_path / "moved")
    with pytest.raises(jaxlm.UsageError, match="start is not a run folder"):
        jaxlm.train(config, run)
    (tmp_path / "moved").rename(start)
    jaxlm.train(config, run)
    assert_same_run(tmp_path / "whole", run)


def test_a_failed_write_leaves_the_older_checkpoints_whole(corpus, tmp_path):
    sizes = {"model__hidden_size": 100, **PLAIN_LM}
    jaxlm.train(tiny("awd", corpus, train__epochs=1, **sizes), tmp_path)
    before = Checkpoints(tmp_path).names()
    _, log = Process(
        "train", f"--workdir={tmp_path}", *tiny_flags("awd", corpus, **sizes), file_size=60_000
    ).finish(1)
    assert (
        "could not be written" in log.splitlines()[-1]
        and "(File too large)" in log
        and "Traceback" not in log
    )
    assert Checkpoints(tmp_path).any_whole() and Checkpoints(tmp_path).names() == before
    assert jaxlm.train(tiny("awd", corpus, **sizes), tmp_path)["steps"] > 30


def test_a_second_process_on_the_same_folder_is_refused(corpus, tmp_path):
    with RunFolder(tmp_path).lock():
        _, log = Process("train", *tiny_flags("awd", corpus), f"--workdir={tmp_path}").finish(2)
    assert log.count("\n") == 1 and "another process" in log


def test_changed_data_is_refused_and_moved_data_is_not(corpus, trained, tmp_path):
    run, moved = shutil.copytree(trained("awd"), tmp_path / "run"), write_corpus(tmp_path / "moved")
    assert jaxlm.train(tiny("awd", moved), run) == RunFolder(trained("awd")).read_result()
    (moved / "train.txt").write_bytes(
        (corpus / "train.txt").read_bytes().replace(b"cat", b"dog", 1)
    )
    with pytest.raises(jaxlm.UsageError, match="data has changed"):
        jaxlm.train(tiny("awd", moved), run)


def poison(monkeypatch, steps):
    """Make the loss NaN in these steps, which are known by their keys."""
    loss = LanguageModelTask.loss
    keys = np.array(
        [jax.random.key_data(jax.random.fold_in(jax.random.key(0), step)) for step in steps]
    )

    def poisoned(self, params, carry, batch, key, rows):
        sums, carry = loss(self, params, carry, batch, key, rows)
        bad = key is not None and (jax.random.key_data(key) == keys).all(axis=1).any()
        return sums | {"loss": sums["loss"] * jax.numpy.where(bad, np.nan, 1)}, carry

    monkeypatch.setattr(LanguageModelTask, "loss", poisoned)


def test_steps_that_are_not_finite_are_skipped_and_then_stop_the_run(
    corpus, tmp_path, monkeypatch, cli
):
    poison(monkeypatch, [3, *range(25, 40)])
    flags = tiny_flags(
        "awd", corpus, train__checkpoint_minutes=1e-9, train__log_every=1, **PLAIN_LM
    )
    code, _, log = cli("train", *flags, "--workdir=run")
    assert code == 1 and "step 3 was skipped" in log
    assert "diverged" in log.splitlines()[-1] and "optim.learning_rate" in log.splitlines()[-1]
    assert [record["step"] for record in metrics(tmp_path / "run", "train")] == [
        1,
        2,
        *range(4, 25),
    ]
    assert Checkpoints(tmp_path / "run").newest_progress().step == 24
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(last_arrays(tmp_path / "run")))


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [({"train__bptt": 100}, "train.accumulation"), ({"model__hidden_size": 10**6}, "model.*")],
)
def test_a_run_that_will_not_fit_fails_before_its_first_step(
    overrides, advice, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(jaxlm.training.devices, "free_bytes", lambda: 100_000)
    with pytest.raises(jaxlm.UsageError, match="memory") as error:
        jaxlm.train(tiny("awd", corpus, **overrides, **PLAIN_LM), tmp_path)
    assert advice in str(error.value) and metrics(tmp_path) == []
    assert not RunFolder(tmp_path).used  # So the advice can be taken in the same folder.


def test_a_truncated_compilation_cache_is_repaired_quietly(trained, tmp_path, monkeypatch):
    run = trained("awd")
    monkeypatch.setenv("JAXLM_CACHE", str(tmp_path))
    command = "eval", run, "--cache-settings=weight=0.1,theta=0.5,window=20"  # It runs in JAX.
    wanted, _ = Process(*command).finish()
    entry = max((tmp_path / "compiled").glob("*_window*"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:50])
    assert Process(*command).finish() == (wanted, "")
    assert not entry.exists() or entry.stat().st_size > 50
