import copy
import json
import shutil
from pathlib import Path

import pytest

import jaxlm
from jaxlm.config.loading import flatten, import_file, shipped_configs
from jaxlm.config.sizing import sized
from jaxlm.runs.setup import Setup, default_workdir
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks import System
from tests.helpers import ROOT, assert_close, tiny, tiny_flags

AWD = import_file(shipped_configs()["awd"])
SMALLEST = AWD.SIZES[min(AWD.SIZES)]


@pytest.mark.parametrize("limit", AWD.SIZES)
def test_each_size_holds_up_to_its_limit(limit):
    config = jaxlm.get_config("awd")
    assert flatten(sized(config, limit - 1)[0]) == flatten(config) | AWD.SIZES[limit]
    assert sized(config, limit)[1] != sized(config, limit - 1)[1] and sized(config, max(AWD.SIZES))[1] == {}


def test_a_key_that_is_set_wins_even_at_its_usual_value():
    config = copy.deepcopy(jaxlm.get_config("awd", {"train.batch_size": "64"}))
    config.model.hidden_size = config.model.hidden_size
    config.model.input_dropout *= 1
    assert type(jaxlm.get_config("awd").model.hidden_size) is int
    left = SMALLEST.keys() - sized(config, 100)[1].keys()
    assert left == {"train.batch_size", "model.hidden_size", "model.input_dropout"}


@pytest.mark.parametrize("keys", [{"train.follow_corpus": False}, *AWD.PRESETS.values()])
def test_presets_keep_their_values(keys):
    assert sized(jaxlm.get_config("awd", keys), 100)[1] == {}


def test_fine_tuning_has_the_first_defaults_whatever_the_corpus():
    config = jaxlm.get_config("awd", {"train.init_from": "run", "model.lock_masks": False})
    assert flatten(sized(config, 100)[0]) == flatten(config) | AWD.FIRST_RELEASE | {"model.lock_masks": False}


def test_a_task_of_the_users_own_has_the_first_defaults():
    class Mine(System):
        pass

    config = jaxlm.get_config("awd", {"task": Mine, "model.lock_masks": False})
    assert flatten(Setup(config).config) == flatten(config) | AWD.FIRST_RELEASE | {"model.lock_masks": False}


def test_a_run_says_and_stores_what_was_chosen_and_resumes_with_it(corpus, cli, monkeypatch):
    keys = {"train__follow_corpus": True, "train__max_steps": 1}
    code, _, log = cli("train", *tiny_flags("awd", corpus, **keys), "--workdir=run")
    chosen, stored = SMALLEST["model.input_dropout"], RunFolder("run").read_config()["model"]
    assert code == 0 and f"model.input_dropout={chosen}" in log and "model.hidden_size" not in log
    assert (stored["input_dropout"], stored["hidden_size"]) == (chosen, 12)
    monkeypatch.setattr("jaxlm.config.values.OpenDefault.for_corpus", lambda self, tokens: 0.125)  # A later release.
    code, _, log = cli("train", *tiny_flags("awd", corpus, **keys | {"train__max_steps": 2}), "--workdir=run")
    assert code == 0 and "Resuming" in log and RunFolder("run").read_config()["model"] == stored


def test_an_older_run_keeps_its_values_and_its_default_folder(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/awd.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    stored = flatten(RunFolder("run").read_config())
    usual = flatten(jaxlm.get_config("awd"))
    keys = {key: value for key, value in stored.items() if value != usual[key] and key != "train.epochs"}
    (setup := Setup(jaxlm.get_config("awd", keys), RunFolder("run"))).plan()
    assert {key: flatten(setup.config)[key] for key in stored} == stored | {"train.epochs": usual["train.epochs"]}
    for preset, name in {"": "awd-builtin-8836cd", "ptb": "awd-builtin-a30221", "long": "awd-builtin-28a8e9"}.items():
        fresh = default_workdir(jaxlm.get_config(f"awd:{preset}"))
        shutil.copytree("run", f"runs/{name}")
        assert default_workdir(jaxlm.get_config(f"awd:{preset}")).name == name
        assert (fresh.name == name) == bool(preset)


def test_an_older_run_resumes_by_its_own_command_to_the_same_end(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/awd.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(max(Path("run/checkpoints").iterdir()))
    result = jaxlm.train(tiny("awd", Path("data")), "run")
    assert_close(result["test"]["loss"], json.loads(Path("expected.json").read_bytes())["test_loss"], 1e-3)


def test_a_copy_of_the_first_config_file_needs_none_of_the_later_keys(corpus):
    config = tiny("awd", corpus).unlock()
    for key in ("model.lock_masks", "train.rotate_columns", "train.dropout_warmup", "train.embedding_rate"):
        del config[key]
    (stage,) = Setup(config).plan().stages
    batches = stage.task.train_batches(1)
    assert stage.task.model.lock_masks and stage.rate_factor("embedding") == 1
    assert not batches.offsets.any() and "strength" not in batches.read(0, range(6))


def test_the_default_has_each_part_of_its_recipe_and_fine_tuning_starts_with_whole_dropouts(corpus, trained):
    (stage,) = Setup(tiny("awd", corpus)).plan().stages
    assert [stage.rate_factor(path) for path in ("embedding", "layer_0/bias")] == [2, 1]
    first, second = (stage.task.train_batches(epoch) for epoch in (0, 1))
    assert (first.strengths[-1], second.strengths[-1]) == (1 / 8, 2 / 8)
    assert list(first.windows.offsets) != list(second.windows.offsets)
    (stage,) = Setup(tiny("awd", corpus, train__init_from=trained("awd"), train__dropout_warmup=8.0)).plan().stages
    assert "strength" not in stage.task.train_batches(0).read(0, range(6))
