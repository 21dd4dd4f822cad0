import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxlm.text.batching.contexts import Paragraphs, Reading, Stretches
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.corpus.word_draws import WordDraws, random_bits
from tests.helpers import corpus_of
from tests.reference.cbow import examples

COUNTS = np.array([0, 500, 300, 60_000, 9_000, 700, 40, 5.0])
VOCABULARY = Vocabulary.build(list("abcde"), COUNTS[3:])


def test_words_are_kept_at_the_published_rate_and_the_unknown_token_never():
    draws, threshold, trials = (
        WordDraws(COUNTS, VOCABULARY, 1e-3, 0.75),
        1e-3 * (COUNTS.sum() - 300),
        100_000,
    )
    for word, count in enumerate(COUNTS):
        rate = min((np.sqrt(count / threshold) + 1) * threshold / count, 1) if word > 2 else 0
        kept = draws.kept(np.full(trials, word), random_bits(np.arange(trials), (word,))[0]).sum()
        assert stats.binomtest(int(kept), trials, rate).pvalue > 1e-3


def test_noise_goes_with_the_count_to_the_three_quarters():
    drawn = np.bincount(WordDraws(COUNTS, VOCABULARY, 1e-3, 0.75).noise(np.arange(10**6), (0,)))
    weights = COUNTS[3:] ** 0.75
    assert (
        not drawn[:3].any()
        and stats.chisquare(drawn[3:], weights / weights.sum() * 10**6).pvalue > 1e-3
    )


def reading_of(corpus, window, subsample=0.0, shrink=False):
    return Reading(
        WordDraws(corpus.counts, corpus.vocabulary, subsample, 0.75), window, shrink, 2, 2
    )


def all_examples(batches, window, hosts=1):
    found = []
    for index, (rows, _) in enumerate(batches.shapes):
        for share in np.array_split(np.arange(rows), hosts):
            batch = batches.read(index, range(share[0], share[-1] + 1) if len(share) else range(0))
            found += [
                (list(map(int, context)), int(target))
                for context, target, _ in examples(batch, window, 2)
            ]
    return sorted(found)


@given(
    st.lists(st.lists(st.sampled_from("aaaaaaaabcdefg"), max_size=90).map(" ".join), max_size=5),
    *(st.integers(1, most) for most in (3, 5, 12, 3)),
    st.sampled_from([0, 0.0005, 0.05]),
    st.sampled_from([None, 0, 1]),
)
def test_every_kept_word_comes_once_with_its_own_lines_context(
    lines, window, rows, length, hosts, subsample, epoch
):
    corpus = corpus_of(["a b", *lines])
    batches = Stretches(corpus, reading_of(corpus, window, subsample, True), rows, length, 0, epoch)
    ids, kept, reach = batches._draw(np.arange(corpus.size + 1))
    wanted = []
    for start, end in zip(corpus.ends[:-1], corpus.ends[1:], strict=True):
        places = [place for place in range(start + 1, end) if kept[place]]
        line = ids[places].tolist()
        for at, far in enumerate(reach[places].tolist()):
            wanted += [(line[max(at - far, 0) : at] + line[at + 1 : at + 1 + far], line[at])] * (
                len(line) > 1
            )
    assert all_examples(batches, window, hosts) == sorted(wanted)
    assert batches.tokens.sum() == corpus.size


def test_training_draws_afresh_each_epoch_and_windows_shrink_evenly():
    corpus = corpus_of([" ".join("abcdefgh" * 1000)])
    reading = reading_of(corpus, 4, 0.02, True)
    first, again, second = (
        all_examples(Stretches(corpus, reading, 4, 64, 0, epoch), 4) for epoch in (0, 0, 1)
    )
    assert first == again != second
    assert stats.chisquare(np.bincount([len(context) for context, _ in first])[2::2]).pvalue > 1e-3


@pytest.mark.parametrize("hosts", [1, 3])
def test_paragraphs_are_padded_from_themselves_and_short_ones_skipped(hosts):
    lines = ["a b c d e f g", "a b c d", "g f e d c"]
    corpus, w, wanted = corpus_of(lines), 2, []
    for line in (lines[0], lines[2]):
        ids = corpus.vocabulary.encode(line.split()).tolist()
        padded = ids[w + 1 : 2 * w + 1] + ids + ids[-(2 * w + 1) : -(w + 1)]
        wanted += [
            (padded[i : i + w] + padded[i + w + 1 : i + 2 * w + 1], word)
            for i, word in enumerate(ids)
        ]
    batches = Paragraphs(corpus, reading_of(corpus, w), 4, 0, 0)
    assert all_examples(batches, w, hosts) == sorted(wanted) and batches.skipped == 1
