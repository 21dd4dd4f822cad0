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
from jaxlm.inference.classifier.comparing import compare
from jaxlm.inference.classifier.routing import find_threshold
from jaxlm.inference.classifier.svm import BIAS_FEATURE, fit_linear
from jaxlm.text.datasets.documents import keys_of
from jaxlm.text.datasets.earlier import Earlier, answers_of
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
    held = keys_of(model._own_rows.documents()["valid"].rows)
    assert held.size and not np.isin(held, jaxlm.load(start)._own_rows._history.trained).any()
    with pytest.raises(jaxlm.UsageError, match="was learnt by the starting model"):
        train(tmp_path / "other", files[1:], start, data__valid=files[0])


def test_labels_that_are_all_new_join_the_old_ones_unless_a_key_says_otherwise(old, tmp_path):
    start, first = old
    table = [(f"{topic} is {n}", topic) for topic in ("rain", "snow") for n in range(15)]
    data = write("a.csv", table)
    model = train(tmp_path / "more", data, start)
    assert sorted(model.labels) == ["Hears", "Likes", "Sees", "rain", "snow"]
    assert model.eval(write("all.csv", first + table))["accuracy"] > 0.95
    other = train(tmp_path / "other", data, start, train__keep_classes=False, train__max_steps=1)
    assert sorted(other.labels) == ["rain", "snow"]


def test_a_column_of_ids_is_not_taken_for_new_classes(old, tmp_path):
    table = [(text, f"id{n}") for n, (text, _) in enumerate(rows(60, 1))]
    with pytest.raises(jaxlm.UsageError, match="hardly labels"):
        train(tmp_path / "new", write("a.csv", table), old[0])


def topics(classes, each, seed):
    """A class has six words of its own, and shares three with each of its neighbours."""
    chance = np.random.default_rng(seed)
    table = []
    for number in np.repeat(classes, each):
        own = [f"w{(3 * number + step) % 36}x" for step in chance.integers(6, size=3)]
        common = chance.choice(["my", "the", "is", "why", "now", "a"], 3)
        table.append((" ".join(chance.permutation([*own, *common])), f"topic{number}"))
    return table


def test_rows_of_one_class_cost_the_others_nothing_and_the_log_says_what_was_validated(tmp_path):
    before = train(tmp_path / "old", write("old.csv", topics(range(12), 10, 0)))
    after = train(tmp_path / "new", write("week.csv", topics([4], 60, 1)), tmp_path / "old")
    later = write("later.csv", topics(range(12), 50, 2))
    assert after.eval(later)["accuracy"] > before.eval(later)["accuracy"] - 0.015 > 0.5
    log = (tmp_path / "new/train.log").read_text()
    assert "Of 12 classes, the validation figures cover only 1 ('topic4')" in log
    assert "class_coverage 0.0833" in log
    with pytest.raises(jaxlm.UsageError, match="lack some classes"):
        after.eval(precision=0.9)


@pytest.mark.parametrize("with_old_rows", [False, True])
def test_the_newer_label_of_a_learnt_text_wins(old, tmp_path, with_old_rows):
    start, first = old
    texts = [text for text, label in first if label == "Sees"][:3]
    corrected = write("corrected.csv", [(text, "Likes") for text in texts])
    data = f"{corrected},{write('first.csv', first)}" if with_old_rows else corrected
    model = train(tmp_path / "new", data, start)
    assert [found.label for found in model.classify(texts)] == ["Likes"] * 3
    assert model.eval(write("later.csv", rows(100, 7)))["accuracy"] > 0.85
    log = (tmp_path / "new/train.log").read_text()
    assert "Learnt texts whose label is corrected: 3." in log
    assert ("Texts with conflicting labels: 3," in log) == with_old_rows


def test_a_correction_outlasts_the_old_file_in_later_updates():
    keys = np.array([7, 7], np.uint64)
    wrong_then_right = answers_of(keys, [("bill",), ("post",)])
    earlier = Earlier(None, keys, keys[:0], wrong_then_right)
    assert earlier.newest_copies(wrong_then_right[::-1]).tolist() == [0, 0]
    assert earlier.is_relabelled(wrong_then_right).tolist() == [True, False]
    changed_back = earlier._replace(answers=earlier.followed_by(wrong_then_right[:1]))
    assert changed_back.is_relabelled(wrong_then_right).tolist() == [False, True]


def test_one_row_is_enough_and_no_accuracy_is_claimed_for_it(tmp_path, refused):
    header = "asked", "queue"
    train(tmp_path / "old", write("old.csv", rows(60, 0), header), train__max_steps=1)
    data = write("one.csv", [("unheard of words", "Bites")], header)
    assert "Bites" in train(tmp_path / "new", data, tmp_path / "old").labels
    assert "accuracy" not in json.loads((tmp_path / "new/result.json").read_text())["valid"]
    assert "too few rows to hold any out" in refused("eval", "new")


def test_an_update_with_several_labels_keeps_its_classes(tmp_path):
    def marked(table):
        return [(text, label + ";Big" * ("big" in text)) for text, label in table]

    before = train(tmp_path / "old", write("old.csv", marked(rows(150, 0))))
    week = [row for row in marked(rows(90, 1)) if row[1] == "Sees"]
    after = train(tmp_path / "new", write("week.csv", week), tmp_path / "old")
    later = write("later.csv", marked(rows(100, 2)))
    assert after.eval(later)["accuracy"] >= before.eval(later)["accuracy"] - 0.02 > 0.9


def test_the_linear_model_is_liblinears():
    svm = pytest.importorskip("sklearn.svm")
    chance = np.random.default_rng(0)
    features = sparse.random_array((80, 30), density=0.2, rng=chance, format="csr") / 2
    classes = chance.integers(3, size=80)
    weights = chance.uniform(0.5, 2, 80)
    peer = svm.LinearSVC(tol=1e-8, intercept_scaling=BIAS_FEATURE).fit(
        features, classes, sample_weight=weights
    )
    found = fit_linear(
        features, np.eye(3, dtype=bool)[classes], weights, np.zeros((31, 3), np.float32)
    )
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


def test_no_learnt_text_counts_towards_a_threshold_or_a_comparison(old, cli, refused):
    start, first = old
    later = [row for row in rows(300, 5) if row not in first]
    alone, mixed = (
        json.loads(cli("eval", start, write("later.csv", table), "--precision=0.9")[1])
        for table in (later, first + later)
    )
    assert alone["share"] > 0.5
    assert (mixed["texts"], mixed["threshold"]) == (len(later), alone["threshold"])
    assert jaxlm.load(start).eval("later.csv", against=start)["texts"] == len(later)
    assert "was trained on" in refused("eval", start, write("a.csv", first), "--precision=0.9")
    assert "between 0 and 1" in refused("eval", start, "later.csv", "--precision=95")


def test_an_export_refuses_what_needs_a_record_of_its_texts(old, cli, refused):
    start, first = old
    assert cli("export", start, "small", "--format=portable")[0] == 0
    table = write("a.csv", first)
    assert "use its run folder" in refused("eval", "small", table, "--precision=0.9")
    assert "use its run folder" in refused("classify", "small", table, "--uncertain=5")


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
