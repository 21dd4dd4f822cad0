"""The public corpora, as they lie, when they are beside the checkout."""

import numpy as np
import pytest

import jaxlm
from jaxlm.config.settings import DataSettings
from jaxlm.tasks.lm.task import SentenceTask
from jaxlm.text.batching.sentences import SentenceBuckets, Sentences, Shaping
from jaxlm.text.batching.windows import even_windows
from jaxlm.text.datasets.pairs import load_pairs
from jaxlm.text.datasets.splits import find_sources, load_splits
from jaxlm.text.records.discovery import find_splits
from jaxlm.text.records.sources import Source
from tests.helpers import SHARED, corpus_of, data_config, needs_shared, records

pytestmark = needs_shared


def test_penn_treebank():
    processor, corpora = load_splits(data_config(dir=SHARED / "ptb", min_count=None))
    assert [corpus.size for corpus in corpora.values()] == [929_589, 73_760, 82_430]
    assert len(processor.vocabulary) == 10_000 + 1  # With <pad>.
    for columns in (1, 7, 64, 100_000):
        windows = even_windows(corpora["test"], columns, 500)
        assert (
            sum(
                windows.read(i, range(columns))["lengths"].sum() for i in range(len(windows.shapes))
            )
            == 82_430
        )
    shapes = Sentences(
        SentenceBuckets(corpora["train"], Shaping(128, 16, *SentenceTask.train_shapes), False)
    ).shapes
    assert len(np.unique(shapes, axis=0)) <= 10 and shapes.prod(axis=1).sum() * 0.85 < 929_589


def test_wikitext():
    found = find_splits(SHARED / "wikitext-2", {"valid", "test"})
    assert {split: corpus_of(path).size for split, path in found.items()} == {
        "valid": 217_646,
        "test": 245_569,
    }


def test_multi30k():
    keys = {"data.dir": SHARED / "multi30k", "data.source": "de", "data.target": "en"}
    _, pairs, _ = load_pairs(DataSettings.of(jaxlm.get_config("seq2seq", keys)), None)
    assert [[side.lines for side in both] for both in pairs.values()] == [
        [29_000] * 2,
        [1014] * 2,
        [1000] * 2,
    ]


@pytest.mark.parametrize(
    ("name", "counts", "first_label"),
    [
        ("trec", [5452, 500], "DESC:manner"),
        ("sst2", [6920, 872, 1821], "1"),
        ("goemotions", [43_410, 5426, 5427], None),
    ],
)
def test_labelled_sets(name, counts, first_label):
    sources = find_sources(data_config(dir=SHARED / name))
    rows = [list(source.records()) for source in sources.values()]
    assert list(map(len, rows)) == counts and not any(
        source.notes.skipped for source in sources.values()
    )
    assert (
        rows[0][0].labels == ((first_label,) if first_label else ())
        and len(rows[0][0].fields[0].split()) > 5
    )


def test_imdb_and_the_word_lists():
    reviews = records(SHARED / "imdb", label_column="label")
    assert len(reviews) == 1000 and {review.labels for review in reviews} == {
        ("negative",),
        ("positive",),
    }
    sizes = [len(records(path)) for path in sorted((SHARED / "wordsim").iterdir())]
    assert sizes == [3000, 2034, 999, 353]
    assert sum(1 for _ in Source(SHARED / "analogies", data_config()).records()) == 19_544 + 14
