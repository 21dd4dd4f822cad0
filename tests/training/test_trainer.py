import dataclasses
import json
import re
import shutil
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

import jaxlm
from jaxlm.runs.setup import Setup
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Cursor
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.lm.system import StreamSystem
from jaxlm.training.optimizers import check_optim, make_optimizer, rate_schedule
from jaxlm.training.runner import Runner, fresh_params
from jaxlm.training.step import StepMetrics
from jaxlm.training.task import Plan, Stage, ranked_alike
from jaxlm.training.trainer import Trainer
from tests.helpers import (
    PLAIN_LM,
    assert_close,
    assert_same_run,
    curve,
    last_arrays,
    metrics,
    sentences,
    tiny,
    write_corpus,
)


@pytest.fixture(scope="module")
def overfitting(tmp_path_factory):
    """Settings under which validation soon gets worse: its words come in the opposite order."""
    folder = tmp_path_factory.mktemp("overfitting")
    lines = sentences(20, 0)
    (folder / "train.txt").write_text("\n".join(lines), encoding="utf-8")
    (folder / "valid.txt").write_text(
        "\n".join(" ".join(line.split()[::-1]) for line in lines), encoding="utf-8"
    )
    settings = {
        "optim__name": "sgd",
        "optim__learning_rate": 10.0,
        "optim__momentum": None,
        "optim__weight_decay": 0.0,
    }
    settings |= {
        "optim__schedule": "constant",
        "optim__average": "ntasgd",
        "optim__average_patience": 2,
    }
    return lambda **more: tiny("awd", folder, **PLAIN_LM | settings | more)


def test_ntasgd_switches_evaluates_the_average_and_resumes_on_either_side(overfitting, tmp_path):
    jaxlm.train(overfitting(train__epochs=12), tmp_path / "whole")
    averaged = [record["averaged"] for record in metrics(tmp_path / "whole", "valid")]
    switch = averaged.index(True)
    assert 3 < switch < 10 and all(averaged[switch:])
    for epochs in (switch - 1, switch, switch + 1, 12):
        jaxlm.train(overfitting(train__epochs=epochs), tmp_path / "parts")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")

    jaxlm.train(overfitting(train__epochs=12, optim__average="off"), tmp_path / "plain")
    assert_close(curve(tmp_path / "plain", "train"), curve(tmp_path / "whole", "train"), 1e-3)
    assert (
        abs(curve(tmp_path / "plain", "valid")[-1] - curve(tmp_path / "whole", "valid")[-1]) > 0.01
    )


@pytest.mark.parametrize(("average", "shares"), [("always", [1, 1, 1]), ("recent", [1, 8, 36])])
def test_the_average_is_a_mean_of_the_steps(average, shares, overfitting, tmp_path):
    seen = []
    for steps in (1, 2, 3):
        jaxlm.train(overfitting(train__max_steps=steps, optim__average="off"), tmp_path / "plain")
        seen.append(Checkpoints(tmp_path / "plain")._read(f"step-{steps:09d}-validated", "weights"))
    jaxlm.train(overfitting(train__max_steps=3, optim__average=average), tmp_path / "averaged")
    wanted = jax.tree.map(lambda *x: np.average(x, axis=0, weights=shares), *seen)
    assert_close(last_arrays(tmp_path / "averaged")["weights"], wanted)


@pytest.mark.parametrize(
    ("scores", "stalled"),
    [([5, 9, 9, 9, 9, 9], False), ([5, 9, 9, 9, 9, 9, 6], True), ([7, 1, 1, 1, 1, 1, 6], False)],
)
def test_the_trigger_looks_back_more_than_five_epochs(scores, stalled):
    assert Cursor(scores=scores).stalled(5) == stalled


def test_fine_tuning_restarts_from_the_best_and_more_epochs_reopen_the_first_stage(
    overfitting, tmp_path, monkeypatch
):
    jaxlm.train(overfitting(train__epochs=5), tmp_path)
    best, starts, new_state = jaxlm.load(tmp_path).params, [], Runner.new_state
    monkeypatch.setattr(
        Runner, "new_state", lambda self, params: starts.append(params) or new_state(self, params)
    )
    result = jaxlm.train(overfitting(train__epochs=5, train__finetune_epochs=1), tmp_path)
    assert_close(starts, [best], 0)
    *_, latest, tuned = metrics(tmp_path, "valid")
    assert (tuned["stage"], tuned["averaged"]) == ("finetune", True)
    assert result["valid"]["loss"] == min(curve(tmp_path, "valid")) < latest["loss"]
    jaxlm.train(overfitting(train__epochs=6, train__finetune_epochs=1), tmp_path)
    assert [(r["stage"], r["epoch"]) for r in metrics(tmp_path, "valid")[-2:]] == [
        ("train", 6),
        ("finetune", 1),
    ]


