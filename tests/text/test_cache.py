import gzip
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlm.text.corpus import cache
from jaxlm.text.tokenizers.rules import BasicEnglish, Characters, Tokenizer, Ulmfit
from tests.helpers import corpus_of, sentences, tokens_of


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXLM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.txt").write_text("one two\nthree\n")
    return tmp_path / "data/a.txt"


def test_a_second_start_does_not_tokenize_and_nothing_is_written_beside_the_data(text, monkeypatch):
    wanted = tokens_of(corpus_of(text))
    monkeypatch.setattr(cache, "encode_blocks", None)
    assert tokens_of(corpus_of(text)) == wanted and list(text.parent.iterdir()) == [text]


def test_an_edit_of_the_same_size_and_date_or_another_setting_is_noticed(text):
    corpus_of(text)
    before = text.stat()
    text.write_text("One two\nthree\n")
    os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tokens_of(corpus_of(text))[0] == "One"
    assert tokens_of(corpus_of(text, tokenizer="basic_english"))[0] == "one"
    assert tokens_of(corpus_of(text, format="labelled"))[0] == "two"


@pytest.mark.parametrize(
    "name", ["numbers.bin", "ends.bin", "counts.bin", "types.json", "checksums.json"]
)
def test_a_damaged_entry_is_rebuilt(name, text, tmp_path, caplog):
    wanted = tokens_of(corpus_of(text))
    (file,) = tmp_path.glob(f"cache/*/*/{name}")
    whole = file.read_bytes()
    file.write_bytes(whole[:-4] + bytes([whole[-4] ^ 1]) + whole[-3:])
    assert (
        tokens_of(corpus_of(text)) == wanted
        and file.read_bytes() == whole
        and "damaged" in caplog.text
    )


@given(
    st.text("ab.É \t\n\x1c\u2003", max_size=40),
    st.integers(1, 9),
    st.sampled_from([Tokenizer(), Characters(), BasicEnglish()]),
)
def test_cutting_text_into_blocks_changes_no_token(text, size, tokenizer):
    text += "\n"
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "BLOCK", size)
        for block in cache._blocks(text[i : i + 3] for i in range(0, len(text), 3)):
            types, places = cache._encode(tokenizer, block)
            found += [types[place] for place in places]
    assert found == [
        token for line in text.split("\n")[:-1] for token in (*tokenizer(line), cache.LINE_END)
    ]


@pytest.mark.parametrize("tokenizer", [Tokenizer(), Ulmfit()], ids=["threads", "processes"])
def test_blocks_come_back_in_order_from_every_core(tokenizer, monkeypatch):
    monkeypatch.setattr(cache, "BLOCK", 100)
    lines = sentences(200, 1)
    found = [
        types[i]
        for types, places in cache.encode_blocks(tokenizer, (f"{x}\n" for x in lines))
        for i in places
    ]
    assert found == [token for line in lines for token in (*tokenizer(line), cache.LINE_END)]


def test_one_long_line_is_read_whole_and_a_share_of_it_held_out(text):
    text.write_text("lorem ipsum dolor " * 600_000)
    part = corpus_of(text).part
    train, valid = part.hold_out(0.05, seed=0)
    assert (
        part.counts.tolist()
        == [1, 600_000, 600_000, 600_000]
        == (train.counts + valid.counts).tolist()
    )
    assert valid.counts.sum() == pytest.approx(90_000, abs=50)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        ("a.txt.gz", b"fine\n", b"x", "line 2: over 1,000,000 characters with no white space"),
        (
            "a.csv.gz",
            b'id,text\n1,a\n2,"',
            b"never closed" * 20 + b"\n",
            "line 3: over 20,000,000",
        ),
        ("a.tsv.gz", b"id\ttext\n1\t", b"no end ", "line 2: over 20,000,000 characters"),
        ("a.bin.gz", b"", b"\0\1\2\3", "binary file"),
    ],
    ids=["token", "field", "row", "binary"],
)
def test_four_gigabytes_of_one_token_or_field_are_refused_under_a_memory_cap(
    name, start, filler, message, text
):
    path = text.with_name(name)
    path.write_bytes(gzip.compress(start) + gzip.compress(filler * (2**22 // len(filler))) * 1000)
    script = (
        "from jaxlm.config.settings import DataSettings; "
        "import resource, sys, jaxlm; from jaxlm.text.records.sources import Source; "
        "resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29)); "
        "[None for _ in Source(sys.argv[1], DataSettings.of(jaxlm.config.base_config())).pieces()]"
    )
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script, path], capture_output=True, text=True, env=environment
    )
    assert "FileError" in done.stderr and message in done.stderr.splitlines()[-1]
