"""A column is guessed only when exactly one fits."""

import json
from pathlib import Path

import pandas as pd
import pytest

from jaxlm import UsageError
from jaxlm.text.records.columns import ANY_LABEL
from tests.helpers import records, texts

PROSE = ["She had never seen the house.", "He said that he would come.", "It was late by then."]
OTHERS = {
    "tokens": [8, 14, 10],
    "embedding": [[0.5, 1e-05, -0.25] * 9, [0.1, 0.2, 0.3] * 9, [0.0, 0.4, 0.9] * 9],
    "input_ids": [[1, 2, 3], [4, 5], [6]],
    "content": ["text and nothing else, in a long and constant description"] * 3,
    "body": [200, 404, 500],
    "seen": ["2020-01-02 03:04:05", "2021-01-02 03:04:05", "2022-01-02 03:04:05"],
    "is_clean": [True, False, True],
    "id": ["a1", "b2", "c3"],
}


def saved(frame, ending):
    path = Path(f"a.{ending}")
    if ending == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{ending}")(path, index=False)
    return path


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("other", OTHERS)
def test_numbers_vectors_and_constants_are_never_text(other, ending):
    frame = pd.DataFrame({other: OTHERS[other], "passage": PROSE, "label": [1, 0, 1]})
    assert texts(saved(frame, ending)) == texts(frame) == PROSE


@pytest.mark.parametrize("names", [("text", "content"), ("title", "review")])
def test_two_columns_that_fit_are_listed_with_the_flag_that_chooses(names, trained, cli, refused):
    first, second = names
    frame = pd.DataFrame({"n": [1, 2, 3], first: ["a b", "c d", "e f"], second: PROSE})
    path, run = saved(frame, "csv"), trained("sentence_lm")
    listed = f"to one of '{first}', '{second}'$"
    with pytest.raises(UsageError, match=f"set data.text_column {listed}"):
        texts(path)
    for command in ["score"], ["eval"], ["filter", "--keep=0.5", "--out=out"]:
        message = refused(command[0], run, path, *command[1:])
        assert f"set --text-column {listed[:-1]}\n" in message
    assert cli("score", run, path, f"--text-column={second}")[1].count("\n") == 3


def test_a_command_names_the_column_that_it_guessed(trained, cli, caplog):
    path = saved(pd.DataFrame({"n": [1, 2, 3], "passage": PROSE}), "jsonl")
    for command in "score", "eval", "eval":
        caplog.clear()
        assert cli(command, trained("sentence_lm"), path)[0] == 0
        assert caplog.text.count("text from column 'passage'") == 1


def test_two_columns_that_could_be_the_labels_are_refused():
    frame = pd.DataFrame({"text": PROSE, "label": [*"aba"], "category": [*"xxy"]})
    with pytest.raises(UsageError, match=r"data.label_column to one of 'label', 'category'$"):
        records(frame, label_column=ANY_LABEL)
    found = records(frame.assign(category="x"), label_column=ANY_LABEL)
    assert [record.labels for record in found] == [("a",), ("b",), ("a",)]


def test_labels_that_nobody_asked_for_are_not_read():
    assert texts([{"text": "a b", "label": [[0, 4, "ORG"]]}]) == ["a b"]


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_a_nested_field_has_a_dotted_name(ending):
    nested = [{"body": {"Text": text}, "lang": "en"} for text in PROSE]
    path = saved(pd.DataFrame({"id": [1, 2, 3], "doc": nested}), ending)
    assert texts(path) == texts(path, text_column="doc.body.text") == PROSE
    with pytest.raises(UsageError, match="the text is a nested object"):
        texts(path, text_column="doc")


@pytest.mark.parametrize(
    "message",
    [
        lambda text: {"role": "user", "content": text},
        lambda text: {"from": "human", "value": text},
        lambda text: {"role": "user", "content": [{"type": "image"}, {"text": text}]},
    ],
)
def test_a_chat_is_its_contents_a_line_each(message):
    rows = [{"id": 1, "messages": [message("Why?"), message(text)]} for text in PROSE]
    path = Path("a.jsonl")
    path.write_text("\n".join(map(json.dumps, rows)))
    for given in path, saved(pd.DataFrame(rows), "parquet"), rows:
        assert [record.text for record in records(given)] == [f"Why?\n{text}" for text in PROSE]


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_rs_row_names_are_a_column(delimiter):
    rows = [['"n"', '"text"'], *([f'"{n}"', "7", f'"{text}"'] for n, text in enumerate(PROSE, 1))]
    Path("r.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    found = records("r.csv", label_column="n")
    assert [(record.text, *record.labels) for record in found] == [(text, "7") for text in PROSE]


@pytest.mark.parametrize("name", ["text", "passage"])
def test_a_pandas_index_beside_one_column(name):
    pd.DataFrame({name: PROSE}).to_csv("a.csv")
    assert texts("a.csv") == PROSE


def test_a_comma_in_every_text_is_not_taken_for_row_names():
    Path("a.csv").write_text("id,text\n1,well, yes\n2,oh, no\n")
    with pytest.raises(UsageError, match="line 2: 3 cells"):
        texts("a.csv")


def test_objects_whose_keys_all_differ_take_no_quadratic_time():
    rows = [{"text": f"a {n}", "counts": {f"{n} {k}": k for k in range(100)}} for n in range(500)]
    assert len(texts(rows)) == 500