def test_early_stopping_keeps_the_best_and_the_latest(overfitting, tmp_path):
    result = jaxlm.train(
        overfitting(train__epochs=50, train__patience=4, optim__average="off"), tmp_path
    )
    losses = curve(tmp_path, "valid")
    assert len(losses) == np.argmin(losses) + 5 and len(Checkpoints(tmp_path).names()) <= 3
    assert_close(jaxlm.load(tmp_path).eval(batch_size=3), result["valid"])


def test_the_trace_holds_the_steps_that_were_asked_for(corpus, tmp_path):
    jaxlm.train(
        tiny("cbow", corpus, train__max_steps=7, train__profile_from=4, train__profile_steps=2),
        tmp_path,
    )
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = (event for plane in planes for line in plane.lines for event in line.events)
    assert [dict(event.stats)["step_num"] for event in events if event.name == "train"] == [4, 5]
    with pytest.raises(jaxlm.UsageError, match="profile_steps is 0"):
        jaxlm.train(tiny("cbow", corpus, train__profile_from=4), tmp_path)


def test_raising_the_epochs_continues_and_explains_the_schedule(corpus, trained, tmp_path, capsys):
    run = shutil.copytree(trained("awd"), tmp_path / "run")
    result = jaxlm.train(tiny("awd", corpus, train__epochs=3, train__profile_steps=2), run)
    assert "so the learning rate changes from" in capsys.readouterr().err
    before = metrics(trained("awd"))
    assert (
        metrics(run)[: len(before)] == before
        and result["steps"] == metrics(run)[-1]["step"] > before[-1]["step"]
    )
    assert list(run.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert b"valid/perplexity" in b"".join(
        path.read_bytes() for path in run.glob("tensorboard/events*")
    )


def test_other_settings_on_a_used_folder_are_refused_by_name(corpus, trained):
    with pytest.raises(
        jaxlm.UsageError,
        match=r"seed \(0 there, 1 here\), model.layers \(1 there, 2 here\)|model.layers.*seed",
    ):
        jaxlm.train(
            tiny("awd", corpus, seed=1, model__layers=2, train__log_every=9), trained("awd")
        )


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl"])
def test_a_folder_of_other_files_is_left_alone(name, corpus, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(jaxlm.UsageError, match="another"):
        jaxlm.train(tiny("awd", corpus), tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(jaxlm.UsageError, match="newer jaxlm"):
        jaxlm.load(tmp_path)


def test_bfloat16_follows_float32_and_keeps_float32_weights(trained):
    """With seed 0, the two runs leave the first plateau at different steps."""
    run = trained("awd", seed=1, train__precision="bfloat16", parallel__kernel=False)
    exact = curve(trained("awd", seed=1))
    assert curve(run) != exact
    assert_close(curve(run), exact, 0.02)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(last_arrays(run)["weights"])} == {"float32"}


def test_init_from_adapts_a_model_to_a_second_corpus(trained, tmp_path):
    first = shutil.copytree(trained("awd"), tmp_path / "first")
    second = write_corpus(tmp_path / "second", nouns=("fox",))
    before = jaxlm.load(first).eval(second / "test.txt")
    config = tiny("awd", second, train__init_from=first, train__epochs=1)
    result = jaxlm.train(config, tmp_path / "run")
    assert result["test"]["loss"] < before["loss"] - 0.1
    assert_close(Setup(config).plan().initial_params(), jaxlm.load(first).params, 0)
    adapted = jaxlm.load(tmp_path / "run")
    assert adapted.tokens == jaxlm.load(first).tokens and adapted.config.model.hidden_size == 12
    shutil.rmtree(first)
    config.train.epochs = 2
    assert jaxlm.train(config, tmp_path / "run")["steps"] > result["steps"]


class TwoStages(StreamSystem):
    def stages(self, task):
        frozen = Stage(
            "frozen",
            task,
            self.config.optim,
            1,
            2,
            trainable=lambda path: path.startswith("projector/"),
        )
        own = {
            "start": lambda best: best | {"embedding": 0 * best["embedding"]},
            "make_step": lambda *_: add_one,
        }
        return [frozen, dataclasses.replace(frozen, name="own step", **own)]


def add_one(state, carry, share, control):
    return (
        state._replace(params=jax.tree.map(lambda x: x + 1, state.params)),
        carry,
        StepMetrics({"loss": 1.0}, {"loss": 1}),
    )


def test_a_stage_can_freeze_weights_change_its_start_and_bring_its_own_step(corpus, tmp_path):
    config = tiny("awd", corpus, task=TwoStages, **PLAIN_LM)
    jaxlm.train(config, tmp_path)
    start = fresh_params(TwoStages(config).prepare(None).stages[0].task, 0)
    frozen = Checkpoints(tmp_path)._read("step-000000002-validated", "weights")
    assert_close(frozen["layer_0"], start["layer_0"], 1e-7)
    assert not np.allclose(frozen["projector"]["scale"], start["projector"]["scale"])
    assert (last_arrays(tmp_path)["weights"]["embedding"] == 2).all()
    assert RunFolder(tmp_path).read_result()["steps"] == 4


def optim(**keys):
    keys = {"learning_rate": 8e-3, "weight_decay": 0.1} | keys
    return jaxlm.get_config("awd", {f"optim.{key}": value for key, value in keys.items()}).optim


@pytest.mark.parametrize(
    "name", ["lion", "adafactor", "rmsprop", "lamb", "adagrad", "nadam", "muon"]
)
def test_named_optimizers_descend(name):
    check_optim(settings := optim(name=name))
    optimizer, params = make_optimizer(settings, 0.1, 0.8), {"w": np.ones((2, 2), np.float32)}
    assert (jax.jit(optimizer.update)(params, optimizer.init(params), params)[0]["w"] < 0).all()


@pytest.mark.parametrize("keys", [{}, {"name": "adam"}, {"function": optax.rmsprop}])
def test_decay_is_decoupled_and_on_matrices_only(keys):
    optimizer, params = (
        make_optimizer(optim(**keys), 0.5, 0.8),
        {"matrix": np.ones((1, 1)), "vector": np.ones(1)},
    )
    updates, _ = optimizer.update(
        jax.tree.map(np.zeros_like, params), optimizer.init(params), params
    )
    assert_close(updates, {"matrix": -0.05, "vector": 0.0})


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"schedule": "trapezoid", "decay_from": 0.5}, {0: 0.2, 4: 1, 50: 1, 75: 0.5, 99: 0.02}),
        ({"schedule": "step", "decay_from": 0.8}, {79: 1, 80: 0.1}),
        ({"schedule": "warmup_cosine_decay"}, {0: 0, 5: 1, 100: 0}),
        ({"schedule": "exponential_decay", "schedule_options": "decay_rate=0.25"}, {50: 0.5}),
        (
            {"schedule_function": lambda step, total: optax.linear_schedule(2, 0, total)(step)},
            {25: 1.5},
        ),
    ],
)
def test_schedules(keys, wanted):
    schedule = rate_schedule(optim(learning_rate=1.0, **keys), 100)
    assert_close({step: schedule(step) for step in wanted}, wanted)


