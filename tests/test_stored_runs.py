"""Run folders stored by each released format must go on loading, answering and training as they did.

A stored folder is never made again. When the format's version rises, `python -m tests.test_stored_runs` adds new ones.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import pytest

import jaxlm
from jaxlm.config import base_config
from jaxlm.config.storing import from_stored
from jaxlm.runs import setup
from jaxlm.store.run_folder import FORMAT_VERSION, RunFolder
from tests.helpers import TASKS, as_source, assert_close, tiny, tiny_flags, write_corpus

FIXTURES = Path(__file__).with_name("fixtures")
LINE = "the café sees the big dog now"


def answers(run):
    model = jaxlm.load(run)
    if hasattr(model, "classify"):
        return model.classify(LINE).probabilities
    if hasattr(model, "translate"):
        return [model.translate(as_source(LINE)), model.score(as_source(LINE), LINE).log_prob]
    return dict(model.similar("café", top=3)) if hasattr(model, "similar") else model.score(LINE).bits.tolist()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("task", TASKS)
def test_a_stored_run_answers_as_it_did_and_resumes_to_the_same_end(task, version, tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / f"format-{version}" / f"{task}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    wanted, folder = json.loads(Path("expected.json").read_bytes()), RunFolder("run")
    assert_close(answers("run"), wanted["answers"], 1e-4)
    shutil.rmtree(max(Path("run/checkpoints").iterdir()))
    result = jaxlm.train(from_stored(folder.read_config(), folder.path, trust_code=False), "run")
    assert "Resuming" in Path("run/train.log").read_text()
    assert_close(result["test"]["loss"], wanted["test_loss"], 1e-3)


def test_a_classifier_from_before_ngrams_resumes_by_its_own_command(tmp_path, cli):
    shutil.unpack_archive(FIXTURES / "format-1/classifier.zip", tmp_path)
    before = answers("run")
    code, _, log = cli("train", *tiny_flags("classifier", Path("data")), "--workdir=run")
    assert code == 0, log
    assert not jaxlm.load("run").config.model.ngrams and answers("run") == before


def test_a_key_that_a_stored_run_lacks_counts_as_its_plainest_value(tmp_path, refused):
    """The folder is made to look older than `model.projection`, which the awd config turns on."""
    shutil.unpack_archive(FIXTURES / "format-1/sentence_lm.zip", tmp_path)
    stored = json.loads(Path("run/config.json").read_bytes())
    del stored["model"]["projection"]
    Path("run/config.json").write_text(json.dumps(stored))
    assert jaxlm.load("run").config.model.projection is False
    message = refused("train", "--config=sentence_lm", "--config.model.projection", "--workdir=run")
    assert "model.projection (False there, True here)" in message
    started = setup.Setup(tiny("awd", Path("data"), train__init_from="run"))
    assert "projector" not in started.plan().initial_params() and not started.config.model.projection


@pytest.mark.parametrize("task", TASKS)
def test_a_new_shared_key_leaves_the_default_folder_where_it_was(task, monkeypatch):
    def grown():
        config = base_config()
        config.train.novelty = 0.5
        return config

    before = setup.default_workdir(jaxlm.get_config(task))
    for module in ("jaxlm.config", "jaxlm.config.keys", "jaxlm.config.storing"):
        monkeypatch.setattr(f"{module}.base_config", grown)
    assert setup.default_workdir(jaxlm.get_config(task)) == before
    assert setup.default_workdir(jaxlm.get_config(task, {"train.novelty": 0})) != before


def test_a_newer_format_is_refused(tmp_path, refused):
    shutil.unpack_archive(FIXTURES / "format-1/awd.zip", tmp_path)
    stored = json.loads((tmp_path / "run/config.json").read_bytes())
    (tmp_path / "run/config.json").write_text(json.dumps(stored | {"format_version": FORMAT_VERSION + 1}))
    for command in (["eval", "run"], ["train", "--config=awd", "--workdir=run"]):
        assert "from a newer jaxlm; upgrade" in refused(*command)


def store(task, archive):
    """With its data beside it, and no trace of the machine."""
    result = jaxlm.train(tiny(task, write_corpus(Path("data"))), "run")
    Path("expected.json").write_text(json.dumps({"answers": answers("run"), "test_loss": result["test"]["loss"]}))
    Path("run/config.json").write_text(Path("run/config.json").read_text().replace(f"{Path.cwd()}/", ""))
    shutil.rmtree("run/tensorboard")
    Path("run/train.log").unlink()
    shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    for name in TASKS:
        if not (place := FIXTURES.resolve() / f"format-{FORMAT_VERSION}" / f"{name}.zip").exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                store(name, place)
