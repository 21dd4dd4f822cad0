import csv
import io
import json
import shutil

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.inference.classifier.metrics import Calibration, decide, overall
from jaxlm.runs.setup import Setup
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.records.writing.texts import inert
from tests.helpers import (
    PLAIN_CLASSIFIER,
    assert_close,
    assert_same_run,
    edit_saved_file,
    metrics,
    sentences,
    tiny,
    tiny_flags,
)

LEARNT = PLAIN_CLASSIFIER | {"train__epochs": 5, "optim__learning_rate": 0.1}
LINES = ["the cat sees it", "a dog likes the big fox now", "the bird hears it"]


@pytest.fixture
def run(trained):
    return trained("classifier", **LEARNT)


def test_it_learns_and_eval_classify_and_the_result_agree(run, corpus):
    model, result = jaxlm.load(run), RunFolder(run).read_result()
    assert result["test"]["accuracy"] > 0.9 > 0.5 > result["test"]["majority"]["accuracy"]
    assert_close(model.eval(), result["test"])
    lines = sentences(30, 2)
    found, wanted = model.classify(lines), [line.split()[2].title() for line in lines]
    assert_close(
        np.mean([p.label == label for p, label in zip(found, wanted, strict=True)]),
        result["test"]["accuracy"],
    )
    # The loss is the network's own.
    model._decision = model._decision._replace(calibration=Calibration())
    found = model.classify(lines)
    assert_close(
        -np.mean([np.log(p.probabilities[w]) for p, w in zip(found, wanted, strict=True)]),
        result["test"]["loss"],
    )
    assert "so one is trained here" in (run / "train.log").read_text()


def test_a_prediction_is_the_same_alone_and_in_any_batch(run):
    model, lines = jaxlm.load(run), [*LINES, "the cat " * 10_000]
    alone = [model.classify(line).probabilities for line in lines]
    assert_close(
        [found.probabilities for found in model.classify(lines[::-1], batch_size=3)][::-1], alone
    )


def test_classify_prints_a_line_for_each_line(run, cli, refused, tmp_path):
    code, out, _ = cli("classify", run, stdin=f"{LINES[0]}\n\n{LINES[1]}")
    assert code == 0 and [line.split("\t")[0] for line in out.split("\n")] == [
        "Sees",
        "",
        "Likes",
        "",
    ]
    found = json.loads(cli("classify", run, "--json", stdin=LINES[2])[1])
    assert found["label"] == "Hears" and found["probability"] == max(
        found["probabilities"].values()
    )
    assert cli("classify", run)[:2] == (0, "")
    (tmp_path / "new").mkdir()
    (tmp_path / "new/a.txt").write_text("the cat\nsees it\n")
    assert cli("classify", run, "new")[1].split()[::2] == ["Sees", "new/a.txt"]
    assert "commands are eval, classify, export" in refused("score", run)


@pytest.mark.parametrize(
    ("name", "delimiter"), [("new.csv", ","), ("new.csv", ";"), ("new.tsv", "\t")]
)
def test_a_table_comes_back_whole_with_two_more_columns(name, delimiter, run, cli, tmp_path):
    rows = [
        ["id", "Text", "probability"],
        ["007", LINES[0], '=1+1, "x"\ny'],
        ["2", "", "NA"],
        ["3", LINES[1], ""],
    ]
    with (tmp_path / name).open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    found = list(csv.reader(io.StringIO(cli("classify", run, name)[1]), delimiter=delimiter))
    assert [row[:3] for row in found] == rows
    assert [row[3] for row in found] == ["predicted_label", "Sees", "", "Likes"]
    assert found[0][4] == "probability_2" and 0.3 < float(found[1][4]) <= 1


def test_json_lines_and_data_frames_keep_their_rows(run, cli, tmp_path):
    pandas = pytest.importorskip("pandas")
    (tmp_path / "new.jsonl").write_text(f'{{"n": 1.10, "text": "{LINES[0]}"}}\n{{"text": ""}}\n')
    first, second = cli("classify", run, "new.jsonl")[1].splitlines()
    assert (
        first.startswith('{"n": 1.10, ')
        and json.loads(first)["predicted_label"] == "Sees"
        and second == '{"text": ""}'
    )
    frame = pandas.DataFrame({"text": [None, LINES[1], " "]})
    for given in (frame, frame["text"]):
        assert [found.label for found in jaxlm.load(run).classify(given)] == ["", "Likes", ""]


