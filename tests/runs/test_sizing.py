"""What jaxlm chooses for a user, what it never overrides, and which folder a command stands for."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest

import jaxlm
from jaxlm.config import base_config, recipes
from jaxlm.config.loading import flatten, import_file, origins, shipped_configs
from jaxlm.config.recipes import PLAIN_RECIPE, SMALL_CORPORA
from jaxlm.config.resolving import Facts, resolve
from jaxlm.config.storing import run_digest
from jaxlm.models import AWDLanguageModel
from jaxlm.runs.setup import Setup, default_workdir
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.lm.system import StreamSystem
from tests.helpers import TASKS, many_words, metrics, tiny, tiny_flags

AWD = import_file(shipped_configs()["awd"])
SMALLEST = SMALL_CORPORA[min(SMALL_CORPORA)]


class SameModel(AWDLanguageModel):
    gain: float = 1.0


class SameSystem(StreamSystem):
    pass


def chosen_for(config, tokens):
    before = flatten(config) | {"train.precision": "auto"}
    after = flatten(resolve(config, Facts(counts=np.array([tokens]))).config)
    return {key: value for key, value in after.items() if value != before[key]}


def resolved(config):
    setup = Setup(config)
    setup.plan()
    return flatten(setup.config) | {
        key: config[key] for key in ("data.tokenizer", "train.precision")
    }


@pytest.mark.parametrize("limit", SMALL_CORPORA)
def test_each_size_holds_up_to_its_limit(limit):
    config = jaxlm.get_config("awd")
    changes = {key: value for key, value in SMALL_CORPORA[limit].items() if value != config[key]}
    assert chosen_for(config, limit - 1) == changes != chosen_for(config, limit)
    assert chosen_for(config, max(SMALL_CORPORA)) == {}


def test_a_key_that_is_set_wins_even_at_its_usual_value():
    config = copy.deepcopy(jaxlm.get_config("awd", {"train.batch_size": "64"}))
    config.model.hidden_size = config.model.hidden_size
    config.model.input_dropout *= 1
    assert type(jaxlm.get_config("awd").model.hidden_size) is int
    left = chosen_for(jaxlm.get_config("awd"), 100).keys() - chosen_for(config, 100).keys()
    assert left == {"train.batch_size", "model.hidden_size", "model.input_dropout"}


@pytest.mark.parametrize("preset", AWD.PRESETS)
def test_presets_keep_their_values(preset):
    config = jaxlm.get_config(
        f"awd:{preset}", {"data.train": ["a b c d"] * 5000, "data.valid": ["a b"]}
    )
    assert resolved(config) == flatten(config)


def test_fine_tuning_has_the_plain_recipe_whatever_the_corpus(corpus, trained):
    keys = {"model.lock_masks": False, "optim.learning_rate": 0.05, "train.epochs": 2}
    config = tiny("awd", corpus, train__init_from=trained("awd"), train__follow_corpus=True, **keys)
    inherited = {"model.context": True}
    assert resolved(config) == flatten(config) | PLAIN_RECIPE | keys | inherited


def test_resolving_changes_nothing_and_gives_frozen_values_with_their_origins():
    config = jaxlm.get_config("awd", {"train.bptt": 9})
    before = flatten(config), origins(config)
    first, second = (resolve(config, Facts(counts=np.array([100]))) for _ in range(2))
    assert (flatten(config), origins(config)) == before
    assert (flatten(first.config), first.notes) == (flatten(second.config), second.notes)
    keys = "train.bptt", "train.epochs", "optim.clip"
    assert [origins(first.config)[key] for key in keys] == ["user", "chosen", "file"]
    with pytest.raises(AttributeError, match="cannot change"):
        first.config.train.epochs = 1


@pytest.mark.parametrize("own", [{"task": SameSystem}, {"model.module": SameModel}], ids=str)
@pytest.mark.parametrize("lines", [500, 400_000])
def test_a_subclass_that_changes_nothing_has_the_same_recipe(own, lines):
    Path("a.txt").write_text("a b c d\n" * lines)
    keys = {"data.train": "a.txt", "data.valid": ["a b"]}
    usual = resolved(jaxlm.get_config("awd", keys))
    assert resolved(jaxlm.get_config("awd", keys | own)) == usual | own


def test_a_module_takes_a_key_of_its_own_and_a_misspelt_key_is_still_refused(corpus):
    config = tiny("awd", corpus, model__module=SameModel)
    config.model.gain = 2.0
    assert Setup(config).plan().stages[0].task.model.gain == 2.0
    config.model.hiden_size = 3
    with pytest.raises(jaxlm.UsageError, match=r"did you mean model.hidden_size\?"):
        Setup(config)
    lines = ["import jaxlm", "def get_config():", " jaxlm.get_config('awd').train.epoch = 2"]
    Path("mine.py").write_text("\n".join(lines))
    with pytest.raises(jaxlm.UsageError, match=r'mine.py, line 3: .{,160}"epochs"') as error:
        jaxlm.get_config("mine.py")
    assert len(str(error.value)) < 250


@pytest.mark.parametrize(
    ("typed", "meant"), [("optim.lr", "optim.learning_rate"), ("train.bs", "train.batch_size")]
)
def test_a_keys_initials_are_recognised(typed, meant):
    with pytest.raises(jaxlm.UsageError, match=re.escape(f"did you mean {meant}?")):
        jaxlm.get_config("classifier", {typed: 1})


@pytest.mark.parametrize("task", ["awd", "classifier"])
def test_a_caller_can_watch_a_run_stop_it_and_carry_it_on(task, corpus, trained, tmp_path):
    seen = []
    config = tiny(task, corpus)
    stopped = jaxlm.train(config, tmp_path, on_validation=lambda one: seen.append(one) or True)
    timeless = [{key: value for key, value in one.items() if key != "seconds"} for one in seen]
    assert timeless == metrics(tmp_path, "valid") == metrics(trained(task), "valid")[: len(seen)]
    assert len(seen) == (2 if task == "classifier" else 1)
    assert (stopped["steps"], stopped["valid"]["loss"]) == (seen[-1]["step"], seen[-1]["loss"])
    jaxlm.train(config, tmp_path)
    assert metrics(tmp_path) == metrics(trained(task))


def test_a_run_says_and_stores_what_was_chosen_and_resumes_with_it(
    corpus, cli, refused, monkeypatch
):
    keys = {"train__follow_corpus": True, "train__max_steps": 1, "model__output_dropout": 0.3}
    code, _, log = cli("train", *tiny_flags("awd", corpus, **keys), "--workdir=run")
    stored, set_by = RunFolder("run").read_config()["model"], RunFolder("run").as_stored().origins
    assert (
        code == 0
        and "tokens, jaxlm chose other dropouts and penalties and a few lesser settings. Any" in log
    )
    assert (stored["input_dropout"], stored["hidden_size"]) == (SMALLEST["model.input_dropout"], 12)
    assert (set_by["model.input_dropout"], set_by["model.hidden_size"]) == ("chosen", "user")
    without_a_key = tiny_flags("awd", corpus, train__follow_corpus=True)
    assert "model.output_dropout (0.3 there, 0.2 here)" in refused(
        "train", *without_a_key, "--workdir=run"
    )

    later = {10**6: dict.fromkeys(["model.input_dropout", "model.zoneout"], 0.125)}
    monkeypatch.setattr(recipes, "SMALL_CORPORA", later)  # As a later release may have.
    code, _, log = cli(
        "train", *tiny_flags("awd", corpus, **keys | {"train__max_steps": 2}), "--workdir=run"
    )
    assert code == 0 and "Resuming" in log and RunFolder("run").read_config()["model"] == stored


def test_a_plain_command_does_not_take_over_a_run_with_other_settings(corpus, trained, refused):
    flags = [flag for flag in tiny_flags("awd", corpus) if "hidden_size" not in flag]
    assert "model.hidden_size (12 there, 768 here)" in refused(
        "train", *flags, f"--workdir={trained('awd')}"
    )


def test_a_start_gives_its_sizes_and_refuses_the_users_others(corpus, trained):
    keys = {"train.init_from": trained("awd"), "data.dir": corpus, "train.bptt": 10}
    assert resolved(jaxlm.get_config("awd:reference", keys))["model.hidden_size"] == 12
    with pytest.raises(
        jaxlm.UsageError, match=r"has model.hidden_size=12, and cannot take 99; leave that key out"
    ):
        Setup(jaxlm.get_config("awd", keys | {"model.hidden_size": 99}))


def test_a_config_that_lacks_a_key_of_its_task_is_refused_by_name(corpus):
    config = tiny("awd", corpus).unlock()
    del config["model.lock_masks"]
    with pytest.raises(jaxlm.UsageError, match=r"has no key model.lock_masks"):
        Setup(config)


@pytest.mark.parametrize("task", TASKS)
def test_every_key_that_makes_another_run_names_another_folder(task):
    def changed(value):
        return (
            not value
            if isinstance(value, bool)
            else value + 1
            if isinstance(value, int)
            else value + 0.01
        )

    config, names = jaxlm.get_config(task), {}
    for key, value in flatten(config).items():
        if isinstance(value, int | float) and key != "train.profile_steps":
            names[key] = run_digest(jaxlm.get_config(task, {key: changed(value)}))
    same = {key for key, name in names.items() if name == run_digest(config)}
    free = {
        "epochs",
        "finetune_epochs",
        "accumulation",
        "log_every",
        "checkpoint_minutes",
        "max_skips",
        "keep_classes",
    }
    assert (
        all(key.startswith("parallel.") or key.partition(".")[2] in free for key in same)
        and "lm.epochs" not in same
    )
    assert len(set(names.values())) == len(names) - len(same) + 1


def test_the_folder_follows_data_tokenizer_files_and_keys_set_to_their_usual_value():
    changes = [{}, {"model.hidden_size": 768}, {"data.train": ["a"]}, {"data.train": ["b"]}]
    changes += [{"data.tokenizer": name} for name in ("sentencepiece", "a.model", "b.model")]
    names = [[default_workdir(jaxlm.get_config("awd", keys)) for keys in changes] for _ in range(2)]
    assert names[0] == names[1] and len(set(names[0])) == len(changes)
    assert (
        default_workdir(jaxlm.get_config("awd", {"train.epochs": 30, "data.test": "a"}))
        == names[0][0]
    )


@pytest.mark.parametrize(
    ("task", "folder"),
    [("awd", "awd-builtin-867eb5e8"), ("classifier", "classifier-builtin-df20485e")],
)
def test_a_command_names_the_folder_that_it_named_in_the_last_release(task, folder):
    assert default_workdir(jaxlm.get_config(task)) == Path("runs", folder)


def test_a_new_shared_key_leaves_the_default_folder_where_it_was(monkeypatch):
    def grown():
        config = base_config()
        config.train.novelty = 0.5
        return config

    before = default_workdir(jaxlm.get_config("awd"))
    for module in ("jaxlm.config", "jaxlm.config.keys", "jaxlm.config.storing"):
        monkeypatch.setattr(f"{module}.base_config", grown)
    assert default_workdir(jaxlm.get_config("awd")) == before
    assert default_workdir(jaxlm.get_config("awd", {"train.novelty": 0})) != before


def test_the_default_has_each_part_of_its_recipe_and_fine_tuning_starts_with_whole_dropouts(
    corpus, trained
):
    (stage,) = Setup(tiny("awd", corpus)).plan().stages
    assert [stage.rate_factor(path) for path in ("embedding", "layer_0/bias")] == [2, 1]
    first, second = (stage.task.train_batches(epoch) for epoch in (0, 1))
    assert (first.strengths[-1], second.strengths[-1]) == (1 / 7, 2 / 7)
    assert list(first.windows.offsets) != list(second.windows.offsets)
    (stage,) = (
        Setup(tiny("awd", corpus, train__init_from=trained("awd"), train__dropout_warmup=8.0))
        .plan()
        .stages
    )
    assert "strength" not in stage.task.train_batches(0).read(0, range(6))


def zipf(words, tokens):
    shares = 1 / np.arange(1, words + 1)
    return shares / shares.sum() * tokens


def at_scale(tokens, words=40_000, task="sentence_lm", speed=2e11, **keys):
    given = {key.replace("__", "."): value for key, value in keys.items()}
    usual = flatten(jaxlm.get_config(task, given))
    return recipes.for_scale(usual, given, zipf(words, tokens), speed)


def test_more_text_gets_a_wider_model_fewer_passes_and_less_dropout():
    assert at_scale(10**6) == {}
    rows = [at_scale(tokens) for tokens in (2e6, 5e6, 1e8, 1e9)]
    # The first has many passes, whose dropout needs width.
    assert [row["model.hidden_size"] for row in rows] == [768, 512, 768, 1536]
    assert [row["train.epochs"] for row in rows] == [7, 3, 1, 1]
    assert [row["model.input_dropout"] for row in rows] == [0.25, 0.1, 0, 0]
    assert [row["model.context_dropout"] for row in rows] == [0.5, 0.2, 0, 0]
    assert ["train.validate_every" in row for row in rows] == [False, False, True, True]
    assert at_scale(5e6, train__epochs=1)["model.input_dropout"] == 0
    assert set().union(*rows, at_scale(5e6, task="awd")) <= set(recipes._SCALED_KEYS)


def test_less_time_gets_a_smaller_model_unless_the_usual_one_has_enough():
    widths = [
        at_scale(1e8, train__minutes=time)["model.hidden_size"] for time in (0.2, 2, 30, 3000)
    ]
    assert widths == [192, 256, 512, 1536]
    assert at_scale(9e5, 10_000, "awd", train__minutes=0.8)["model.hidden_size"] == 256
    assert at_scale(9e5, 10_000, "awd", train__minutes=30) == {}


def test_only_a_model_that_is_smaller_than_usual_gets_the_finer_softmax():
    fine = at_scale(5e6, train__minutes=1)["model.adaptive_cutoffs"].split(",")
    assert (fine[0], len(fine)) == ("512", 15)
    assert at_scale(5e6)["model.adaptive_cutoffs"].split(",") == fine
    assert at_scale(1e8)["model.adaptive_cutoffs"] == "1000,3000,9000,27000"


def test_words_that_are_not_in_order_of_frequency_get_no_adaptive_softmax():
    counts = zipf(40_000, 1e6)
    assert recipes.for_vocabulary(counts)["model.adaptive_cutoffs"] == "1000,3000,9000,27000"
    assert recipes.for_vocabulary(counts[::-1])["model.adaptive_cutoffs"] == ""
    assert recipes.for_vocabulary(counts[:10_000]) == {}


def test_sizes_that_the_time_chose_hold_when_the_run_resumes_on_a_quicker_machine(
    corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxlm.tasks.lm.system.count_characters", lambda source: 100_000_000)
    monkeypatch.setattr("jaxlm.tasks.lm.system.training_speed", lambda: 1e3)
    keys = {"data.train": many_words(corpus)["data__train"], "model.embedding_size": 8}
    config = jaxlm.get_config("sentence_lm", keys | {"train.minutes": 0.001})
    jaxlm.train(config, tmp_path)
    stored = flatten(RunFolder(tmp_path).read_config())
    wanted = {"model.hidden_size": 192, "model.embedding_size": 8, "train.join_lines": True}
    assert stored.items() >= (wanted | {"data.holdout": 0.002, "data.max_vocab": 100_000}).items()
    monkeypatch.setattr("jaxlm.tasks.lm.system.training_speed", lambda: 1e30)
    jaxlm.train(config, tmp_path)
    assert flatten(RunFolder(tmp_path).read_config()) == stored


def test_a_resumed_run_may_be_told_its_column_but_not_another(corpus):
    lines = (corpus / "train.txt").read_text().splitlines()
    Path("a.csv").write_text("text,other\n" + "".join(f"{line},{line[::-1]}\n" for line in lines))
    keys = {"data__train": "a.csv", "train__max_steps": 1}
    first = jaxlm.train(tiny("awd", corpus, **keys), "run")
    assert jaxlm.train(tiny("awd", corpus, data__text_column="text", **keys), "run") == first
    with pytest.raises(jaxlm.UsageError, match="data"):
        jaxlm.train(tiny("awd", corpus, data__text_column="other", **keys), "run")
