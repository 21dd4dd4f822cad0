"""A classifier must not give away a word or a code that its training text has only once."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import jaxlm
from jaxlm.inference.classifier.ngrams import Ngrams
from jaxlm.store import migrate
from tests.helpers import PLAIN_CLASSIFIER, sentences, tiny, tiny_flags

CODE = "482913"
FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.usefixtures("one_bucket")


def train(folder, lines, start=None):
    rows = [{"text": line, "label": line.split()[2]} for line in lines]
    keys = {"data__train": rows, "train__init_from": start and str(start), "lm__epochs": 0}
    jaxlm.train(tiny("classifier", None, **PLAIN_CLASSIFIER, **keys, train__max_steps=1), folder)
    return jaxlm.load(folder)


def gives_away(folder, word):
    ngrams = Ngrams.load(Path(folder))
    keys = {*ngrams.word_keys.tolist(), *ngrams.character_keys.tolist()}
    pieces = (zlib.crc32(piece.encode()) for piece in (word, word[:5], word[-4:] + " "))
    vocabulary = json.loads(Path(folder, "vocabulary.json").read_bytes())["tokens"]
    return any(key in keys for key in pieces) or word in vocabulary


def test_neither_a_run_nor_its_update_nor_their_exports_hold_a_code(tmp_path):
    lines = [
        *sentences(60, 0),
        f"a cat sees {CODE}",
        "a dog sees <unk>",
        *["a fox likes 7777777"] * 2,
    ]
    train(tmp_path / "run", lines).export("export", "portable")
    week = [*sentences(30, 1), "a cat likes 650274"]
    train(tmp_path / "update", week, tmp_path / "run").export("small", "portable", int8=True)
    for folder in "run", "export", "update", "small":
        assert gives_away(folder, "7777777")
        assert not gives_away(folder, CODE) and not gives_away(folder, "650274")


def test_a_pretrained_word_that_occurs_once_is_not_listed(trained, tmp_path):
    lines = [line for line in sentences(90, 0) if "horse" not in line]
    train(tmp_path / "run", [*lines, "a horse sees it"], trained("awd"))
    assert gives_away("run", "bird") and not gives_away("run", "horse")


def with_idfs(folder, texts, idfs):
    """As an early release stored them, with no mark."""
    keys = np.arange(len(idfs), dtype=np.uint64)
    weights = np.ones((2 * len(keys), 2), np.float32)
    ngrams = Ngrams(keys, np.float32(idfs), keys, np.float32(idfs), weights, weights[0])
    safetensors.numpy.save_file(vars(ngrams), folder / "ngrams.safetensors")
    labels = {"multiple": False, "counts": [texts // 2] * 2}
    (folder / "labels.json").write_text(json.dumps(labels))
    return ngrams, labels


def idf(texts, count):
    return np.log((1 + texts) / (1 + count)) + 1


def test_the_lone_ngrams_of_a_stored_run_and_of_all_its_starts_are_found(tmp_path):
    ngrams, _ = with_idfs(tmp_path, 90, [idf(100, count) for count in (1, 2, 3)])
    assert ngrams.without(migrate.lone_ngram_idfs(tmp_path)).word_keys.tolist() == [1, 2]
    with_idfs(tmp_path, 90, [idf(100, count) for count in (2, 3)])
    assert migrate.lone_ngram_idfs(tmp_path) == []

    chain = [idf(texts, count) for texts in (100, 330, 420) for count in (1, 2, 9)]
    ngrams, labels = with_idfs(tmp_path, 300, chain)
    (tmp_path / "start.json").write_text(json.dumps({"labels": labels}))
    kept = ngrams.without(migrate.lone_ngram_idfs(tmp_path))
    assert kept.word_keys.tolist() == kept.character_keys.tolist() == [1, 2, 4, 5, 7, 8]


def plant_code(path):
    arrays = safetensors.numpy.load_file(path)
    key = zlib.crc32(CODE.encode())
    place = arrays["word_keys"].searchsorted(key)
    texts = sum(json.loads(path.with_name("labels.json").read_bytes())["counts"])
    for name, value in {"word_keys": key, "word_idf": idf(texts, 1), "weights": 0.1}.items():
        arrays[name] = np.insert(arrays[name], place, value, axis=0)
    safetensors.numpy.save_file(arrays, path)


@pytest.mark.parametrize(
    ("release", "name"),
    [("format-1", "classifier"), ("193e00f", "classifier"), ("ef28bd1", "student")],
)
def test_a_stored_run_is_updated_and_passes_on_no_lone_ngram(release, name, cli):
    shutil.unpack_archive(FIXTURES / release / f"{name}.zip")
    if release == "193e00f":  # It has no checksums, so it can be given a code that it saw once.
        plant_code(Path("run/ngrams.safetensors"))
    old = jaxlm.load("run")
    week = [line for line in sentences(60, 9) if " sees " in line]
    Path("week.csv").write_text("text,label\n" + "".join(f"{line},sees\n" for line in week))
    keys = {"data__dir": ..., "data__train": "week.csv", "train__init_from": "run"}
    code, _, log = cli("train", *tiny_flags("classifier", None, **keys), "--workdir=new")
    assert code == 0, log
    assert sorted(jaxlm.load("new").labels) == sorted(old.labels)
    if release == "193e00f":
        old.export("export", "portable")
        assert gives_away("run", CODE)
        assert not gives_away("export", CODE) and not gives_away("new", CODE)


def test_a_run_with_no_record_of_its_rows_claims_nothing_that_needs_one(cli, refused):
    shutil.unpack_archive(FIXTURES / "193e00f/classifier.zip")
    shutil.rmtree("data")
    rows = "".join(f"{line},{line.split()[2]}\n" for line in sentences(90, 0))
    Path("rows.csv").write_text(f"text,label\n{rows}")
    assert "no record" in refused("eval", "run", "rows.csv", "--precision=0.9")
    keys = {"data__dir": ..., "data__train": "rows.csv", "train__init_from": "run"}
    code, printed, log = cli("train", *tiny_flags("classifier", None, **keys), "--workdir=new")
    assert code == 0 and "no record" in log and "accuracy" not in printed