@pytest.mark.parametrize("name", ["trapezoid", "one_cycle"])
@pytest.mark.parametrize("total", [1, 2, 3])
def test_schedules_of_a_few_steps_never_waste_one(name, total):
    assert all(
        0 < rate_schedule(optim(schedule=name), total)(step) <= 8e-3 for step in range(total)
    )


def test_a_time_budget_chooses_the_steps_once_and_a_resumed_run_keeps_them(
    corpus, tmp_path, monkeypatch
):
    clock, advance, stops = [0.0], Runner.advance, [25]

    def one_second(self, batches, index, step, *more):
        clock[0] += 1 if stops else 5  # After the restart, the machine is slower.
        if step in stops:
            stops.clear()
            raise KeyboardInterrupt
        return advance(self, batches, index, step, *more)

    monkeypatch.setattr(Runner, "advance", one_second)
    for module in ("trainer", "recorder"):
        monkeypatch.setattr(
            f"jaxlm.training.{module}.time",
            SimpleNamespace(monotonic=lambda: clock[0], time_ns=int),
        )
    with pytest.raises(KeyboardInterrupt):
        jaxlm.train(tiny("awd", corpus, train__minutes=1.0), tmp_path / "timed")
    for _ in range(2):
        assert (
            jaxlm.train(tiny("awd", corpus, train__minutes=1.0), tmp_path / "timed")["steps"] == 55
        )  # Five were trials.
    jaxlm.train(tiny("awd", corpus, train__epochs=9, train__max_steps=55), tmp_path / "counted")
    assert_same_run(tmp_path / "timed", tmp_path / "counted")


