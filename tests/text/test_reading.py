"""Files as people keep them give the clean file's text, or a message that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import unicodedata
import zipfile

import openpyxl
import pandas
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlm import UsageError
from jaxlm.text.records import decoding
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.discovery import find_splits
from tests.helpers import corpus_of, read_in_chunks, records, texts, tokens_of

CLEAN = "un café à l’hôtel\n\nNA null 007\n"
TOKENS = ["un", "café", "à", "l’hôtel", "<eos>", "<eos>", "NA", "null", "007", "<eos>"]
ROWS = [
    ("NA", 'she said "hi", twice'),
    ("007", "null"),
    ("pos", "two\nlines; café au lait"),
    ("pos", "one more long text"),
]
WANTED = [(text.replace("\n", " "), label) for label, text in ROWS]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def write(tmp_path):
    def run(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return run


SAVED = {
    "clean.txt": CLEAN,
    "bom.txt": CLEAN.encode("utf-8-sig"),
    "crlf.txt": CLEAN.replace("\n", "\r\n"),
    "cr.txt": CLEAN.replace("\n", "\r"),
    "utf16.txt": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf16be.txt": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "decomposed.txt": unicodedata.normalize("NFD", CLEAN),
    "unended.txt": CLEAN[:-1],
    "separators.txt": "un\u2028café\x85à\fl’hôtel\n\nNA\rnull\xa0007\n",
    "a.txt.gz": gzip.compress(CLEAN.encode()),
    "a.txt.bz2": bz2.compress(CLEAN.encode()),
    "a.txt.xz": lzma.compress(CLEAN.encode()),
    "a.zip": zipped({"a.txt": CLEAN, "__MACOSX/._a.txt": b"\0", "README.md": "about"}),
}


@pytest.mark.parametrize("name", SAVED)
def test_plain_text_however_it_was_saved(name, write):
    assert tokens_of(corpus_of(write(name, SAVED[name]))) == TOKENS


@given(
    st.lists(st.text("aé€ \u2028\x85\f", max_size=9), max_size=9),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(4, 9),
)
def test_lines_do_not_depend_on_where_chunks_end(tmp_path_factory, lines, end, chunk):
    path = tmp_path_factory.getbasetemp() / "chunks.txt"
    for encoding in ("utf-8", "utf-16"):
        path.write_bytes("".join(line + end for line in lines).encode(encoding))
        with pytest.MonkeyPatch.context() as patch:
            read_in_chunks(patch, chunk)
            assert list(decoding.read_lines(path)) == lines


def table(rows, **options):
    csv.writer(content := io.StringIO(), **options).writerows(rows)
    return content.getvalue()


HEAD = [("label", "text")]
TABLES = {
    "clean.csv": table(HEAD + ROWS),
    "semicolons.csv": table(HEAD + ROWS, delimiter=";").encode("cp1252"),
    "hint.csv": "sep=|\n" + table(HEAD + ROWS, delimiter="|"),
    "title.csv": table([("My reviews, 2020",), (), *HEAD, *ROWS]),
    "padded_title.csv": table([("Text export", ""), ("", ""), *HEAD, *ROWS]),
    "empty_rows.csv": table([*HEAD, (), *ROWS[:2], ("", ""), *ROWS[2:], ()]),
    "case.csv": table([(" Label", "TEXT "), *ROWS], quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "excel.tsv": table(HEAD + ROWS, delimiter="\t").encode("utf-16"),
    "a.jsonl": "\n".join(json.dumps({"Label": label, "text": text}) for label, text in ROWS),
}


def pairs(given, **keys):
    found = records(given, **{"label_column": ANY_LABEL} | keys)
    return [(*map(field_text, record.fields), *record.labels) for record in found]


@pytest.mark.parametrize("name", TABLES)
def test_a_table_however_it_was_saved(name, write):
    path = write(name, TABLES[name])
    assert pairs(path) == pairs(path, text_column="text", label_column="0") == WANTED
    assert tokens_of(corpus_of(path)) == tokens_of(corpus_of([text for text, _ in WANTED]))


def test_workbooks_data_frames_and_lists(tmp_path):
    book = openpyxl.Workbook()
    for row in [("A title",), (), *HEAD, *ROWS, (1, 2020.0)]:
        book.active.append(row)
    book.create_sheet("About", 0).append(["Exported on Monday"])
    book.save(tmp_path / "a.xlsx")
    assert pairs(tmp_path / "a.xlsx") == [*WANTED, ("2020", "1")]
    assert pairs(pandas.DataFrame([*ROWS, ("neg", None)], columns=["label", "text"])) == WANTED
    assert texts(pyarrow.table({"id": [1, 2], "text": ["a b", "c"]})) == ["a b", "c"]
    assert texts(pandas.Series(["a b", "c"])) == texts(iter(["a b", "c"])) == ["a b", "c"]


def test_skipped_rows_are_counted_and_reported_from_the_cache_too(write):
    path = write("a.csv", table([("Title",), (), *HEAD, *ROWS, ("neg", " "), *HEAD]))
    for _ in range(2):
        report = corpus_of(path).report("Train")
        assert all(
            f"{kind} skipped: 1" in report
            for kind in ("empty rows", "title rows", "rows with no text", "repeated headers")
        )


cells = st.text('ab ,;"\t\n', min_size=1, max_size=8).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;"))
def test_whatever_a_csv_writer_writes_comes_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(table(HEAD + rows, delimiter=delimiter), newline="")
    assert pairs(path) == [(text.replace("\n", " "), label) for label, text in rows]


@given(
    st.lists(
        st.text('a "', max_size=4).map(lambda text: text[:1] + "w" + text[1:]),
        min_size=1,
        max_size=8,
    ),
    st.booleans(),
)
def test_stray_quotes_in_a_tsv_never_swallow_rows(tmp_path_factory, lines, text_first):
    path = tmp_path_factory.getbasetemp() / "stray.tsv"
    rows = [*HEAD, *((str(number), line) for number, line in enumerate(lines))]
    path.write_text("".join("\t".join(row[::-1] if text_first else row) + "\n" for row in rows))
    found = pairs(path)
    assert [(text.replace('"', ""), label) for text, label in found] == [
        (t.replace('"', ""), n) for n, t in rows[1:]
    ]


def test_a_table_without_a_header_and_several_text_columns(write):
    path = write("a.tsv", '"open quote and words\t3\tid1\nshut quote and more words"\t4\tid2\n')
    assert texts(path) == ['"open quote and words', 'shut quote and more words"']
    assert texts(path, text_column="2,1") == ["id1 3", "id2 4"]


@pytest.mark.parametrize(
    ("name", "line", "labels"),
    [
        ("a.txt", "__label__x __label__y", ("x", "y")),
        ("a.train", "0", ("0",)),
        ("a.label", "LOC:city", ("LOC:city",)),
    ],
)
def test_label_first_lines(name, line, labels, write):
    path = write(name, f"{line} some words\n" * 12)
    assert pairs(path) == [("some words", *labels)] * 12
    assert texts(path, format="text")[0] == f"{line} some words"


def test_kaldi_folders_class_folders_globs_and_archives(write, tmp_path):
    write("kaldi/train/text", "utt-1 hello there\nutt-2\n")
    write("kaldi/train/wav.scp", "utt-1 a.wav\n")
    assert pairs(tmp_path / "kaldi/train") == [("hello there", "utt-1"), ("", "utt-2")]
    files = {
        "set/train/pos/1.txt": "so\ngood",
        "set/train/neg/2.txt": "bad",
        "set/train/.DS_Store": "\0",
    }
    for name, content in files.items():
        write(name, content)
    for place in (tmp_path / "set", write("set.zip", zipped(files))):
        assert pairs(find_splits(place, {"train", "valid"})["train"]) == [
            ("bad", "neg"),
            ("so good", "pos"),
        ]
    assert texts(str(tmp_path / "set/**/*.txt")) == ["bad", "so", "good"]


@pytest.mark.parametrize("name", [".", "*", "../kaldi"])
def test_a_kaldi_folder_is_known_from_inside_it(name, write, monkeypatch):
    write("kaldi/wav.scp", "utt-1 a.wav\n")
    write("kaldi/split2/1/utt2dur", "utt-1 1.5\n")
    monkeypatch.chdir(write("kaldi/text", "utt-1 hello there\n").parent)
    assert texts(name) == ["hello there"]


def test_an_editors_backup_is_no_split(write):
    write("set/train.txt~", "old")
    path = write("set/train.txt", "new")
    assert find_splits(path.parent, {"train"}) == {"train": path}


@pytest.mark.parametrize("value", [True, datetime.date(2020, 3, 1), datetime.timedelta(hours=25)])
def test_a_cell_that_excel_has_converted_is_named(value, tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [*HEAD, *ROWS, ("pos", value)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    texts(tmp_path / "a.xlsx")
    assert "Excel has turned cell B6 into" in caplog.text


def test_ready_tokens_and_ids(write):
    assert tokens_of(corpus_of([["New York", "is"], ["big"]])) == [
        "New York",
        "is",
        "<eos>",
        "big",
        "<eos>",
    ]
    for ids in (
        [[5, 0], [2]],
        write("a.jsonl", '{"input_ids": [5, 0]}\n{"input_ids": [2]}'),
        write("a.txt", "5 0\n2"),
    ):
        corpus = corpus_of(ids, tokenizer="ids")
        assert corpus.take(corpus.ends[1:] - 1).tolist() == [0, 2] and len(corpus.vocabulary) == 9
    with pytest.raises(UsageError, match=r"b.txt, line 2: 'x' is not an id"):
        corpus_of(write("b.txt", "5 0\n2 x"), tokenizer="ids")


def test_a_literal_pad_is_an_unknown_word():
    corpus = corpus_of(["a <pad> a"])
    assert tokens_of(corpus) == ["a", "<unk>", "a", "<eos>"] and corpus.size == 4


BAD = {
    "empty.txt": ("", "is empty"),
    "blank.txt": (" \n\n", "is empty"),
    "picture.txt": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "binary"),
    "old.xls": (b"\xd0\xcf\x11\xe0abc", "binary"),
    "late_nul.txt": ("ok\n" * 9000 + "a\0b", "line 9001: a NUL"),
    "stray_first.txt": (b"ok\nit\x92s\n" + "café à l’hôtel\n".encode(), "line 2: .*UTF-8"),
    "mixed.txt": ("café\n".encode() + "café".encode("cp1252"), "line 2: .*UTF-8"),
    "cut.txt.gz": (gzip.compress(CLEAN.encode() * 99)[:-12], "cut short"),
    "fake.xlsx": ("label,text", "not a workbook"),
    "open.csv": ('label,text\n0,fine\n1,"never closed\n0,next\n', "line 3: a quoted field"),
    "commas.csv": ("label,text\n0,fine\n0,good\n1,one, two\n", "line 4: 3 cells"),
    "unclear.csv": ("id,de,en\n1,ein hund,a dog\n", "text_column to one of 'de', 'en'"),
    "no_text.csv": ("id,label\n1,pos\n2,neg\n", "not clear which column"),
    "broken.jsonl": ('{"text": "a"}\n{"text": \n', "line 2: not JSON"),
    "surrogate.jsonl": ('{"text": "a \\ud83d"}', "line 1: .* not valid UTF-8"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files_are_refused_by_name_and_line(name, write):
    with pytest.raises(UsageError, match=f"{name}.*{BAD[name][1]}") as error:
        corpus_of(write(name, BAD[name][0]))
    assert "\n" not in str(error.value)


def test_a_named_encoding_is_used(write):
    assert texts(write("a.txt", "привет".encode("cp1251")), encoding="cp1251") == ["привет"]
