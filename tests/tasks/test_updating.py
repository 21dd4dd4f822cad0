"""Updating a classifier, comparing two, routing by a threshold, and choosing rows to label."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import jaxlm
from jaxlm.tasks.classifier.comparing import compare
from jaxlm.tasks.classifier.routing import find_threshold
from jaxlm.tasks.classifier.svm import fit_linear
from jaxlm.text.datasets.documents import keys_of
from tests.helpers import PLAIN_CLASSIFIER, sentences, tiny

NOUNS = [f"beast{number}" for number in range(30)]
pytestmark = pytest.mark.usefixtures("one_bucket")


def rows(count, seed, old="", new=""):
    lines = (line.replace(old, new) for line in sentences(count, seed, NOUNS))
    return [(line, line.split()[2].title()) for line in dict.fromkeys(lines)]


def write(path, table, header=("text", "label")):
    Path(path).write_text("".join(",".join(row) + "\n" for row in [header, *table]))
    return str(path)


def train(folder, data, start=None, **keys):
    keys |= {"data__train": data, "train__init_from": start and str(start), "lm__epochs": 0}
    jaxlm.train(tiny("classifier", None, **PLAIN_CLASSIFIER, **keys), folder)
    return jaxlm.load(folder)


@pytest.fixture
def old(trained, tmp_path):
    """A copy, and its training rows."""
    first = rows(150, 0)
    source = [{"text": text, "label": label} for text, label in first]
    keys = {"data__dir": None, "data__train": source, "lm__epochs": 0}
    return shutil.copytree(
        trained("classifier", **PLAIN_CLASSIFIER, **keys), tmp_path / "old"
    ), first


def test_new_rows_alone_add_their_class_and_words_and_lose_none(old, tmp_path):
    start, _ = old
    week = [row for row in rows(60, 1, "likes", "bites") if row[1] != "Hears"]
    week = [(text, label.replace("Sees", "SEES")) for text, label in week]
    data = write(tmp_path / "week.csv", week)
    model = train(tmp_path / "new", data, start)
    assert sorted(model.labels) == ["Bites", "Hears", "Likes", "Sees"]
    assert "bites" in model._processor.vocabulary.tokens
    later = rows(60, 2) + rows(60, 3, "likes", "bites")
    assert model.eval(write(tmp_path / "later.csv", later))["accuracy"] > 0.9
    assert "Added: 1 ('Bites')" in (tmp_path / "new/train.log").read_text()

    change = model.eval(tmp_path / "later.csv", against=start)
    assert change["change"] == pytest.approx(change["accuracy"] - change["old_accuracy"])
    assert 0 < change["interval"][0] < change["change"] < change["interval"][1]

    shutil.rmtree(start)
    assert train(tmp_path / "new", data, start, train__epochs=3).labels == model.labels


def test_rows_that_were_learnt_never_validate_and_files_may_differ_in_order(old, tmp_path):
    start, first = old
    files = [
        write(tmp_path / "a.csv", first),
        write(tmp_path / "b.csv", [row[::-1] for row in rows(60, 1)], ("label", "text")),
    ]
    model = train(tmp_path / "new", ",".join(files), start)
    assert sorted(model.labels) == ["Hears", "Likes", "Sees"]
    held = keys_of(model._own_documents()["valid"].rows)
    assert held.size and not np.isin(held, jaxlm.load(start)._history.trained).any()
    with pytest.raises(jaxlm.UsageError, match="was learnt by the starting model"):
        train(tmp_path / "other", files[1:], start, data__valid=files[0])


def test_labels_that_share_nothing_are_a_new_task(old, tmp_path):
    table = [(text, text.split()[0]) for text, _ in rows(60, 1)]
    model = train(tmp_path / "new", write(tmp_path / "a.csv", table), old[0])
    assert sorted(model.labels) == ["a", "the"]


def test_the_linear_model_is_liblinears():
    svm = pytest.importorskip("sklearn.svm")
    chance = np.random.default_rng(0)
    features = sparse.random_array((80, 30), density=0.2, rng=chance, format="csr") / 2
    classes = chance.integers(3, size=80)
    weights = chance.uniform(0.5, 2, 80)
    peer = svm.LinearSVC(tol=1e-8).fit(features, classes, sample_weight=weights)
    found = fit_linear(features, np.eye(3, dtype=bool)[classes], weights)
    np.testing.assert_allclose(found, np.r_[peer.coef_.T, [peer.intercept_]], atol=0.02)


def test_a_threshold_keeps_its_promise_in_nineteen_trials_of_twenty():
    """A label is right as often as its probability says, so the truth at any threshold is known."""
    chance = np.random.default_rng(0)
    thresholds = []
    for _ in range(300):
        probabilities = chance.uniform(0.5, 1, (2000, 1))
        truth = chance.random((2000, 1)) < probabilities
        found = find_threshold(probabilities, np.ones((2000, 1), bool), truth, 0.9)
        thresholds.append(found["threshold"] or 1)
    assert np.mean(np.array(thresholds) < 0.8) <= 0.05
    assert np.median(thresholds) < 0.88


def test_too_few_texts_give_no_threshold_and_a_number_that_is_enough():
    def perfect(count):
        marks = np.ones((count, 1), bool)
        return find_threshold(np.linspace(0.6, 1, count)[:, None], marks, marks, 0.95)

    found = perfect(30)
    assert (found["threshold"], found["share"]) == (None, 0)
    assert found["texts_needed"] < 120 and perfect(found["texts_needed"])["share"] == 1


def test_with_several_labels_a_text_is_right_if_all_that_reach_the_threshold_are():
    probabilities = np.tile([0.9, 0.7], (200, 1)) + np.linspace(0, 0.05, 200)[:, None]
    truth = np.tile([True, False], (200, 1))
    found = find_threshold(probabilities, np.ones((200, 2), bool), truth, 0.95)
    assert (found["threshold"], found["share"]) == (0.9, 1)


def test_a_comparison_counts_the_texts_that_changed():
    truth, new, before = (list(map(frozenset, some)) for some in ("aaabbb", "aaabba", "bbabbb"))
    found = compare(truth, new, before)
    assert (found["mended"], found["broken"], found["change"]) == (2, 1, 1 / 6)
    assert found["interval"] == pytest.approx([-0.357, 0.607], abs=1e-3)
    assert list(compare(truth, before, new)["worse"]) == ["a", "b"] and not found["worse"]


def test_an_export_gives_the_runs_threshold_and_neither_trusts_learnt_texts(old, cli, refused):
    start, first = old
    assert cli("export", start, "small", "--format=portable")[0] == 0
    later = write("later.csv", rows(300, 5))
    run, export = (
        json.loads(cli("eval", model, later, "--precision=0.9")[1]) for model in (start, "small")
    )
    assert run["share"] == export["share"] > 0.5
    assert run["threshold"] == pytest.approx(export["threshold"], abs=1e-4)
    assert "was trained on" in refused("eval", start, write("a.csv", first), "--precision=0.9")
    assert "between 0 and 1" in refused("eval", start, later, "--precision=95")


def test_uncertain_rows_are_whole_and_neither_copies_nor_learnt(old, cli):
    start, first = old
    texts = ["the beast1 sees it", "Who knows?", "who knows", "who knows it", "zzz", first[0][0]]
    table = write("new.csv", [(str(n), text) for n, text in enumerate(texts)], ("id", "text"))
    printed = cli("classify", start, table, "--uncertain=2", "--top=2")[1]
    found = list(csv.DictReader(io.StringIO(printed)))
    assert [row["text"][:3].lower() for row in found] == ["who", "zzz"]
    for row in found:
        assert row["text"] == texts[int(row["id"])] and row["choice_2"] != row["predicted_label"]
        assert float(row["choice_2_probability"]) <= float(row["probability"])
    assert len(jaxlm.load(start).classify([first[0][0], "zzz"], uncertain=2)) == 1


def test_json_keeps_a_tables_columns(old, cli):
    table = write("new.csv", [("007", "a cat sees it", "mine")], ("id", "text", "label"))
    found = json.loads(cli("classify", old[0], table, "--json")[1])
    assert (found["id"], found["input_label"], found["label"]) == ("007", "mine", "Sees")