def test_fine_tuning_that_does_harm_does_not_replace_the_best_weights(corpus, tmp_path):
    config = tiny("awd", corpus, train__best_by="perplexity", train__finetune_epochs=1)
    setup = Setup(config)
    plan = setup.plan()
    ruined = dataclasses.replace(
        plan.stages[1], start=lambda best: jax.tree.map(np.zeros_like, best)
    )
    plan = dataclasses.replace(plan, stages=[plan.stages[0], ruined])
    result = Trainer(plan, setup.settings, RunFolder(tmp_path)).run()
    found = [record["perplexity"] for record in metrics(tmp_path, "valid")]
    assert result["valid"]["perplexity"] == min(found) < found[-1]


def test_no_stage_can_lose_the_figure_that_picks_the_best_checkpoint():
    first, last = object(), object()
    stages = [
        Stage(name, task, None, 1) for name, task in zip("abc", (first, last, last), strict=True)
    ]
    assert [s.best_by for s in ranked_alike(Plan(stages, ""), ("f1", -1)).stages] == [
        ("loss", 1),
        *[("f1", -1)] * 2,
    ]
    stages[2] = dataclasses.replace(stages[2], best_by=("loss", 1))
    assert {stage.best_by for stage in ranked_alike(Plan(stages, ""), ("f1", -1)).stages} == {
        ("loss", 1)
    }


def test_a_stage_keeps_its_share_of_a_time_budget_that_compiling_has_used_up(
    corpus, tmp_path, monkeypatch
):
    clock, advance, try_batch = [0.0], Runner.advance, Runner.try_batch

    def taking(seconds, method):
        def slowly(*arguments):
            clock[0] += seconds
            return method(*arguments)

        return slowly

    monkeypatch.setattr(Runner, "advance", taking(1, advance))
    monkeypatch.setattr(Runner, "try_batch", taking(50, try_batch))
    for module in ("trainer", "recorder"):
        monkeypatch.setattr(
            f"jaxlm.training.{module}.time",
            SimpleNamespace(monotonic=lambda: clock[0], time_ns=int),
        )
    jaxlm.train(tiny("awd", corpus, train__minutes=1.0, train__finetune_epochs=2), tmp_path)
    assert [cursor.steps for cursor in Checkpoints(tmp_path).newest_progress().stages.values()] == [
        24,
        24,
    ]
    log = (tmp_path / "train.log").read_text()
    assert "in a 1-minute run" in log and re.search(r"about [1-9]\d* s over its budget", log)


def test_the_recurrent_state_is_carried_within_an_epoch_and_cleared_after_it(
    corpus, tmp_path, monkeypatch
):
    advance, seen = Runner.advance, []

    def watched(runner, batches, index, *more):
        seen.append((index, any(np.any(part) for part in jax.tree.leaves(runner.carry))))
        return advance(runner, batches, index, *more)

    monkeypatch.setattr(Runner, "advance", watched)
    jaxlm.train(tiny("awd", corpus, train__epochs=2), tmp_path)
    assert [index for index, has_state in seen if not has_state] == [0, 0]


def test_a_checkpoints_record_that_has_changed_but_is_still_json_is_damaged(trained, tmp_path):
    checkpoints = Checkpoints(shutil.copytree(trained("awd"), tmp_path / "run"))
    newest, older, *_ = checkpoints.names()
    path = checkpoints.folder / newest / "manifest.json"
    content = json.loads(path.read_text())
    content["progress"]["step"] += 1
    path.write_text(json.dumps(content))
    checkpoints.recover()
    assert checkpoints.names()[0] == older
