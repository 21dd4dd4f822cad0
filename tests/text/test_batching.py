"""Every example exactly once an epoch, for any batch size and number of hosts."""

import functools
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlm.text.batching.padding import choose_buckets, round_up
from jaxlm.text.batching.sentences import SentenceBuckets, Sentences, Shaping
from jaxlm.text.batching.windows import RisingDropout, even_windows, training_windows
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.devices import host_rows
from tests.helpers import corpus_of, tokens_of


@functools.cache
def numbered(lengths):
    """A corpus in which no word occurs twice."""
    numbers = itertools.count()
    return corpus_of(
        [" ".join(f"w{next(numbers)}" for _ in range(length)) for length in (1, *lengths)]
    )


corpora = st.lists(st.integers(0, 30), max_size=40).map(tuple).map(numbered)


def read_by_hosts(batches, hosts):
    """For each batch, each row's (inputs, targets), with every host reading only its own."""
    for index, (rows, length) in enumerate(batches.shapes):
        found = []
        for host in range(hosts):
            mine = host_rows(rows, hosts, host, hosts)
            batch = batches.read(index, range(min(mine.start, rows), min(mine.stop, rows)))
            assert batch["inputs"].shape[1] == length >= batch["lengths"].max(initial=0)
            found += [
                (x[:n].tolist(), y[:n].tolist()) for x, y, n in zip(*batch.values(), strict=True)
            ]
        assert len(found) == rows and sum(len(y) for _, y in found) == batches.tokens[index]
        yield found


@given(
    corpora,
    st.integers(1, 40),
    st.integers(1, 20),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([None, False, True]),
)
def test_windows_cover_the_stream_once_and_each_goes_on_from_the_last(
    corpus, columns, bptt, hosts, backwards, random
):
    if random is None:
        batches = even_windows(corpus, columns, bptt, backwards)
    else:
        batches = training_windows(corpus, columns, bptt, random, backwards, 0, 3)
    by_column = [
        row for column in zip(*read_by_hosts(batches, hosts), strict=True) for row in column
    ]
    stream = corpus.take(np.arange(corpus.size + 1)).tolist()[:: -1 if backwards else 1]
    assert stream[0] == corpus.vocabulary.end
    assert [token for x, _ in by_column for token in x] == stream[:-1]
    assert [token for _, y in by_column for token in y] == stream[1:]


@given(
    corpora,
    st.integers(1, 40),
    st.integers(1, 20),
    st.integers(1, 5),
    st.booleans(),
    st.integers(0, 9),
)
def test_a_rotated_column_has_the_same_tokens_from_another_start(
    corpus, columns, bptt, hosts, backwards, epoch
):
    def pairs_by_column(batches):
        by_column = zip(*read_by_hosts(batches, hosts), strict=True)
        return [
            [pair for x, y in column for pair in zip(x, y, strict=True)] for column in by_column
        ]

    batches = training_windows(corpus, columns, bptt, False, backwards, 0, epoch)
    before = pairs_by_column(batches)
    batches.rotate(0, epoch)
    for plain, rotated, offset in zip(
        before, pairs_by_column(batches), batches.offsets, strict=True
    ):
        start = offset % max(len(plain), 1)
        assert rotated == plain[start:] + plain[:start]


def test_dropout_rises_in_a_straight_line_to_its_whole_rate():
    windows = even_windows(corpus_of(["a " * 23]), 2, 3)
    epochs = [RisingDropout(windows, epoch, 1.5) for epoch in range(3)]
    found = [batches.read(index, range(2))["strength"] for batches in epochs for index in range(4)]
    np.testing.assert_allclose(
        found, np.minimum(np.arange(1, 13) / 6, 1)[:, None].repeat(2, axis=1), 1e-6
    )


@given(
    corpora,
    st.integers(1, 40),
    st.integers(1, 20),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([None, (0, 1)]),
)
def test_sentences_come_once_each(corpus, batch_size, max_length, hosts, backwards, shuffle):
    batches = Sentences(
        SentenceBuckets(corpus, Shaping(batch_size, max_length, 0.1, 9), backwards), shuffle
    )
    rows = [(x, y) for batch in read_by_hosts(batches, hosts) for x, y in batch if y]
    end = corpus.vocabulary.end
    assert all(x == [end, *y[:-1]] and y[-1] == end for x, y in rows)
    lines = (corpus.take(np.arange(a + 1, b)).tolist() for a, b in itertools.pairwise(corpus.ends))
    assert Counter(tuple(y[:-1]) for _, y in rows) == Counter(
        tuple(line[:: -1 if backwards else 1]) for line in lines
    )
    assert all(
        n <= batch_size and (n == 1 or n * length <= batch_size * max_length)
        for n, length in batches.shapes
    )
    if shuffle is None:  # SortaGrad's order.
        assert [len(y) for _, y in rows] == sorted(len(y) for _, y in rows)


def test_each_epoch_has_its_own_order():
    buckets = SentenceBuckets(numbered((3,) * 40), Shaping(4, 10, 0.1, 9), False)
    first, again, second = (
        list(read_by_hosts(Sentences(buckets, (0, epoch)), 1)) for epoch in (0, 0, 1)
    )
    assert first == again and sorted(first) != sorted(second)


@given(corpora, st.integers(0, 9))
def test_the_held_out_share_and_the_rest_are_the_whole(corpus, seed):
    if len(corpus.ends) > 2:
        parts = [Corpus(part, corpus.vocabulary) for part in corpus.part.hold_out(0.2, seed)]
        assert Counter(tokens_of(parts[0]) + tokens_of(parts[1])) == Counter(tokens_of(corpus))
        for part in parts:
            assert (
                part.take(part.ends) == corpus.vocabulary.end
            ).all() and part.counts.sum() == part.size > 0


@pytest.mark.parametrize("bptt", [10, 35, 70, 140])
def test_random_lengths_follow_the_paper_with_few_shapes_and_little_padding(bptt):
    batches = training_windows(corpus_of(["a " * 600_000]), 1, bptt, True, False, 0, 0)
    lengths = batches.tokens[:-1]
    assert lengths.min() >= 5 and (batches.rate_scales[:-1] == lengths / bptt).all()
    assert (
        len(set(batches.shapes[:, 1])) <= 8
        and batches.tokens.sum() > 0.9 * batches.shapes[:, 1].sum()
    )
    if bptt >= 70:
        full, half = lengths[lengths > 0.75 * bptt], lengths[lengths <= 0.75 * bptt]
        assert (full.mean(), full.std(), half.mean()) == pytest.approx((bptt, 5, bptt / 2), abs=0.8)
        assert len(half) / len(lengths) == pytest.approx(0.05, abs=0.012)


def test_buckets_pad_least():
    lengths, weights = np.arange(1, 13), np.random.default_rng(0).integers(1, 50, 12)
    least = min(
        round_up(lengths, np.array([*pair, 12])) @ weights
        for pair in itertools.combinations(range(1, 12), 2)
    )
    assert round_up(lengths, choose_buckets(lengths, weights, 0, 3)) @ weights == least


def test_each_epoch_moves_the_edges_of_the_windows_and_the_starts_of_the_columns():
    corpus = corpus_of(["a " * 800])
    edges, offsets = set(), set()
    for epoch in range(5):
        windows = training_windows(corpus, 4, 35, False, False, 0, epoch)
        windows.rotate(0, epoch)
        edges.add(tuple(windows.edges))
        offsets.add(tuple(windows.offsets))
    assert len(edges) > 2 and len(offsets) == 5
