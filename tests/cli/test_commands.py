import json
import re
import shutil
import subprocess
import sys

import pytest

import jaxlm

TEXT = "the cat sees it\n\nGnu Yak Emu\nit it the\u2028now\n"


@pytest.fixture
def run(trained):
    return trained("sentence_lm")


def rows(out):
    return [line.split("\t") for line in out.split("\n")[:-1]]


def test_eval_prints_the_results_test_object(run, cli):
    code, out, log = cli("eval", run)
    assert (code, log) == (0, "") and json.loads(out) == pytest.approx(
        json.loads((run / "result.json").read_text())["test"]
    )
    out = cli("eval", run, "-", "--cache-settings=weight=0.1,theta=1,window=5", stdin=TEXT)[1]
    assert json.loads(out)["tokens"] == 15 and json.loads(out)["cache"]["window"] == 5


def test_score_gives_a_row_for_each_line_and_warns_of_unknown_words(run, cli, caplog):
    table = rows(cli("score", run, "--tokens", stdin=TEXT)[1])
    assert [row[1:3] for row in table] == [["5", "0"], ["1", "0"], ["4", "3"], ["5", "0"]]
    assert float(table[0][0]) == pytest.approx(
        jaxlm.load(run).score("the cat sees it").log_prob, abs=1e-5
    )
    assert table[0][4] == "the cat sees it <eos>" and len(table[0][5].split()) == 5
    assert "are unknown" in caplog.text and "'Gnu'" in caplog.records[0].msg.examples
    assert (
        json.loads(cli("score", run, "--json", stdin=TEXT)[1].split("\n")[2])["text"]
        == "Gnu Yak Emu"
    )


def test_words_the_filter_and_empty_input(run, cli, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-16")
    table = rows(cli("score", run, "--words", "text.txt")[1])
    assert len(table) == 11 and [table[i][:3] + table[i][4:] for i in (0, 4)] == [
        ["1", "1", "the", "0"],
        ["3", "1", "Gnu", "1"],
    ]
    assert cli("score", run, "--max-perplexity=6", stdin=TEXT)[1] == "the cat sees it\n"
    assert cli("score", run) == cli("rescore", run) == (0, "", "")


def test_a_reader_that_leaves_early_is_no_error(run, tmp_path):
    (tmp_path / "many.txt").write_text("the cat sees it\n" * 20_000)
    command = [sys.executable, "-m", "jaxlm", "score", run, tmp_path / "many.txt"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert process.stdout.readline().split("\t")[1] == "5"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_rescore_generate_and_export(run, cli, tmp_path):
    for name, content in {
        "list": "u-1 it a cat\nu-2 a cat sees it",
        "am": "u-1 1\nu-2 2",
        "ref": "u a cat sees it",
    }.items():
        (tmp_path / name).write_text(content)
    _, out, log = cli("rescore", run, "list", "--acoustic-costs=am", "--references=ref", "--tune")
    assert (
        out == "u\ta cat sees it\n"
        and "WER: 75.00% before, 0.00% after" in log
        and "--lm-weight=" in log
    )
    table = rows(cli("rescore", run, "list", "--acoustic-costs=am", "--lm-weight=0", "--all")[1])
    assert [row[:3] for row in table] == [["u", "1", "-0.100000"], ["u", "2", "-0.200000"]]
    assert [
        row[0][:5] for row in rows(cli("generate", run, "a fox", "--samples=3", "--top-p=0.9")[1])
    ] == ["a fox"] * 3
    assert cli("export", run, "lm.bin", "--format=onnx")[1].split() == [
        "lm.bin",
        "lm.vocabulary.json",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("score RUN missing.txt", "does not exist"),
        ("score RUN --words --tokens", "not allowed with"),
        ("score nowhere", "not a run folder"),
        ("eval RUN --batch-size=0", "at least 1"),
        ("eval RUN --cache-settings=weight=2", "weight, theta, window"),
        ("generate RUN --top-p=2", "top-p"),
        ("export RUN out --format=onx", "did you mean onnx"),
        ("export RUN missing/out.onnx", "cannot be written"),
        ("report RUN --out=missing/a.html", "cannot be written"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_mistakes(words, message, run, refused):
    assert message in refused(*(run if word == "RUN" else word for word in words.split()))


def test_a_run_of_another_kind_says_which_verbs_it_has(trained, refused):
    said = refused("generate", trained("cbow"))
    assert "cannot generate; its commands are eval, similar, export, report" in said


def test_the_report_is_self_contained_compares_runs_and_escapes_their_text(
    run, trained, cli, tmp_path
):
    other = shutil.copytree(trained("awd"), tmp_path / "<script>$x_$")
    config = json.loads((other / "config.json").read_text())
    config["data"]["dir"] = "<img src=x>"
    (other / "config.json").write_text(json.dumps(config))
    (other / "result.json").unlink()
    assert cli("report", run, other)[:2] == (0, "report.html\n")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    differing = page.split("Settings that differ")[1].split("<details>")[0]
    assert (
        "&lt;img src=x&gt;" in differing and "train.bptt" in differing and "seed" not in differing
    )
    assert page.count("<svg") >= 3 and "valid.perplexity" in page and "not finished" in page
    assert not re.search(r'<script|<img|href="[^#]', page)


def test_a_warning_is_a_plain_line(trained, tmp_path):
    (tmp_path / "odd.txt").write_text("quagga okapi tapir\n")
    command = [sys.executable, "-m", "jaxlm", "score", trained("awd"), tmp_path / "odd.txt"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert log.startswith("Warning: 75% of the tokens") and log.count("\n") == 1
