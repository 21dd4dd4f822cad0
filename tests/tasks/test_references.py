"""References give the same transcripts however they were saved."""

import json

import openpyxl
import pandas
import pytest

from jaxlm import UsageError
from jaxlm.speech.nbest import read_nbest
from jaxlm.speech.references import read_references

TEXTS = ["the cat sees it", "2 dogs like it", "", "it"]
NUMBERS, NAMES = ["0", "1", "2", "3"], ["u-a", "u-b", "u-c", "u-d"]
SAVED = {
    "text": ("", "{id} {text}"),
    "spaced-header.txt": ("id text\n", "{id} {text}"),
    "spaced.csv": ("", "{id} {text}"),
    "a.tsv": ("", "{id}\t{text}"),
    "header.tsv": ("id\ttext\n", "{id}\t{text}"),
    "header.txt": ("Datei\tWortlaut\n", "{id}\t{text}"),
    "comma.csv": ("", "{id},{text}"),
    "comma.txt": ("", "{id}, {text}"),
    "quoted.csv": ('Dev set\n\n"utt_id";"reference"\n', '"{id}";"{text}"'),
    "id-last.csv": ("transcript,speaker,file\n", "{text},1,{id}"),
}


@pytest.mark.parametrize("ids", [NUMBERS, NAMES])
@pytest.mark.parametrize("name", SAVED)
def test_lines_and_tables(name, ids, tmp_path):
    top, form = SAVED[name]
    wanted = dict(zip(ids, TEXTS, strict=True))
    (tmp_path / name).write_text(
        top + "".join(form.format(id=i, text=wanted[i]) + "\n" for i in ids[::-1])
    )
    found = read_references(tmp_path / name, set(ids))
    assert {key: text for key, text in found.items() if key != "Datei"} == wanted


def test_files_from_pandas_and_excel(tmp_path):
    frame = pandas.DataFrame({"id": [3, 2, 1, 0], "text": TEXTS[::-1]})
    frame.to_csv(tmp_path / "a.csv")  # With its index, which also runs from 0 to 3.
    frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.json").write_text(json.dumps(frame.to_dict("records")))
    book = openpyxl.Workbook()
    for row in enumerate(TEXTS):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for name in ("a.csv", "a.parquet", "a.json", "a.xlsx"):
        assert read_references(tmp_path / name, set(NUMBERS)) == dict(
            zip(NUMBERS, TEXTS, strict=True)
        )


@pytest.mark.parametrize(
    ("name", "top"), [("ref", ""), ("ref", "reference\n"), ("ref.csv", "text\n"), ("ref.tsv", "")]
)
def test_plain_lines_go_with_numbered_lists(name, top, tmp_path):
    (tmp_path / name).write_text(top + "\n".join(TEXTS) + "\n\n")
    assert read_references(tmp_path / name, set(NUMBERS)) == dict(zip(NUMBERS, TEXTS, strict=True))


@pytest.mark.parametrize("ids", [["1", "2", "3", "4"], ["007", "008", "009", "010"]])
def test_plain_lines_go_with_lists_that_count_from_anywhere(ids, tmp_path):
    (tmp_path / "ref").write_text("\n".join(TEXTS))
    assert read_references(tmp_path / "ref", set(ids)) == dict(zip(ids, TEXTS, strict=True))


@pytest.mark.parametrize("ids", ["012", "123", "12", "01234", "1245", "134"])
def test_plain_lines_of_another_number_are_refused(ids, tmp_path):
    (tmp_path / "ref").write_text("\n".join(TEXTS))
    with pytest.raises(UsageError, match=f"has 4 lines and no ids, .* to {len(ids)} utterances"):
        read_references(tmp_path / "ref", set(ids))


@pytest.mark.parametrize(("name", "content"), [("ref.csv", ""), ("ref.jsonl", '"it"\n' * 4)])
def test_named_utterances_need_ids(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=f"{name} has no ids"):
        read_references(tmp_path / name, set(NAMES))


def test_a_repeated_id_is_named(tmp_path):
    (tmp_path / "ref").write_text("0,a\n1,b\n0,c\n")
    with pytest.raises(UsageError, match=r"line 3: 0 is already at .*line 1"):
        read_references(tmp_path / "ref", {"0", "1"})


@pytest.mark.parametrize("ending", ["csv", "parquet", "json"])
def test_an_n_best_list_may_be_any_table(ending):
    frame = pandas.DataFrame({"ID": ["a", "a"], "Text": ["it", ""], "Score": [-1.5, -2.0]})
    options = {"orient": "records"} if ending == "json" else {}
    getattr(frame, f"to_{ending}")(f"a.{ending}", **options)
    found = [
        (h.utterance, h.text, h.scores["score"]) for h in read_nbest(f"a.{ending}", "auto", {})
    ]
    assert found == list(frame.itertuples(index=False))
