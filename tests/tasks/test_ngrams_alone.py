"""A classifier with no network, rows with weights, and the estimate of the accuracy."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxlm
from jaxlm.inference.classifier.ngrams import Ngrams
from jaxlm.runs.setup import Setup
from jaxlm.store.progress import Validation
from jaxlm.store.run_folder import RunFolder
from tests.helpers import PLAIN_CLASSIFIER, assert_close, sentences, tiny

TEXTS = [*dict.fromkeys(sentences(150, 0))]
ROWS = [{"text": text, "label": text.split()[2]} for text in TEXTS]
ALONE = "--config=classifier", "--config.train.epochs=0", "--config.data.train=rows.csv"


def write(weights=None, delimiter=","):
    header = ["text", "kind", "count"] if weights else ["text", "kind"]
    rows = [[*row.values()] for row in ROWS]
    for row, weight in zip(rows, itertools.cycle(weights or ()), strict=False):
        row.append(weight)
    Path("rows.csv").write_text("".join(delimiter.join(row) + "\n" for row in [header, *rows]))


def fit(rows, folder, **keys):
    keys |= {"data.train": rows, "train.epochs": 0}
    return jaxlm.train(jaxlm.get_config("classifier", keys), folder)


def noise(count):
    """The labels have nothing to do with the texts."""
    random = np.random.default_rng(0)
    texts = (" ".join(f"w{word}" for word in random.integers(300, size=6)) for _ in range(count))
    return [{"text": text, "label": "ab"[number % 2]} for number, text in enumerate(texts)]


def test_every_verb_works_and_jax_is_never_imported():
    write()
    commands = [
        ["train", *ALONE, "--workdir=run"],
        ["train", *ALONE, "--workdir=run"],
        ["train", ALONE[0], ALONE[2], "--config.train.init_from=run", "--workdir=new"],
        ["eval", "run"],
        ["report", "run"],
        ["export", "run", "export", "--format=portable"],
        ["export", "new", "small", "--format=portable", "--int8"],
        ["classify", "export", "rows.csv", "--explain", "--out=labelled.csv"],
    ]
    script = f"""import sys, jaxlm, jaxlm.cli
for words in {commands}:
    assert not jaxlm.cli.main(words)
jaxlm.TextClassifier(epochs=0).fit({TEXTS}, {[row["label"] for row in ROWS]}).save("saved")
assert "jax" not in sys.modules"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"from {len(ROWS)} cross-validated texts" in done.stdout
    assert "has finished" in done.stderr
    wanted = jaxlm.load("run").classify("a cat sees it")
    assert wanted.label == "sees" and wanted.probability > 0.9
    for folder in "export", "saved", "new", "small":
        assert_close(
            jaxlm.load(folder).classify(wanted.text).probabilities, wanted.probabilities, 0.05
        )
    assert not Path("export/model.onnx").exists()
    assert_close(jaxlm.load("run").eval()["loss"], RunFolder("run").read_result()["valid"]["loss"])


def test_what_needs_a_network_is_refused(cli, refused, trained):
    write()
    assert cli("train", *ALONE, "--workdir=run")[0] == 0
    longer = *ALONE[::2], "--config.train.epochs=1"
    assert "train.epochs is 0 (True there" in refused("train", *longer, "--workdir=run")
    assert "n-grams alone" in refused("train", *longer, "--config.train.init_from=run")
    assert "n-grams alone" in refused("export", "run", "words.vec")
    assert "no network" in refused("lr-find", *ALONE)
    assert "has a network" in refused(
        "train", *ALONE, f"--config.train.init_from={trained('classifier')}"
    )
    assert "only one" in refused("train", *ALONE, "--config.train.teacher=some/model")
    assert "at least 1" in refused("train", *ALONE, "--noconfig.model.ngrams")
    assert "at least 1" in refused("train", "--config=awd", ALONE[1])


@pytest.mark.parametrize(
    ("count", "keys", "epochs"),
    [
        (30, {}, (0, 20)),
        (30, {"model.hidden_size": 8}, (6, 0)),
        (30, {"train.epochs": 3}, (3, 20)),
        (30, {"data.unlabelled": TEXTS}, (10, 20)),
        (100, {}, (6, 0)),
        (500, {}, (10, 20)),
    ],
)
def test_the_stages_follow_the_data_unless_the_user_sets_them(count, keys, epochs):
    rows = [row | {"text": f"{row['text']} a b c d e f g"} for row in noise(count)]
    setup = Setup(jaxlm.get_config("classifier", keys | {"data.train": rows}), RunFolder("run"))
    assert bool(setup.plan().stages) == bool(epochs[0])
    assert (setup.config.train.epochs, setup.config.lm.epochs) == epochs


@pytest.mark.parametrize(
    ("labels", "keys", "figure"),
    [
        (["a", "b"], {}, "loss"),
        (["a", "b", "a,b"], {}, "macro_f1"),
        (["a", "b"], {"train.best_by": "macro_f1"}, "macro_f1"),
    ],
)
def test_the_loss_picks_the_checkpoint_if_each_text_has_one_label(labels, keys, figure):
    rows = [{"text": f"{n} a b c d e f g", "label": labels[n % len(labels)]} for n in range(600)]
    setup = Setup(jaxlm.get_config("classifier", keys | {"data.train": rows}), RunFolder("run"))
    assert setup.plan().stages[-1].best_by[0] == figure


