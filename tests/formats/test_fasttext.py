"""fastText's n-grams and files, beside fastText and gensim."""

import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.formats.subwords import Bags
from jaxlm.tasks.common.embeddings import read_vectors
from tests.helpers import assert_close, sentences
from tests.reference.cbow import ngram_rows

UNSEEN = ["cats", "x", "cafés", "собака", "猫が好き", "🙂🙂", "كتاب", "unheard-of" * 20]
# With under ten threads, fastText leaves part of its table unset.
SMALL = {"dim": 5, "epoch": 2, "minCount": 1, "thread": 11, "verbose": 0}


@pytest.fixture
def ours(trained):
    return jaxlm.load(trained("cbow", model__subwords=True))


@pytest.fixture
def text(tmp_path):
    lines = [*sentences(200, 0), *["Кошка 猫 Cat <unk> __label__a"] * 5]
    (tmp_path / "text").write_text("\n".join(lines) + "\n", "utf-8")
    return str(tmp_path / "text")


def assert_same_vectors(ours, theirs, words):
    assert_close([ours[word] for word in words], [theirs[word] for word in words], 1e-6)


@given(st.lists(st.text(max_size=9), min_size=1, max_size=5), st.integers(1, 4), st.integers(0, 4))
def test_ngrams_match_the_reference(words, shortest, more):
    starts, members = Bags.of(words, shortest, shortest + more).in_table(1009)
    found = [bag.tolist() for bag in np.split(members, starts[1:-1])]
    assert found == [ngram_rows(word, shortest, shortest + more, 1009) for word in words]


def test_fasttext_and_gensim_load_ours(ours, tmp_path):
    fasttext = pytest.importorskip("fasttext")
    gensim = pytest.importorskip("gensim.models.fasttext")
    (path,) = map(str, ours.export(tmp_path / "ours.bin"))
    copy = ours.to_gensim()
    for theirs in fasttext.load_model(path), gensim.load_facebook_model(path).wv, copy:
        assert_same_vectors(ours, theirs, [*ours.words, *UNSEEN])
    assert [word for word, _ in copy.most_similar("cats")] == [n.word for n in ours.similar("cats")]


def test_vectors_without_subwords_travel_too(trained, tmp_path):
    fasttext = pytest.importorskip("fasttext")
    gensim = pytest.importorskip("gensim.models.fasttext")
    plain = jaxlm.load(trained("cbow"))
    (path,) = map(str, plain.export(tmp_path / "plain.bin", "fasttext"))
    jaxlm.import_run(path, tmp_path / "back")
    loaded = [fasttext.load_model(path), gensim.load_facebook_vectors(path), plain.to_gensim()]
    for theirs in [*loaded, jaxlm.load(tmp_path / "back")]:
        assert_same_vectors(plain, theirs, plain.words)


@pytest.mark.parametrize("options", [{}, {"model": "cbow", "loss": "hs", "minn": 1, "maxn": 2}])
def test_we_load_fasttexts(options, text, tmp_path):
    fasttext = pytest.importorskip("fasttext")
    theirs = fasttext.train_unsupervised(text, bucket=300, **SMALL, **options)
    theirs.save_model(str(tmp_path / "theirs.bin"))
    (tmp_path / "theirs.gz").write_bytes(gzip.compress((tmp_path / "theirs.bin").read_bytes()))
    jaxlm.import_run(tmp_path / "theirs.gz", tmp_path / "run")
    ours = jaxlm.load(tmp_path / "run")
    assert set(ours.words) == set(theirs.words) >= {"</s>", "<unk>"}
    words = [*ours.words, *UNSEEN, "CAT", "cafe\u0301"]
    assert_same_vectors(ours, theirs, words)
    (again,) = ours.export(tmp_path / "again.bin")
    assert_same_vectors(fasttext.load_model(str(again)), theirs, words)


def test_we_load_gensims(text, tmp_path):
    gensim = pytest.importorskip("gensim.models.fasttext")
    theirs = gensim.FastText(corpus_file=text, vector_size=5, bucket=300, workers=1, epochs=1)
    gensim.save_facebook_model(theirs, str(tmp_path / "theirs.bin"))
    jaxlm.import_run(tmp_path / "theirs.bin", tmp_path / "run")
    ours = jaxlm.load(tmp_path / "run")
    assert_same_vectors(ours, theirs.wv, [*theirs.wv.index_to_key, *UNSEEN])


def test_a_model_comes_back_whole(ours, corpus, tmp_path):
    jaxlm.import_run(*ours.export(tmp_path / "ours.bin"), tmp_path / "run")
    back = jaxlm.load(tmp_path / "run")
    np.testing.assert_equal(back.params, ours.params)
    assert back.words == ours.words and back.eval(corpus / "test.txt")["loss"] < 4.2
    assert (read_vectors(tmp_path / "ours.bin").table == ours.vectors).all()


def test_a_classifier_is_refused_whole_or_quantised(text, refused, tmp_path):
    fasttext = pytest.importorskip("fasttext")
    theirs = fasttext.train_supervised(text, wordNgrams=2, bucket=300, **SMALL)
    theirs.save_model(str(tmp_path / "model.bin"))
    assert "model.bin is a supervised fastText" in refused("import", "model.bin", "run")
    theirs.quantize()
    theirs.save_model(str(tmp_path / "model.ftz"))
    assert "whole or quantised" in refused("import", "model.ftz", "run")


def test_a_cut_or_damaged_file_gets_one_line(ours, refused, tmp_path):
    (path,) = ours.export(tmp_path / "ours.bin")
    whole = path.read_bytes()

    def with_bytes(at, new):
        return whole[:at] + new + whole[at + len(new) :]

    for size in [*range(4, 200, 7), *range(200, len(whole), 499), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(jaxlm.UsageError, match="cut short"):
            read_vectors(path)
    largest = struct.pack("<i", 2**31 - 1)
    damaged = {
        "format 99": with_bytes(4, b"c"),
        "do not have the shape": with_bytes(8, largest),
        "settings are damaged": with_bytes(68, largest),
        "words are damaged": with_bytes(92, b"\0" + b"\xff" * 9),
        "not finite": with_bytes(len(whole) - 4, struct.pack("<f", np.nan)),
        "follows its end": whole + whole,
    }
    for fault, content in damaged.items():
        path.write_bytes(content)
        assert fault in refused("import", path, "run") and not (tmp_path / "run").exists()
