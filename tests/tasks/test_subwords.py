"""Vectors for unseen words, and training on with new ones."""

import pickle
import shutil

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.runs import loading
from jaxlm.runs.setup import Setup
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.common.embeddings import read_vectors
from tests.helpers import assert_close, assert_same_run, sentences, tiny
from tests.reference.cbow import ngram_rows

ANIMALS = ["aardvark", "bandicoot", "capybara", "dromedary", "echidna", "flamingo", "gazelle"]
ANIMALS += ["hippopotamus", "impala", "jackrabbit", "kookaburra", "lemming", "mongoose", "narwhal"]
NEW_TEXT = [f"the {a} sees the {b}" for a in ANIMALS for b in ANIMALS[:5]]


@pytest.fixture
def run(trained):
    return trained("cbow", model__subwords=True)


def training_on(run, **keys):
    new = {"data__train": NEW_TEXT, "data__valid": NEW_TEXT[:9], "data__dir": None}
    return tiny("cbow", None, train__init_from=run, **new | keys)


def test_any_word_has_a_vector(run, cli, refused, tmp_path):
    model = jaxlm.load(run)
    table = model.params["ngrams"]
    wanted = table[ngram_rows("cafés", 3, 6, len(table))].mean(axis=0)
    assert_close([model["cafés"], model["CAFE\u0301S"]], [wanted, wanted])
    assert "Cat" in model and "cafés" not in model and (model["Cat"] == model["cat"]).all()
    assert (pickle.loads(pickle.dumps(model))["cafés"] == model["cafés"]).all()
    assert (read_vectors(run).table == model.vectors).all()
    assert len(cli("similar", run, "cats", "-dogs", "+dog", "--top=3")[1].splitlines()) == 3
    assert "is over" in refused("train", "--config=cbow", "--config.model.shortest_ngram=7")
    flags = "--config.model.objective=skipgram", "--config.model.combine=sum"
    assert "model.combine=mean" in refused("train", "--config=cbow", *flags)


def test_a_word_with_no_learnt_ngram_has_no_neighbours(run, refused):
    assert "'zqzqzq' has no vector" in refused("similar", run, "zqzqzq")


def test_word_tests_count_unseen_words(run, tmp_path):
    model = jaxlm.load(run)
    pairs = [("cat", "cats"), ("dogs", "doggy"), ("the", "gnu"), ("cat", "dog")]
    scores = [
        model[a] @ model[b] / np.linalg.norm(model[a]) / np.linalg.norm(model[b]) for a, b in pairs
    ]
    rows = [f"{a} {b} {score:.6f}\n" for (a, b), score in zip(pairs, scores, strict=True)]
    (tmp_path / "pairs").write_text("".join(rows))
    answer = model.similar("cats -dogs +the", top=1)[0].word
    (tmp_path / "questions").write_text(f": all\ndogs cats the {answer}\na the cat gnus\n", "utf-8")
    similarity, analogies = model.eval(tmp_path / "pairs", tmp_path / "questions").values()
    assert (similarity["coverage"], similarity["pearson"]) == (1, pytest.approx(1))
    assert (analogies["coverage"], analogies["accuracy"]) == (0.5, 1)


def test_the_table_has_a_row_for_each_ngram(run):
    model = jaxlm.load(run)
    tokens = [*model.words, "<pad>", "<unk>", "<eos>"]
    distinct = {row for token in tokens for row in ngram_rows(token, 3, 6, 2**32)}
    assert len(model.params["ngrams"]) == model.config.model.buckets == len(distinct)


@pytest.mark.parametrize(
    ("had_subwords", "keys"),
    [
        (False, {}),
        (False, {"model__subwords": True}),
        (True, {}),
        (True, {"model__buckets": 7}),
        (True, {"model__subwords": False}),
    ],
)
def test_training_on_starts_from_every_earlier_vector(had_subwords, keys, trained, tmp_path):
    run = trained("cbow", model__subwords=True) if had_subwords else trained("cbow")
    old = jaxlm.load(run)
    setup = Setup(training_on(run, **keys))
    plan = setup.plan()
    plan.save(tmp_path)
    (tmp_path / "config.json").write_bytes((run / "config.json").read_bytes())
    new = loading._open_run(RunFolder(tmp_path), setup.config, plan.initial_params(), {})
    assert new.words[: len(old.words)] == old.words
    assert set(new.words[len(old.words) :]) == set(ANIMALS)
    assert_close(new.vectors[: len(old.words)], old.vectors)
    if had_subwords and not keys:
        assert len(new.params["ngrams"]) > len(old.params["ngrams"])
        assert (new["unheard"] == old["unheard"]).all()


def test_a_run_that_trains_on_resumes_without_its_start(run, tmp_path):
    source = shutil.copytree(run, tmp_path / "source")
    keys = {"optim__schedule": "constant", "model__objective": "skipgram", "data__max_vocab": 30}
    jaxlm.train(training_on(source, **keys), tmp_path / "whole")
    jaxlm.train(training_on(source, train__epochs=1, **keys), tmp_path / "broken")
    shutil.rmtree(source)
    jaxlm.train(training_on(source, **keys), tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert len(jaxlm.load(tmp_path / "whole").words) <= 30
    assert Setup(training_on(tmp_path / "whole")).plan().stages[0].task.skip_gram


def test_an_imported_fasttext_model_trains_on(run, tmp_path):
    old = jaxlm.load(run)
    jaxlm.import_run(*old.export(tmp_path / "old.bin"), tmp_path / "imported")
    jaxlm.train(training_on(tmp_path / "imported"), tmp_path / "new")
    new = jaxlm.load(tmp_path / "new")
    assert new.config.model.subwords and set(new.words) == {*old.words, *ANIMALS}


def test_a_word_with_subwords_starts_at_a_given_vector(tmp_path):
    (tmp_path / "glove.txt").write_text("cat 1 2 3\n")
    keys = {"data.train": sentences(200, 0), "train.init_vectors": tmp_path / "glove.txt"}
    keys |= {"model.embedding_size": 3, "data.subsample": 0}
    plan = Setup(jaxlm.get_config("cbow:subwords", keys)).plan()
    row = np.array([plan.embeddings["embedding"].index("cat")])
    params = jax.device_put(plan.initial_params())
    assert_close(plan.stages[0].task.rows(params, "embedding", row), np.array([[1, 2, 3]]))
