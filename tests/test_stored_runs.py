"""What each release stored must go on loading, answering, training and exporting as it did.

A stored folder is never made again. Each holds its data, and the answers that its release gave.
"""

import json
import shutil
from pathlib import Path

import pytest

import jaxlm
from jaxlm.config.storing import from_stored
from jaxlm.files import files_in
from jaxlm.runs.setup import Setup
from jaxlm.store import migrate
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.progress import Progress
from jaxlm.store.run_folder import FORMAT_VERSION, RunFolder
from tests.helpers import TASKS, as_source, assert_close, curve, tiny_flags

FIXTURES = Path(__file__).with_name("fixtures")
STORED = [
    *(f"format-1/{task}" for task in TASKS),
    *(f"193e00f/{name}" for name in (*TASKS, "student", "unfinished")),
    *(f"ef28bd1/{name}" for name in (*TASKS, "student", "mogrifier")),
]
LINE = "the café sees the big dog now"


def answers(run):
    model = jaxlm.load(run)
    if hasattr(model, "classify"):
        return model.classify(LINE).probabilities
    if hasattr(model, "translate"):
        return [model.translate(as_source(LINE)), model.score(as_source(LINE), LINE).log_prob]
    return (
        dict(model.similar("café", top=3))
        if hasattr(model, "similar")
        else model.score(LINE).bits.tolist()
    )


def unpacked(name):
    """Into the current folder. Gives what is expected of it."""
    shutil.unpack_archive(FIXTURES / f"{name}.zip")
    return json.loads(Path("expected.json").read_bytes())


def content(folder):
    return {name: path.read_bytes() for name, path in files_in(Path(folder)).items()}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_answers_exports_and_resumes_by_its_own_command(name, cli):
    wanted, before = unpacked(name), content("run")
    assert_close(answers("run"), wanted["answers"], 1e-4)
    for folder, key in {"export": "export_answers", "export-int8": "int8_answers"}.items():
        if key in wanted:
            assert_close(answers(folder), wanted[key], 0.02 if "int8" in folder else 1e-4)
    if "cbow" not in name:
        jaxlm.load("run").export("export", "portable")
        assert_close(answers("export"), wanted["answers"], 1e-4)
    assert content("run") == before

    if "unfinished" not in name:
        shutil.rmtree(max(Path("run/checkpoints").iterdir()))
    flags = wanted.get("flags") or tiny_flags(Path(name).name, Path("data"))
    for said in ("Resuming", "has finished"):
        code, _, log = cli("train", *flags, "--workdir=run")
        assert code == 0 and said in log, log
    assert_close(RunFolder("run").read_result()["test"]["loss"], wanted["test_loss"], 1e-3)
    if "losses" in wanted:
        assert_close(curve(Path("run")), wanted["losses"], 1e-3)
    assert json.loads(Path("run/config.json").read_bytes())["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("task", TASKS)
def test_a_stored_run_finds_the_lines_that_it_held_out(task, cli, monkeypatch):
    wanted = unpacked(f"193e00f/{task}")
    model = jaxlm.load("run")
    if task == "classifier":  # Its hold-out leaves out copies of test texts, so those must stay.
        monkeypatch.setattr("jaxlm.inference.classifier.own_rows.find_sources", lambda *_: {})
    else:
        model.config.data.test = None
    assert_close(
        model.eval(batch_size=model.config.train.valid_batch_size)["loss"],
        wanted["valid_loss"],
        1e-4,
    )


def test_a_stored_config_resumes_its_run(cli):
    unpacked("format-1/sentence_lm")
    folder = RunFolder("run")
    before = folder.read_result()
    assert (
        jaxlm.train(from_stored(folder.read_config(), folder.path, trust_code=False), "run")[
            "steps"
        ]
        == before["steps"]
    )


@pytest.mark.parametrize(
    ("task", "flag", "message"),
    [
        ("classifier", "--config.model.ngrams", "model.ngrams (False there, True here)"),
        ("awd", "--config.train.rotate_columns", "train.rotate_columns (False there, True here)"),
        ("cbow", "--config.data.holdout_by=text", "data.holdout_by (position there, text here)"),
    ],
)
def test_a_flag_that_a_stored_run_cannot_take_is_refused_and_not_overwritten(
    task, flag, message, refused
):
    unpacked(f"format-1/{task}")
    assert message in refused("train", *tiny_flags(task, Path("data")), flag, "--workdir=run")


@pytest.mark.parametrize("task", ["classifier", "seq2seq"])
def test_the_report_of_a_stored_run_shows_the_texts_that_it_kept(task, cli):
    unpacked(f"format-1/{task}")
    shutil.rmtree("data")
    assert cli("report", "run")[0] == 0
    assert " sees " in Path("report.html").read_text()


def test_a_stored_classifier_that_trains_on_writes_none_of_its_texts_again(cli):
    unpacked("format-1/classifier")
    assert (
        cli("train", *tiny_flags("classifier", Path("data"), train__epochs=3), "--workdir=run")[0]
        == 0
    )
    old, new = (
        Path("run/checkpoints", name, "manifest.json").read_text()
        for name in Checkpoints(Path("run")).names()[1::-1]
    )
    assert " sees " in old and " sees " not in new


@pytest.mark.parametrize(
    ("task", "file"), [("classifier", "ngrams.safetensors"), ("seq2seq", "pairs.json")]
)
def test_damage_to_a_stored_run_is_found_without_checksums(task, file, refused):
    unpacked(f"193e00f/{task}")
    whole = Path("run", file).read_bytes()
    Path("run", file).write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert f"run/{file} is missing or damaged" in refused(
        "export", "run", "out", "--format=portable"
    )


def test_scores_that_were_stored_on_two_scales_are_put_on_one():
    figures = [
        (7.49, {"perplexity": 7.49, "loss": 2.01}),
        (3.64, {"perplexity": 38.0, "loss": 3.64}),
    ]
    stored = [
        dict(contest="train", checkpoint=str(n), score=a, metrics=b)
        for n, (a, b) in enumerate(figures)
    ]
    progress = Progress.from_json(migrate.progress({"stages": {}, "validations": stored}))
    assert progress.ranking()[0].checkpoint == "0"


def test_a_newer_format_is_refused(refused):
    unpacked("format-1/awd")
    stored = json.loads(Path("run/config.json").read_bytes())
    Path("run/config.json").write_text(json.dumps(stored | {"format_version": FORMAT_VERSION + 1}))
    for command in (["eval", "run"], ["train", "--config=awd", "--workdir=run"]):
        assert "from a newer jaxlm; upgrade" in refused(*command)


def test_a_stored_run_keeps_the_defaults_that_it_began_with():
    unpacked("193e00f/awd")
    stored = json.loads(Path("run/config.json").read_bytes())
    stored["train"] |= {"epochs": 8, "dropout_warmup": 8.0}
    stored["optim"]["weight_decay"] = 0.08
    Path("run/config.json").write_text(json.dumps(stored))
    config = Setup(jaxlm.get_config("awd"), RunFolder("run")).config
    assert not config.model.context
    assert config.train.epochs == config.train.dropout_warmup == 8
    assert config.optim.weight_decay == 0.08