def test_no_added_cell_can_run_as_a_formula(run, cli, tmp_path):
    import openpyxl

    mine = shutil.copytree(run, tmp_path / "run")
    edit_saved_file(mine, "labels.json", "Sees", "=SUM(1)")
    book = openpyxl.Workbook()
    for row in (["text", "size"], [LINES[0], 1.5]):
        book.active.append(row)
    book.save(tmp_path / "new.xlsx")
    assert ",1.5,'=SUM(1)," in cli("classify", mine, "new.xlsx")[1]
    assert cli("classify", mine, "new.xlsx", "--out=out.xlsx")[0] == 0
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in cells[1:3]] == [(1.5, "n"), ("=SUM(1)", "s")]
    assert list(map(inert, ["-1", "+2", "-1+1", "@a", "a=b"])) == [
        "-1",
        "+2",
        "'-1+1",
        "'@a",
        "a=b",
    ]


def test_several_labels_use_the_thresholds_of_validation(tmp_path):
    def rows(count, seed):
        return [{"text": s, "label": "|".join(s.split()[:3:2])} for s in sentences(count, seed)]

    data = {
        "data__train": rows(150, 0),
        "data__test": rows(30, 2),
        "train__class_weights": "balanced",
    }
    data["model__ngrams"] = False
    # Or every threshold is 0.5.
    unsure = LEARNT | {"lm__epochs": 0, "train__epochs": 2, "optim__learning_rate": 0.04}
    result = jaxlm.train(tiny("classifier", None, **unsure, **data), tmp_path)
    model = jaxlm.load(tmp_path)
    limits = {name: figures["threshold"] for name, figures in result["valid"]["classes"].items()}
    assert limits == {
        name: figures["threshold"] for name, figures in result["test"]["classes"].items()
    }
    assert set(limits.values()) != {0.5} and result["test"]["micro_f1"] > 0.7
    assert_close(model.eval(rows(30, 2)), result["test"])
    for found in model.classify(LINES):
        assert found.label == "|".join(found.labels)
        assert set(found.labels) == {
            name for name, p in found.probabilities.items() if p >= limits[name]
        }


@pytest.mark.parametrize("multiple", [False, True])
def test_the_figures_are_scikit_learns(multiple):
    scores, random = pytest.importorskip("sklearn.metrics"), np.random.default_rng(0)
    truth, chosen = (
        decide(random.random((40, 4)), np.full(4, 0.6) if multiple else None) for _ in range(2)
    )
    wanted = {
        f"{kind}_f1": scores.f1_score(truth, chosen, average=kind) for kind in ("macro", "micro")
    }
    assert_close(
        overall(truth, chosen), wanted | {"accuracy": scores.accuracy_score(truth, chosen)}
    )


def test_an_unseen_test_label_is_reported_by_row_and_counts_as_a_mistake(
    run, cli, tmp_path, caplog
):
    (tmp_path / "new.csv").write_text(f"text,label\n{LINES[0]},Sees\n{LINES[1]},Smells\n")
    code, out, _ = cli("eval", run, "new.csv")
    assert (
        code == 0
        and json.loads(out)["accuracy"] == 0.5
        and json.loads(out)["classes"]["Smells"]["recall"] == 0
    )
    assert "new.csv, line 3: 'Smells'" in caplog.text


def test_the_report_has_the_confusion_matrix_and_the_mistakes(trained, cli, tmp_path):
    run = trained("classifier", model__ngrams=False)  # The n-grams would make no mistakes.
    assert cli("report", run)[0] == 0
    page, (_, validation) = (tmp_path / "report.html").read_text(), Checkpoints(run).best()
    found = validation.metrics["_report"]
    assert_close(
        np.trace(found["confusion"]) / np.sum(found["confusion"]), validation.metrics["accuracy"]
    )
    index, row, *_ = found["mistakes"][0]
    assert "Confusion matrix" in page and row == index + 2
    assert (
        f">{row}</td><td dir=auto>{sentences(30, 1)[index]}<"
        in page.partition("confident mistakes")[2]
    )


