"""Label cells as pandas and spreadsheets write them."""

import csv
import json

import pytest

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.runs.setup import Setup
from jaxlm.text.datasets.documents import load_documents
from jaxlm.text.datasets.labels import Labels
from tests.helpers import tiny


@pytest.fixture
def settings(tmp_path):
    """Each cell, or tuple of cells, is the labels of one row."""

    def make(cells, valid=None, **keys):
        keys = {"min_count": 1, "tokenizer": "whitespace", **keys}
        for split, some in {"train": cells, "valid": valid or cells[:1]}.items():
            rows = [row if isinstance(row, tuple) else (row,) for row in some]
            header = ["label"] if len(rows[0]) == 1 else ["label1", "label2"]
            keys |= {split: tmp_path / f"{split}.csv", "label_column": ",".join(header)}
            with keys[split].open("w", newline="") as file:
                numbered = ([f"{split} text {number}", *row] for number, row in enumerate(rows))
                csv.writer(file, delimiter=";").writerows([["text", *header], *numbered])
        return DataSettings.of(
            jaxlm.get_config("classifier", {f"data.{key}": value for key, value in keys.items()})
        )

    return make


HALVES = ["1", "1,5", "2", "2,5"]
SEVERAL = ["a", "a+b", "b"]


@pytest.mark.parametrize(
    ("cells", "keys", "wanted"),
    [
        (["1", "1.0", "0.0", "0", "-1.00", "-1"], {}, ["1", "1", "0", "0", "-1", "-1"]),
        (["1.0", "0.0"], {}, ["1.0", "0.0"]),
        (["1.1", "1.10", "1", "1.000"], {}, ["1.1", "1.10", "1", "1.000"]),
        (["True", "TRUE", "False"], {}, ["TRUE", "TRUE", "False"]),
        (["['a']", "['a', 'b']", "['b']", "[]"], {}, SEVERAL),
        (['["a"]', '["a","b"]', "b"], {}, SEVERAL),
        (["['a']", "['a' 'b']", "[np.str_('b')]"], {}, SEVERAL),
        (["('a',)", "('a', 'b')", "{'b'}"], {}, SEVERAL),
        (["[a]", "[a, b]", "[b]"], {}, SEVERAL),
        (["[1]", "[1 2]", "[2.0]"], {}, ["1", "1+2", "2"]),
        (["""["it's", 'x, y']""", '["caf\\u00e9"]'], {}, ["it's+x, y", "café"]),
        (["['a']", "['b']"], {}, ["a", "b"]),
        (["[spam]", "(none)", "(1)"], {}, ["[spam]", "(none)", "(1)"]),
        (["[1, 2]", "[3, 4]"], {"multiple_labels": False}, ["[1, 2]", "[3, 4]"]),
        ([*HALVES, "2,0"], {"multiple_labels": False}, [*HALVES, "2"]),
        (HALVES, {"multiple_labels": True}, ["1", "1+5", "2", "2+5"]),
        (["1", "2", "3", "1,2", "2,3"], {}, ["1", "2", "3", "1+2", "2+3"]),
        ([("a", ""), ("a", "b"), ("", "b")], {}, SEVERAL),
        ([("1", "2.0"), ("2", ""), ("0", "3.0")], {}, ["1+2", "2", "0+3.0"]),
        ([("1,0", "0,0"), ("1.0", "TRUE")], {}, ["label1", "label1+label2"]),
    ],
)
def test_each_rows_labels(cells, keys, wanted, settings):
    splits = load_documents(settings(cells, **keys), None, False)
    assert ["+".join(row.labels) for row in splits.documents["train"].rows] == wanted
    assert splits.labels.multiple == any("+" in row for row in wanted)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            HALVES,
            "line 3: '1,5' may be one class.* or the two labels 1 and 5; set data.multiple_labels",
        ),
        (["1", "1,3", "1,7", "2", "2,3", "2,7", "3"], "line 3: '1,3' may be one class"),
        ([("1", "0"), ("maybe", "1")], "line 3: 'maybe' is not 0 or 1"),
        ([("0", "0"), ("2", "1"), ("1", "?")], "line 3: '2' is not 0 or 1"),
        ([("0.3", "1"), ("0", "0.9")], "line 2: '0.3' is not 0 or 1"),
    ],
)
def test_cells_that_are_unclear_are_refused(cells, message, settings):
    with pytest.raises(jaxlm.UsageError, match=message):
        load_documents(settings(cells), None, False)


def test_held_out_labels_may_be_spelt_the_other_way(settings):
    splits = load_documents(
        settings(["0.0", "1.0", "1.5"], ["1", "0", "1,5", "['1']"]), None, False
    )
    assert splits.documents["valid"].classes(splits.labels) == (
        ["0.0", "1.0", "1.5"],
        [[1], [0], [2], [1]],
    )


def test_a_run_stored_before_numbers_and_lists_were_read_keeps_its_classes(settings, tmp_path):
    cells = ["1", "1.0", "['a', 'b']"]
    data = settings(cells)
    stored = {
        "multiple": False,
        "delimiter": "",
        "text_columns": ["text"],
        "label_columns": ["label"],
    }
    splits = load_documents(data, None, False, Labels(**stored))
    assert [row.labels for row in splits.documents["train"].rows] == [(cell,) for cell in cells]
    splits.processor.save(tmp_path)
    (tmp_path / "labels.json").write_text(
        json.dumps(stored | {"names": cells, "counts": [1, 1, 1]})
    )
    keys = {
        f"data__{key}": getattr(data, key) for key in ("train", "valid", "min_count", "tokenizer")
    }
    plan = Setup(tiny("classifier", None, lm__epochs=0, **keys)).system.prepare(tmp_path)
    assert splits.documents["train"].fingerprint() in plan.fingerprint


def test_conflicting_labels_are_counted_in_any_training_file(tmp_path):
    rows = [f"text {number},{'ab'[number % 2]}" for number in range(20)]
    rows += ["Text 0,b", "text 1,a", "text 1,a", "text 2,a"]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    config = jaxlm.get_config("classifier", {"data.train": "rows.csv"})
    notes = load_documents(DataSettings.of(config), None, False).notes
    wanted = "Texts with conflicting labels: 2, such as at rows.csv, line 2 and rows.csv, line 22."
    assert wanted in notes
