"""Labelled texts as spreadsheets, pandas and other tools save them."""

import csv
import gzip
import io
import json
import tracemalloc

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxlm import UsageError
from jaxlm.text.records import decoding
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.sources import Input, Source, input_settings
from jaxlm.text.records.streams import zstd
from tests.helpers import corpus_of, data_config, read_in_chunks, records, texts

ROWS = [
    (f"my café order {number} came late, sadly", ("billing", "delivery")[number % 2])
    for number in range(12)
]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
HEADER = ("text", "label")
FRENCH = (
    "Merci, ma facture est arrivée hier à midi et le montant est très élevé. "
    "Pouvez-vous la corriger dès que possible ? Ça m'arrête."
)


def table(*top, rows=ROWS, **options):
    csv.writer(content := io.StringIO(), **options).writerows([*top, *rows])
    return content.getvalue()


def parquet(objects):
    pq.write_table(pa.Table.from_pylist(objects), content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def write(tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return run


SAVED = {
    "two-cell-title.csv": table(("Source", "Zendesk"), HEADER),
    "title-with-a-usual-name.csv": table(("Category", "Tickets"), ("Title", "March"), HEADER),
    "title-above-other-names.csv": table(("Source", "Zendesk"), (), ("Anliegen", "Abteilung")),
    "title-above-a-rarer-name.csv": table(("Source", "Zendesk"), ("review", "team")),
    "title-above-own-names.csv": table(("Printed by", "Support desk"), ("complaint", "queue")),
    "two-titles-above-own-names.csv": table(("By", "Desk"), ("On", "Monday"), ("Grund", "Team")),
    "rows.csv.zst": zstd.compress(table(HEADER).encode()),
    "in-frames.csv.zst": b"\x50\x2a\x4d\x18\0\0\0\0"
    + b"".join(zstd.compress(line.encode()) for line in table(HEADER).splitlines(keepends=True)),
    "narrow-title.csv": table(
        ("Stand", "Mai"), ("Anliegen", "Abteilung", "Nr"), rows=[(*r, r[0][14:16]) for r in ROWS]
    ),
    "cr-cr-lf.csv": table(HEADER, lineterminator="\r\r\n", quoting=csv.QUOTE_ALL),
    "spaces-after-quotes.csv": table(HEADER, lineterminator="  \n", quoting=csv.QUOTE_ALL),
    "excel-tabs.txt": table(HEADER, delimiter="\t").encode("cp1252"),
    "excel-unicode.txt": table(("Anliegen", "Abteilung"), delimiter="\t").encode("utf-16"),
    "tabs-without-a-header.txt": table(delimiter="\t"),
    "commas.txt": table(HEADER),
    "label-last.txt": "".join(f"{text} __label__{label}\n" for text, label in ROWS),
    "label-inside.txt": "".join(f"{text[:3]}__label__{label} {text[3:]}\n" for text, label in ROWS),
    "array.json": json.dumps(OBJECTS, indent=1),
    "one-line-array.json": json.dumps(OBJECTS),
    "no-ending": "\n".join(map(json.dumps, OBJECTS)),
    "table.parquet": parquet(OBJECTS),
    "000000_0": parquet(OBJECTS),
    "wrapped.parquet.gz": gzip.compress(parquet(OBJECTS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_gives_the_clean_files_rows(name, write):
    found = records(write(name, SAVED[name]), label_column=ANY_LABEL)
    assert [(*record.fields, *record.labels) for record in found] == ROWS


@pytest.mark.parametrize(
    "lines",
    [
        ["mind, body, soul", "one, two, three", "red, green, blue"],
        ["a line\twith a tab", "and then\tanother"],
        ["[laughter] so it goes", "{noise} again"],
        ["fastText writes __label__x first", "a second line", "and a third"],
    ],
)
def test_prose_is_not_taken_for_a_table(lines, write):
    assert texts(write("a.txt", "\n".join(lines))) == lines


def test_zstandard_that_is_cut_short_is_refused(write):
    with pytest.raises(UsageError, match=r"a.csv.zst is damaged or cut short"):
        records(write("a.csv.zst", SAVED["rows.csv.zst"][:-9]))


def test_a_column_that_python_has_no_values_for_is_no_obstacle(tmp_path):
    times = pa.array([2**62] * len(ROWS))
    columns = {"text": [text for text, _ in ROWS], "far": times.cast(pa.timestamp("us"))}
    columns |= {
        "fine": times.cast(pa.timestamp("ns")),
        "zoned": times.cast(pa.timestamp("ns", "No/Where")),
    }
    columns["listed"] = pa.array([[2**62]] * len(ROWS)).cast(pa.list_(pa.timestamp("us")))
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert texts(tmp_path / "a.parquet") == columns["text"]


def test_a_short_first_row_with_a_rare_label_is_not_taken_for_the_header(write):
    assert (
        texts(write("a.csv", table(("review", "team"), (), ("fine", "other"), (), *ROWS[:1])))[0]
        == "fine"
    )
    assert texts(write("a.csv", table(HEADER, ("message", "other"))))[0] == "message"


@pytest.mark.parametrize("chunk", [5, 64])
def test_an_array_is_read_wherever_its_chunks_end(chunk, write, monkeypatch):
    read_in_chunks(monkeypatch, chunk)
    path = write(
        "a.json",
        json.dumps([{"text": '], "x', "label": 1.50}, {"text": "b", "label": 1234567}], indent=1),
    )
    assert [(*r.fields, *r.labels) for r in records(path, label_column="label")] == [
        ('], "x', "1.5"),
        ("b", "1234567"),
    ]


def test_lists_in_json_and_nested_columns_in_parquet(write):
    assert (
        texts(write("a.json", '["a b", "c"]'))
        == texts(write("b.json", '[\n"a b",\n"c"\n]'))
        == ["a b", "c"]
    )
    assert [record.fields[0] for record in records(write("a.jsonl", '["a b", "c"]\n["d"]'))] == [
        ["a b", "c"],
        ["d"],
    ]
    path = write(
        "a.parquet", parquet([{"translation": {"de": "Hund", "en": "dog"}, "labels": [1, 2]}])
    )
    assert records(path, text_column="translation.en", label_column=ANY_LABEL)[0][1:3] == (
        ("dog",),
        ("1", "2"),
    )


@pytest.mark.parametrize("name", ["a.json", "a.parquet"])
def test_memory_does_not_grow_with_an_array_or_a_parquet_file(name, write, monkeypatch):
    def peak(count):
        objects = [{"text": f"{number} " * 50} for number in range(count)]
        source = Source(
            write(name, json.dumps(objects) if name == "a.json" else parquet(objects)),
            data_config(),
        )
        tracemalloc.start()
        try:
            assert sum(1 for _ in source.records()) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    read_in_chunks(monkeypatch, 2**14)
    assert peak(600) > peak(6000) / 2


BAD = {
    "cut.json": ('[\n{"text": "a"},\n{"text": "b"}\n', "line 3: not JSON"),
    "no-comma.json": ('[\n{"text": "a"}\n{"text": "b"}]', "line 2: not JSON"),
    "two.json": ('[{"text": "a"}]\n[{"text": "b"}]', "more after the array"),
    "wrapped.json": (json.dumps({"data": OBJECTS}), "one object that holds whole"),
    "lists.json": (json.dumps({"text": ["a b", "c d"], "n": [1, 2]}), "whole columns"),
    "pandas.json": (json.dumps({"text": {"0": "a b", "1": "c d"}}), "whole columns"),
    "cut.parquet": (parquet(OBJECTS)[:-9], "is not a Parquet file"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files_are_refused_with_the_cause(name, write):
    with pytest.raises(UsageError, match=f"{name}.*{BAD[name][1]}"):
        records(write(name, BAD[name][0]))


def test_every_sheet_with_the_same_columns_is_read_and_the_others_are_named(tmp_path):
    book = openpyxl.Workbook()
    sheets = {
        "March": [("Tickets of March",), ("Label", "Text"), *(row[::-1] for row in ROWS[:2])],
        "April": [HEADER, *ROWS[2:]],
        "Old": [HEADER, *ROWS],
        "Test": [HEADER, *ROWS[:3]],
        "Totals": [("label", "count"), ("billing", 6)],
    }
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book["Old"].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    found = records(tmp_path / "a.xlsx", label_column=ANY_LABEL)
    assert [(*record.fields, *record.labels) for record in found] == ROWS
    assert "a.xlsx, sheet 'April'" in str(found[2].place)
    assert "a.xlsx: 'Old', 'Test', 'Totals'" in corpus_of(tmp_path / "a.xlsx").report("Train")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["Il a dit «\xa0café\xa0».", "it’s “ok”", "Grüße", FRENCH])
def test_a_text_with_one_best_reading_needs_no_encoding(text, encoding, write):
    assert texts(write("a.txt", f"{text}\n".encode(encoding))) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Łódź leży w środku kraju.", "cp1250"),
        ("Příliš žluťoučký kůň", "cp1250"),
        ("très tôt à l’hôtel", "cp1252"),
        ("Köszönöm, a számla tegnap előtt érkezett meg.", "cp1250"),
        ("Hvala vam, račun je stigao jučer i iznos nije točan, već čekam dugo.", "cp1250"),
        ("Ağır ışık", "cp1254"),
        ("Привет, мир", "cp1251"),
        ("Καλημέρα", "cp1253"),
        ("I was charged £5 twice", "cp1252"),
        ("你好，世界", "gbk"),
        ("こんにちは、世界", "shift-jis"),
        ("with no byte-order mark", "utf-16-le"),
    ],
)
def test_another_encoding_is_found_and_named(text, encoding, write, caplog):
    path = write("a.txt", f"{text}\n".encode(encoding))
    assert texts(path) == texts(path, encoding=encoding) == [text]
    assert ("a.txt is read as" in caplog.text) == ("utf" not in encoding)


def test_a_file_that_turns_out_to_be_utf_8_is_refused_however_late(write, monkeypatch):
    read_in_chunks(monkeypatch, 32)
    path = write("a.txt", b"it\x92s late\n" * 8 + "café à l’hôtel\n".encode() * 8)
    with pytest.raises(UsageError, match=r"a.txt is only partly in UTF-8"):
        texts(path)


def test_a_runs_encoding_is_not_forced_on_new_text_in_utf_8(write):
    data = input_settings(data_config(encoding="koi8-r"), None, None)
    for encoding in "utf-8", "koi8-r":
        given = Input(write("a.txt", "да".encode(encoding)), data)
        assert [record.text for record in given.records()] == ["да"]


@pytest.mark.parametrize(("encoding", "word"), [("utf-8", "€😊"), ("utf-16", "😊😊")])
def test_the_first_accent_may_come_late_or_be_cut_in_two(encoding, word, write, monkeypatch):
    read_in_chunks(monkeypatch, 16)
    for length in range(36):
        lines = ["a" * length, f"{word} too"]
        assert list(decoding.read_lines(write("a.txt", "\n".join(lines).encode(encoding)))) == lines


def test_a_long_field_is_read_and_the_csv_modules_limit_is_left_alone(write):
    before, long = csv.field_size_limit(1000), "word " * 999
    try:
        for record in Source(
            write("a.csv", table(HEADER, rows=[(long, "a")])), data_config()
        ).records():
            assert (record.fields, csv.field_size_limit()) == ((long,), 1000)
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)
