import functools
import http.server
import io
import socket
import sys
import tarfile
import threading

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils, lazy_imports_utils

from jaxlm import UsageError
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.tfds import Dataset, preparing
from tests.helpers import corpus_of, records, tokens_of


class TinyReviews(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "text": tfds.features.Text(),
            "label": tfds.features.ClassLabel(names=["bad", "good"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            homepage="http://127.0.0.1",
            disable_shuffling=True,
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield from enumerate(
            [{"text": "a fine\ncafé", "label": "good"}, {"text": "dull", "label": "bad"}]
        )


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise OSError("no network")

    # TFDS reads $TFDS_DATA_DIR only on import.
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(socket, "create_connection", unreachable)


def test_a_data_set_is_prepared_and_read_without_tensorflow(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Dataset, "_check_network", lambda *_: None)
        assert [
            (r.text.replace("\n", " "), *r.labels)
            for r in records("tfds:tiny_reviews:train", label_column="label")
        ] == [
            ("a fine café", "good"),
            ("dull", "bad"),
        ]
    assert tokens_of(corpus_of("tfds:tiny_reviews:train[1:]")) == ["dull", "<eos>"]
    with pytest.raises(UsageError, match="no split test; choose from train"):
        records("tfds:tiny_reviews:test")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder whose files stand in for those that a builder downloads.

    Nothing but loopback can be reached.
    """
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    download, look_up = tfds.download.DownloadManager._download_or_get_cache, socket.getaddrinfo

    def from_loopback(manager, resource):
        name = getattr(resource, "url", resource).rpartition("/")[2]
        return download(manager, f"http://127.0.0.1:{server.server_port}/{name}")

    def loopback_only(host, *more, **options):
        assert host == "127.0.0.1"
        return look_up(host, *more, **options)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(tfds.download.DownloadManager, "_download_or_get_cache", from_loopback)
    monkeypatch.setattr(Dataset, "_check_network", lambda *_: None)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder
        server.shutdown()


def pairs(spec, **keys):
    return sorted(
        (*record.fields, *record.labels)
        for record in records(spec, **{"label_column": ANY_LABEL} | keys)
    )


def test_imdb_is_downloaded_and_read_and_tfds_is_left_as_it_was(served, monkeypatch, capsys):
    with tarfile.open(served / "aclImdb_v1.tar.gz", "w:gz") as archive:
        for folder in ("train/pos", "train/neg", "train/unsup", "test/pos", "test/neg"):
            member, text = tarfile.TarInfo(f"aclImdb/{folder}/1_1.txt"), f"café {folder}".encode()
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    assert pairs("tfds:imdb_reviews:train") == [
        ("café train/neg", "neg"),
        ("café train/pos", "pos"),
    ]
    assert pairs("tfds:imdb_reviews:unsupervised") == [("café train/unsup", "")]
    assert not gcs_utils._is_gcs_disabled and not capsys.readouterr().out
    assert vars(lazy_imports_utils.tensorflow).get("_module") is sys.modules.get("tensorflow")


def test_trec_is_downloaded_and_read(served):
    (served / "train_5500.label").write_bytes(b"LOC:city Which sister\xf0city ?\nHUM:ind Who ?\n")
    (served / "TREC_10.label").write_text("NUM:date When ?\n")
    assert pairs("tfds:trec:train", label_column="label-coarse") == [
        ("Which sister city ?", "LOC"),
        ("Who ?", "HUM"),
    ]


def test_tiny_shakespeare_is_downloaded_and_keeps_its_lines(served):
    (served / "input.txt").write_text("All:\nSay\n\n" * 40)
    assert (
        tokens_of(corpus_of("tfds:tiny_shakespeare:test"))
        == ["All:", "<eos>", "Say", "<eos>", "<eos>"] * 2
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tfds:imdb_reviews:train", "no network"),
        ("tfds:no_such_set:train", "no data set"),
        ("tfds:x", "NAME:SPLIT"),
    ],
)
def test_refusals(spec, message):
    with pytest.raises(UsageError, match=message):
        records(spec)


class TinyEmotions(TinyReviews):
    def _info(self):
        labels = tfds.features.Sequence(tfds.features.ClassLabel(names=["joy", "fear"]))
        features = tfds.features.FeaturesDict({"text": tfds.features.Text(), "labels": labels})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _generate_examples(self):
        yield from enumerate([{"text": "both", "labels": [1, 0]}, {"text": "none", "labels": []}])


@pytest.mark.parametrize("form", ["array_record", "parquet"])
def test_a_copy_in_either_form_gives_the_names_of_several_classes(form):
    with preparing():
        tfds.builder("tiny_emotions").download_and_prepare(file_format=form)
    assert pairs("tfds:tiny_emotions:train") == [("both", "fear", "joy"), ("none",)]
