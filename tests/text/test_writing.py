"""A table that is written back has every cell as it went in."""

import csv
import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart, Reference

import jaxlm
from jaxlm.text.records.sources import Input
from jaxlm.text.records.writing.answers import Added, write_with_columns
from jaxlm.text.records.writing.texts import Answer
from tests.helpers import data_config

ODD = [
    "007",
    "1.10",
    "NA",
    "=1+1",
    "-",
    "  lead",
    "trail  ",
    '"',
    '""',
    "a,b",
    "a;b",
    "é",
    "e\u0301",
    "\ufeff",
    "\u2028",
]
cells = st.lists(st.sampled_from([*ODD, " ", "x", "\n", "\r\n", "\r"]), max_size=3).map("".join)
tables = st.lists(st.tuples(cells, cells), min_size=1, max_size=6).map(
    lambda rows: [
        ["id", "text", "note"],
        *([a, f" text {n}{b}", b] for n, (a, b) in enumerate(rows)),
    ]
)


def predict(records):
    for record in records:
        label = f"row {record.fields[0].split()[1][0]}" if record.fields[0] else ""
        yield Answer((label, 0.5), (label, "0.500000")) if label else None


def written(path, out):
    new = Added({"predicted_label": str, "probability": float}, predict)
    write_with_columns(Input(path, data_config(text_column="text"), True), out, new)
    return out