def test_groups_thaw_from_the_top_frozen_ones_do_not_move_and_a_restart_finds_its_stage(
    corpus, trained, tmp_path, monkeypatch, refused
):
    source = shutil.copytree(trained("awd", model__context=True), tmp_path / "lm")
    saved, save = {}, Checkpoints.save
    settings = {"train__unfreeze_epochs": 1, "train__rate_ratio": 2.6, "train__max_steps": 2}
    config = tiny("classifier", corpus, train__init_from=source, **PLAIN_CLASSIFIER, **settings)
    assert config.optim.weight_decay  # Which must leave the frozen groups alone too.

    def save_or_stop(self, name, state, carry, progress):
        if self.folder.parent.name == "broken" and progress.step in stops:
            stops.remove(progress.step)
            raise KeyboardInterrupt
        saved[list(progress.stages)[-1]] = state.params
        save(self, name, state, carry, progress)

    stops = [4, 8]
    monkeypatch.setattr(Checkpoints, "save", save_or_stop)
    jaxlm.train(config, tmp_path / "whole")
    stages = [record["stage"] for record in metrics(tmp_path / "whole", "valid")]
    assert stages == ["language_model", "top_1", "top_2", "train"]
    for stage, frozen in zip(stages[1:], (3, 1, 0), strict=True):
        for group, place in {
            "embedding": 0,
            "layer_0": 1,
            "projector": 2,
            "context_layer": 2,
        }.items():
            same = jax.tree.all(
                jax.tree.map(np.array_equal, saved[stage][group], saved["language_model"][group])
            )
            assert same == (place < frozen)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            jaxlm.train(config, tmp_path / "broken")
        if source.exists():
            shutil.rmtree(source)
            assert "not got past its language model" in refused("classify", "broken")
    jaxlm.train(config, tmp_path / "broken")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_each_group_moves_at_its_own_rate(corpus):
    from jaxlm.training.step import StepInputs, initial_state, updated

    stage = (
        Setup(
            tiny(
                "classifier", corpus, train__rate_ratio=2.0, optim__name="sgd", optim__momentum=None
            )
        )
        .plan()
        .stages[-1]
    )
    params = {
        name: np.zeros(1, np.float32) for name in ("head_0/bias", "layer_0/bias", "embedding")
    }
    new = updated(
        stage,
        initial_state(stage, params),
        dict.fromkeys(params, np.ones(1)),
        StepInputs(0, 0, 1.0, 0, 1),
    )
    assert [float(new.params[name][0]) for name in params] == [-1, -0.5, -0.25]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--config.data.label_column=kind",
            "no column kind; set data.label_column to one of 'text', 'label'",
        ),
        ("--config.data.train=one.csv", "only one class, 'a'"),
        ("--config.data.train=plain.txt", "plain.txt has no labels"),
        ("--config.data.train=wide.csv", "which column holds the labels"),
        ("--config.train.class_weights=Seas=2", "did you mean Sees"),
        ("--config.train.class_weights=3", "must be auto, balanced"),
        ("--config.model.bidirectional --config.model.projection", "would mix the two directions"),
        ("--config.model.drop_mult=3", "to 1 or more"),
        (
            "--config.model.bidirectional --config.train.init_from=LM",
            "cannot start from a language model",
        ),
    ],
)
def test_a_mistake_gets_one_line(flags, message, corpus, trained, refused, tmp_path):
    (tmp_path / "one.csv").write_text("text,label\nsome text,a\nmore text,a\n")
    (tmp_path / "wide.csv").write_text(
        "text,x,y\n" + "".join(f"text {i},{i % 2},{i % 3}\n" for i in range(9))
    )
    (tmp_path / "plain.txt").write_text("some text\nmore text\n")
    flags = flags.replace("LM", str(trained("awd"))) if "LM" in flags else flags
    assert message in refused("train", *tiny_flags("classifier", corpus), *flags.split())


def test_a_short_first_row_costs_the_others_no_cell(run, cli, tmp_path):
    (tmp_path / "new.csv").write_text(f"{LINES[0]},1\n{LINES[1]},2,x\n{LINES[2]},3,y\n")
    found = csv.reader(io.StringIO(cli("classify", run, "new.csv", "--text-column=0")[1]))
    assert [row[1:4] for row in found] == [
        ["1", "", "Sees"],
        ["2", "x", "Likes"],
        ["3", "y", "Hears"],
    ]


def test_a_small_set_of_long_documents_shrinks_the_batch_only_once():
    rows = [
        {"text": " ".join(sentences(100, number)), "label": "ab"[number % 2]}
        for number in range(44)
    ]
    task = Setup(jaxlm.get_config("classifier", {"data.train": rows})).plan().stages[-1].task
    assert set(task.train_batches(0).shapes[:, 0]) == {4}


def test_the_default_learns_an_easy_set_of_a_hundred_rows(tmp_path):
    rows = [
        {"text": line, "label": line.split()[2]}
        for line in sentences(100, 0)
        if len(line.split()) == 4
    ]
    rows += [row | {"text": f"{word} {row['text']}"} for row in rows for word in ("so", "then")]
    result = jaxlm.train(
        jaxlm.get_config("classifier", {"data.train": rows[:100], "lm.epochs": 0}), tmp_path
    )
    perfect = [record["loss"] for record in metrics(tmp_path, "valid") if record["macro_f1"] == 1]
    assert len(perfect) > 1 and result["valid"]["loss"] == min(perfect)
