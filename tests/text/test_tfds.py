import socket

import pytest
import tensorflow_datasets as tfds

from jaxlm import UsageError
from jaxlm.text.readers.tfds import Dataset
from tests.helpers import corpus_of, records, tokens_of


class TinyReviews(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"text": tfds.features.Text(), "label": tfds.features.ClassLabel(names=["bad", "good"])}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            homepage="http://127.0.0.1",
            disable_shuffling=True,
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield from enumerate([{"text": "a fine\ncafé", "label": "good"}, {"text": "dull", "label": "bad"}])


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise OSError("no network")

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(socket, "create_connection", unreachable)


def test_a_data_set_is_prepared_and_read_without_tensorflow(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Dataset, "_check_network", lambda *_: None)
        assert [(*r.fields, *r.labels) for r in records("tfds:tiny_reviews:train")] == [
            ("a fine café", "good"),
            ("dull", "bad"),
        ]
    assert tokens_of(corpus_of("tfds:tiny_reviews:train[1:]")) == ["dull", "<eos>"]
    with pytest.raises(UsageError, match="no split test; choose from train"):
        records("tfds:tiny_reviews:test")


@pytest.mark.parametrize(
    ("spec", "message"),
    [("tfds:imdb_reviews:train", "no network"), ("tfds:no_such_set:train", "no data set"), ("tfds:x", "NAME:SPLIT")],
)
def test_refusals(spec, message):
    with pytest.raises(UsageError, match=message):
        records(spec)