def test_a_handful_of_rows_is_learnt_whole_and_claims_no_accuracy(cli, refused):
    Path("rows.csv").write_text("text,label\nmy card,a\nthe card,a\nmy loan,b\nthe loan,b\n")
    code, printed, _ = cli("train", *ALONE, "--workdir=run")
    assert code == 0 and "accuracy" not in printed
    assert [one.label for one in jaxlm.load("run").classify(["cards", "loans"])] == ["a", "b"]
    assert "too few to hold any out" in refused("eval", "run")


def test_cross_validation_is_not_fooled_by_copies():
    result = fit(noise(150) * 3, "run")
    estimate = result["estimate"]
    low, high = estimate["accuracy_interval"]
    assert estimate["texts"] == 150 and low < 0.5 < high
    wanted = stats.binomtest(round(result["valid"]["accuracy"] * 45), 45).proportion_ci(
        method="wilson"
    )
    assert_close(result["valid"]["accuracy_interval"], list(wanted))


def test_the_estimate_gains_nothing_from_choosing_among_checkpoints_of_noise():
    rows = noise(240)
    plan = Setup(tiny("classifier", None, data__train=rows[:200], data__valid=rows[200:])).plan()
    judge = plan.stages[-1].task.judge
    gains = []
    for seed in range(4):
        validations = []
        for logits in np.random.default_rng(seed).normal(size=(12, 40, 2)):
            figures = judge.figures("valid", logits, judge.validation_decision(logits))
            validations.append(Validation("train", "", 0, json.loads(json.dumps(figures))))
        best = max(one.metrics["accuracy"] for one in validations)
        gains.append([best, judge.estimate(validations, ("accuracy", -1))["accuracy"]])
    chosen, estimated = np.mean(gains, axis=0)
    assert chosen > 0.6 and estimated < chosen - 0.05


@pytest.mark.parametrize("multiple", [False, True])
def test_a_weight_is_so_many_copies_of_a_row(multiple):
    rows = [
        row | {"label": row["label"] + ";c" * (multiple and "w1" in row["text"])}
        for row in noise(90)
    ]
    weighted = [row | {"weight": number % 3} for number, row in enumerate(rows)]
    fit(weighted, "weighted", **{"data.weight_column": "weight"})
    fit([row for number, row in enumerate(rows) for _ in range(number % 3)][::-1], "repeated")
    fit(rows, "plain")
    found, wanted, other = (
        [one.probabilities["a"] for one in jaxlm.load(run).classify(rows)]
        for run in ("weighted", "repeated", "plain")
    )
    assert_close(found, wanted, 1e-5)
    assert abs(np.subtract(found, other)).max() > 0.01
    assert_close(
        *(
            [len(one.labels) for one in jaxlm.load(run).classify(rows)]
            for run in ("weighted", "repeated")
        )
    )


def test_the_network_follows_the_heavier_of_two_labels():
    rows = [
        {"text": text, "label": label, "weight": 9 if label == text.split()[2] else 1}
        for text in TEXTS
        for label in ("sees", "likes", "hears")
    ]
    keys = {"data__weight_column": "weight", "model__ngrams": False, "lm__epochs": 0}
    keys |= PLAIN_CLASSIFIER | {"train__epochs": 4}
    jaxlm.train(
        tiny("classifier", None, data__train=rows[30:], data__valid=ROWS[:10], **keys), "run"
    )
    assert jaxlm.load("run").eval(ROWS)["accuracy"] > 0.9


def test_weights_may_have_a_decimal_comma_and_are_never_taken_for_labels(cli):
    answers = []
    for weights in ["0.5", "2"], ["0,5", "2,0"]:
        write(weights, ";")
        assert (
            cli("train", *ALONE, "--config.data.weight_column=count", f"--workdir={weights[1]}")[0]
            == 0
        )
        answers.append(jaxlm.load(weights[1]).classify("it sees").probabilities)
    assert answers[0] == answers[1] and "sees" in answers[0]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "is blank"), ("-1", "is '-1'"), ("nan", "is 'nan'"), ("1,000", "write 1.000 or 1000")],
)
def test_a_bad_weight_is_refused_with_its_line(cell, message, refused):
    write(["1", "1", cell], ";")
    said = refused("train", *ALONE, "--config.data.weight_column=count")
    assert "rows.csv, line 4: the weight" in said and message in said


@pytest.mark.parametrize("topics", [24, 400])
def test_many_classes_share_what_they_learn_only_if_they_are_alike(topics, monkeypatch):
    """A class is two topics, each of which has twelve words. With 400, no classes share one."""
    random = np.random.default_rng(0)
    pairs = (
        np.transpose(np.triu_indices(24, 1))[:200]
        if topics == 24
        else np.arange(400).reshape(-1, 2)
    )
    classes = np.arange(1400) % 200
    words = 12 * pairs[classes].repeat(2, axis=1) + random.integers(12, size=(1400, 4))
    lines = [[chr(0x4E00 + word) for word in row] for row in words]
    truth = np.eye(200, dtype=bool)[classes]

    def accuracy():
        fitted = Ngrams.fit(lines[:1000], truth[:1000], np.ones(1000))
        return np.mean(fitted.scores(lines[1000:]).argmax(axis=1) == classes[1000:])

    shared = accuracy()
    monkeypatch.setattr("jaxlm.inference.classifier.ngrams.MANY_CLASSES", 1000)
    assert shared > accuracy() + 0.1 if topics == 24 else shared == accuracy()
