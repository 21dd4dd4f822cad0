"""Every verb reads a file as training does."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pandas
import pytest

from tests.helpers import as_source
from tests.loading import loaded_once  # noqa: F401

LINES = ["the cat sees it", "a dog likes it", "the bird hears it"]
FRAME = pandas.DataFrame({"text": LINES, "label": ["Sees", "Likes", "Hears"]})
TABLES = {
    "table.tab": FRAME.to_csv(sep="\t", index=False),
    "excel.txt": FRAME.to_csv(sep="\t", index=False, lineterminator="\r\n"),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "array.json": FRAME.to_json(orient="records"),
    "table.parquet": FRAME.to_parquet(),
}


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def as_objects(name, out):
    if name.endswith(".json"):
        return json.loads(out) if name == "array.json" else list(map(json.loads, out.splitlines()))
    return list(
        csv.DictReader(io.StringIO(out), delimiter="," if name.endswith(".parquet") else "\t")
    )


def test_classify_gives_each_kind_of_table_back_with_its_predictions(trained, cli):
    run = trained("classifier")
    wanted = [
        line.split("\t") for line in cli("classify", run, stdin="\n".join(LINES))[1].splitlines()
    ]
    for name, content in TABLES.items():
        rows = as_objects(name, cli("classify", run, write(name, content))[1])
        assert [(row["text"], row["label"]) for row in rows] == list(FRAME.itertuples(index=False))
        assert [
            [row["predicted_label"], f"{float(row['probability']):.6f}"] for row in rows
        ] == wanted
    assert cli("classify", run, stdin=TABLES["table.tab"])[1].startswith(
        "text\tlabel\tpredicted_label\t"
    )
    assert cli("classify", run, "table.parquet", "--out=out.parquet")[0] == 0
    assert pandas.read_parquet("out.parquet")["predicted_label"].tolist() == [
        label for label, _ in wanted
    ]
    marked = write("a.txt", "\n\n".join(f"{line} __label__x" for line in LINES))
    assert (
        cli("classify", run, marked)[1].splitlines()
        == "\n\t\n".join(map("\t".join, wanted)).splitlines()
    )
    assert (
        cli("classify", run, write("commas.txt", "it, now\nit, then\nit, too"))[1].count("\n") == 3
    )


def test_classify_names_the_sheet_that_it_leaves_out_and_keeps_text_as_text(trained, cli, caplog):
    book = openpyxl.Workbook()
    for row in (["text", "note", "change"], [LINES[0], "=1+1", -2]):
        book.active.append(row)
    book.active["B2"].data_type = "s"
    book.create_sheet("April").append(["it"])
    book.save(path := Path("two.xlsx").resolve())
    assert f"\n{LINES[0]},'=1+1,-2," in cli("classify", trained("classifier"), path)[1]
    assert "two.xlsx: 'April'" in caplog.text


def test_classify_writes_its_answers_into_every_sheet(trained, cli):
    book = openpyxl.Workbook()
    for sheet, lines in (book.active, LINES[:1]), (book.create_sheet("April"), LINES):
        for line in "text", *lines:
            sheet.append([line])
    book.save("two.xlsx")
    cli("classify", trained("classifier"), "two.xlsx", "--out=new.xlsx")
    first, second = (list(sheet.values) for sheet in openpyxl.load_workbook("new.xlsx"))
    assert first == second[:2] and len(second) == len(LINES) + 1 and all(map(all, second))


def test_score_reads_a_tables_text_and_windows_french(trained, cli):
    run = trained("sentence_lm")
    wanted = cli("score", run, stdin="\n".join(LINES))[1]
    for name in ("excel.txt", "array.json", "table.parquet"):
        assert cli("score", run, write(name, TABLES[name]))[1] == wanted
    assert cli("score", run, "excel.txt", "--format=text")[1].count("\n") == 4
    gaps = write("gaps.csv", f"n,said\n1,{LINES[0]}\n2,\n,\n4,{LINES[1]}\n")
    found = cli("score", run, gaps, "--text-column=said", "--json")[1].splitlines()
    assert [json.loads(line)["text"] for line in found] == [LINES[0], "", "", LINES[1]]
    french = "Il a dit «\xa0café\xa0».\n"
    assert (
        cli("score", run, write("a.txt", french.encode("cp1252")))[1]
        == cli("score", run, stdin=french)[1]
    )


def test_a_translator_reads_the_columns_of_a_table(trained, cli):
    run, sources = trained("seq2seq"), list(map(as_source, LINES))
    table = write(
        "a.csv", pandas.DataFrame({"target": LINES, "source": sources}).to_csv(index=False)
    )
    assert cli("translate", run, table)[:2] == cli("translate", run, stdin="\n".join(sources))[:2]
    pairs = write(
        "a.tsv", "".join(f"{source}\t{line}\n" for source, line in zip(sources, LINES, strict=True))
    )
    wanted = cli("score", run, pairs)[1]
    assert cli("score", run, table)[1] == wanted and wanted.count("\n") == 3


@pytest.mark.parametrize(
    ("name", "top", "mark"), [("header.tsv", "id\ttext\n", "\t"), ("comma.csv", "", ",")]
)
def test_right_hypotheses_have_no_errors_and_a_spare_reference_is_named(
    name, top, mark, trained, cli, caplog
):
    nbest = write(
        "nbest.json",
        json.dumps([{"id": n, "text": line, "score": -1} for n, line in enumerate(LINES)]),
    )
    write(
        name, top + "".join(f"{number}{mark}{line}\n" for number, line in enumerate([*LINES, "it"]))
    )
    assert (
        "WER: 0.00% before"
        in cli("rescore", trained("sentence_lm"), nbest, f"--references={name}")[2]
    )
    assert (
        "match no utterance are left out (1 in all)" in caplog.text
        and caplog.records[-1].msg.examples == "'3'"
    )


def test_other_files_in_a_folder_do_not_widen_a_workbooks_rows(exported, cli):
    Path("in").mkdir()
    FRAME.to_excel("in/a.xlsx", index=False)
    FRAME.to_csv("in/b.csv", index=False)
    printed = cli("score", exported("sentence_lm"), "in", "--max-perplexity=1e9")[1]
    assert printed == 2 * FRAME.to_csv(index=False)
