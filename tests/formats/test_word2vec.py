import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.formats.word2vec import Vectors, read_word2vec, to_word2vec
from jaxlm.tasks.common.embeddings import read_vectors

ROW = np.array([1, -2.5], "<f4").tobytes()


def read(content):
    return read_word2vec("file", io.BufferedReader(io.BytesIO(content)))


@given(
    st.lists(st.text("aé日 \t\n\u2028#1", min_size=1), min_size=1, unique=True),
    st.integers(1, 40),
    st.booleans(),
)
def test_any_words_and_every_bit_survive_the_round_trip(words, size, binary):
    table = (
        np.random.default_rng(len(words) * size).normal(size=(len(words), size)).astype(np.float32)
    )
    found = read(b"".join(to_word2vec(Vectors(words, table), binary)))
    assert found.words == words and (found.table == table).all() and not found.remarks


@pytest.mark.parametrize(
    "content",
    [
        "2 2\n7 1 -2.5\nnew york 1 -2.5\n".encode("utf-16"),
        b"\xef\xbb\xbf2 2\r\n7 1.0 -2.5 \r\nnew york 1e0 -2.5 \r\n\r\n",
        b"7 1 -2.5\nnew york 1 -2.5",
        b"2 2\r7 1 -2.5\rnew york 1 -2.5\r",
        gzip.compress(b"7\t1\t-2.5\nnew york\t1\t-2.5\n", mtime=0),
        b"2 2\n7 " + ROW + "new\u2420york ".encode() + ROW,
    ],
)
def test_files_as_other_tools_write_them(content, tmp_path):
    (tmp_path / "vectors").write_bytes(content)
    found = read_vectors(tmp_path / "vectors")
    assert found.words == ["7", "new york"] and found.table.tolist() == [[1, -2.5]] * 2


@pytest.mark.parametrize("row", [ROW, b"1 -2.5"])
def test_a_badly_encoded_or_repeated_word_is_reported_and_spoils_no_other(row):
    found = read(
        b"4 2\n"
        + b"".join(word + b" " + row + b"\n" for word in (b"caf\xc3", "café".encode(), b"a", b"a"))
    )
    assert found.words == ["caf\\xc3", "café", "a"] and [
        remark[-3:] for remark in found.remarks
    ] == [": 1", ": 1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1"),
        (b"just some text\n", "line 1"),
        (b"3 2\na 1 2\nb 1 2\n", "holds 2 words, but its first line says 3"),
        (b"a 1 2\nb 1\n", "line 2: not a word and 2 numbers"),
        (b"a 1 2\nb 0.5 1 2\n", "line 2: not a word and 2 numbers"),
        (b"a 1 2\nb 1 nan\n", "line 2: a value is not a finite number"),
        (b"2 2\na " + ROW + b"\nb " + ROW[:5], "word 2: cut short"),
        (b"1 99999999999\na 1", "line 1"),
    ],
)
def test_damage_is_named(content, message):
    with pytest.raises(jaxlm.UsageError, match=message):
        read(content)


def test_a_no_break_space_stays_one():
    content = "3 2\nnew york 1 0\nnew\u00a0york 0 1\n\u00a0 1 1\n".encode()
    words = read_word2vec("a.vec", io.BufferedReader(io.BytesIO(content))).words
    assert words == ["new york", "new\u00a0york", "\u00a0"]