def with_predictions(rows, probability="0.500000"):
    return [
        [*rows[0], "predicted_label", "probability"],
        *([*r, f"row {n}", probability] for n, r in enumerate(rows[1:])),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(
    tables,
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_csv_and_tsv(folder, rows, delimiter, end, encoding):
    path = folder / ("in.tsv" if delimiter == "\t" else "in.csv")
    with path.open("w", newline="", encoding=encoding) as file:
        for row in rows:
            csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(row)
            file.write(line.getvalue().removesuffix("\r\n") + end)
    out = written(path, folder / f"out{path.suffix}")
    with out.open(newline="", encoding="utf-8-sig") as file:
        assert list(csv.reader(file, delimiter=delimiter)) == with_predictions(rows)
    assert out.read_bytes().startswith(b"\xef\xbb\xbf") == (encoding == "utf-8-sig")


@given(tables, st.booleans())
def test_json(folder, rows, as_array):
    objects = [
        json.dumps(dict(zip(rows[0], row, strict=True)), ensure_ascii=False) for row in rows[1:]
    ]
    objects = [text.replace("{", '{"n": 1.10, ', 1) for text in objects]
    (folder / "in.jsonl").write_text(
        f"[{','.join(objects)}]" if as_array else "\n".join(objects), "utf-8"
    )
    text = written(folder / "in.jsonl", folder / "out.jsonl").read_text("utf-8")
    found = json.loads(text) if as_array else map(json.loads, text.rstrip("\n").split("\n"))
    assert [list(row.values())[1:] for row in found] == with_predictions(rows, 0.5)[1:]
    assert all(given[:-1] in text for given in objects)


@settings(max_examples=25)
@given(
    tables, st.sampled_from([None, 1.0, float("inf")]), st.sampled_from([2020, 9999]), st.booleans()
)
def test_parquet(folder, rows, number, year, as_spark):
    count = len(rows) - 1
    columns = dict(zip(rows[0], zip(*rows[1:], strict=True), strict=True))
    columns |= {
        "x": pa.array([number] * count, pa.float32()),
        "raw": [b"\xff"] * count,
        "in": [{"a": [1]}] * count,
    }
    table = pa.table(
        columns | {"at": [datetime.datetime(year, 1, 2, 3, 4, 5, 6)] * count}, metadata={"by": "me"}
    )
    pq.write_table(table, folder / "in.pq", use_deprecated_int96_timestamps=as_spark)
    found = pq.read_table(
        written(folder / "in.pq", folder / "in.pq"), coerce_int96_timestamp_unit="us"
    )
    assert (
        found.select(table.column_names).to_pylist() == table.to_pylist()
        and found.schema.metadata[b"by"] == b"me"
    )
    assert found["predicted_label"].to_pylist() == [f"row {n}" for n in range(count)]


def parts(path):
    with zipfile.ZipFile(path) as book:
        return {name: book.read(name) for name in book.namelist()}


def write_parts(path, content):
    with zipfile.ZipFile(path, "w") as book:
        for name, part in content.items():
            book.writestr(name, part)


@settings(max_examples=25)
@given(tables)
def test_workbook(folder, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([*row, "=6*7"])
        for cell in book.active[book.active.max_row][:3]:
            cell.data_type = "s"
    book.active["D1"] = "sum"
    (chart := BarChart()).add_data(Reference(book.active, 4, 2, 4, len(rows)))
    book.active.add_chart(chart)
    book.save(path := folder / "in.xlsx")
    sheet, before = "xl/worksheets/sheet1.xml", parts(path)
    before[sheet] = before[sheet].replace(b"<v></v>", b"<v>42</v>").replace(b"<v/>", b"<v>42</v>")
    write_parts(path, before)
    wanted = [
        list(openpyxl.load_workbook(path, data_only=values).active.values)
        for values in (False, True)
    ]
    written(path, path)
    assert parts(path) | {sheet: b""} == before | {sheet: b""} and wanted[1][1][3] == 42
    for values, earlier in zip((False, True), wanted, strict=True):
        found = openpyxl.load_workbook(path, data_only=values, read_only=True).active.values
        assert list(map(list, found)) == with_predictions(earlier, 0.5)


def test_a_workbook_is_never_written_over_as_anything_else(tmp_path):
    book = openpyxl.Workbook()
    for row in [["text", "n"], *[["text 1", 1]] * 600, ["text 2", 1, None, "in the margin"]]:
        book.active.append(row)
    book.save(path := tmp_path / "in.xlsm")
    assert (
        written(path, tmp_path / "out.csv")
        .read_text()
        .endswith("text 2,1,,in the margin,row 2,0.500000\n")
    )
    content = parts(path)
    content["[Content_Types].xml"] = content["[Content_Types].xml"].replace(
        b"openxmlformats-officedocument.spreadsheetml.sheet.main",
        b"ms-excel.sheet.macroEnabled.main",
    )
    write_parts(path, content | {"xl/vbaProject.bin": b"macros"})
    with pytest.raises(jaxlm.UsageError, match=r"must end in \.xlsm"):
        written(path, tmp_path / "out.xlsx")
    assert parts(written(path, path))["xl/vbaProject.bin"] == b"macros"
    write_parts(path, content | {"_xmlsignatures/sig1.xml": b""})
    with pytest.raises(jaxlm.UsageError, match="is signed"):
        written(path, path)


def test_titles_and_ragged_rows_stay_and_a_compressed_name_is_compressed(tmp_path):
    text = 'sep=;\r\nMy title\r\n\r\nid;text\r\n1;  text 1; \r\n2;\r\nid;text\r\n3;"text 3"'
    (path := tmp_path / "in.csv.gz").write_bytes(gzip.compress(text.encode()))
    names = "id;text;;predicted_label;probability"
    assert gzip.decompress(written(path, path).read_bytes()).decode().split("\r\n") == [
        *(
            "sep=;",
            "My title",
            "",
            names,
            "1;  text 1; ;row 1;0.500000",
            "2;;;;",
            names,
            '3;"text 3";;row 3;0.500000\n',
        ),
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_an_object_that_lacks_the_text_keeps_its_keys(name, tmp_path):
    rows = [{"id": 1, "text": "a b"}, {"id": 2, "n": 5}, {}]
    is_array = name == "a.json"
    (tmp_path / name).write_text(json.dumps(rows) if is_array else "\n".join(map(json.dumps, rows)))
    new = Added({"n": int}, lambda records: (Answer([0], ["0"]) for _ in records))
    write_with_columns(Input(tmp_path / name, data_config()), "out", new)
    text = (tmp_path / "out").read_text()
    found = json.loads(text) if is_array else list(map(json.loads, text.splitlines()))
    assert found == [rows[0] | {"n": 0}, rows[1] | {"n_2": 0}, {"n": 0}]
