"""Using a language model word by word: suggestions, prompts, KenLM's states, and streams."""

import copy
import gc
import itertools
import json
import math
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import jaxlm
from jaxlm.filtering.stand_ins import KenLM, State
from jaxlm.speech import ctc_beam, ctc_search
from tests.helpers import assert_close, sentences
from tests.reference.ctc import transcripts
from tests.tasks.test_decoding import KINDS, LABELS, heard, spoken  # noqa: F401

# ruff: noqa: F811

WORDS = sorted(set(" ".join(sentences(200, 0)).split()))


def word_probabilities(model, before, words):
    """As `surprisal` and `score --words` count them."""
    lines = model.score([f"{before} {word}" for word in words])
    return [2 ** -line.words()[-1].bits for line in lines]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text", ["", "t", "the ", "the c", "THE  Ca", "a fox l", "a dog sees it"])
def test_suggestions_are_the_best_of_trying_every_word(kind, text, spoken):
    model = jaxlm.load(spoken(kind))
    before, _, begun = text.lower().rpartition(" ")
    found = model.suggest(text, count=3)
    letters = sorted(set("".join(WORDS)))
    endings = (
        "".join(some) for size in range(3) for some in itertools.product(letters, repeat=size)
    )
    others = [] if kind == "words" else [begun + ending for ending in endings]
    words = {*WORDS, *others, *(one.word for one in found)} - {""}
    words = sorted(word for word in words if word.startswith(begun))
    tried = zip(words, word_probabilities(model, before, words), strict=True)
    wanted = sorted(tried, key=lambda pair: -pair[1])[:3]
    assert [one.word for one in found] == [word for word, _ in wanted]
    np.testing.assert_allclose([one.probability for one in found], [p for _, p in wanted], 1e-3)


def test_a_suggestion_is_never_a_marker_and_follows_new_weights(trained):
    model = jaxlm.load(trained("awd"))
    assert sorted(word for word, _ in model.suggest("the ", 1000)) == WORDS
    assert model.suggest("the <") == model.suggest("the zz") == []
    assert model.suggest("a dog\nthe ") == model.suggest("the ")
    before = model.suggest("the ")
    model.params = model.params | {"embedding": -model.params["embedding"]}
    assert model.suggest("the ") != before


@pytest.mark.parametrize("kind", KINDS)
def test_typing_on_reads_only_what_is_new(kind, spoken, monkeypatch):
    model = jaxlm.load(spoken(kind))
    text = " ".join(sentences(8, 3)) + " the cat sees a do"
    model.suggest(text[:-12])
    monkeypatch.setattr(model._backend, "window_length", lambda rows: 1)
    read = model._backend.read
    steps = []
    monkeypatch.setattr(model._backend, "read", lambda *given: steps.append(1) or read(*given))
    found = [model.suggest(text[:end]) for end in range(len(text) - 12, len(text) + 1)]
    assert len(steps) <= len("cat sees a")
    assert_close(
        *(list(map(tuple, one)) for one in (found[-1], jaxlm.load(spoken(kind)).suggest(text))),
        1e-4,
    )


def test_the_command_answers_each_line_from_an_export(exported, cli, refused):
    model = jaxlm.load(exported("awd"))
    lines = ["the ", "", "the zz", "the c"]
    _, out, _ = cli("suggest", exported("awd"), "--count=2", stdin="\n".join(lines) + "\n")
    rows = [line.split("\t")[::2] if line else [] for line in out.splitlines()]
    assert rows == [[word for word, _ in model.suggest(line, 2)] for line in lines]
    found = json.loads(cli("suggest", exported("awd"), "--json", stdin="the \n")[1])
    assert found == {"suggestions": [one._asdict() for one in model.suggest("the ")]}
    assert "at least 1" in refused("suggest", exported("awd"), "--count=0")


@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_that_ends_inside_a_word_goes_on_in_the_models_proportions(kind, spoken):
    model = jaxlm.load(spoken(kind))
    texts = model.generate("the ca", samples=1500, max_tokens=4)
    assert all(text.startswith("the ca") for text in texts)
    drawn = Counter(text.split()[1] for text in texts)
    cat, cafe = word_probabilities(model, "the", ["cat", "café"])
    assert abs(drawn["cat"] / (drawn["cat"] + drawn["café"]) - cat / (cat + cafe)) < 0.06
    assert drawn["cat"] + drawn["café"] > 700  # Enough to tell the proportion by.
    assert all(text.startswith("the cat") for text in model.generate("the cat ", samples=20))
    assert model.generate("the ζ", max_tokens=1)[0].startswith("the ζ")


@pytest.mark.parametrize("kind", KINDS)
def test_base_scores_are_the_words_scores_and_add_up_to_the_sentences(kind, spoken):
    model = KenLM(spoken(kind))
    line = "The gnu -- sees half-it"
    state = State()
    model.BeginSentenceWrite(state)
    found = []
    for word in [*line.split(), "</s>"]:
        before = copy.copy(state)
        found.append(model.BaseFullScore(state, word, state))
        assert_close(model.BaseScore(before, word.encode(), State()), found[-1].log_prob)
    scores, _, unknown = zip(*model.full_scores(line), strict=True)
    assert_close([one.log_prob for one in found], list(scores), 1e-4)
    assert_close(sum(one.log_prob for one in found), model.score(line), 1e-4)
    assert tuple(one.oov for one in found) == unknown
    with pytest.raises(jaxlm.UsageError, match="BeginSentenceWrite"):
        model.BaseScore(State(), "the", State())


@pytest.mark.parametrize("kind", ["words", "pieces"])
def test_pyctcdecode_decodes_with_the_stand_in(kind, spoken):
    pytest.importorskip("kenlm")
    pyctcdecode = pytest.importorskip("pyctcdecode")
    model = KenLM(spoken(kind))
    alphabet = pyctcdecode.Alphabet.build_alphabet([label.lower() for label in LABELS])
    # It asks about an empty word if a transcript ends with a space.
    fused = pyctcdecode.LanguageModel(model, [*WORDS, ""], alpha=1.0, beta=0.0)
    decoder = pyctcdecode.BeamSearchDecoderCTC(alphabet, fused)
    for seed, line in enumerate(sentences(8, 7)):
        text, _, _, acoustic, total = decoder.decode_beams(heard(line, seed, 1), beam_width=10)[0]
        assert text == line
        assert_close(total - acoustic, model.score(line) * math.log(10), 1e-4)
    assert len(model._foreign) < 400


def streamed(model, logits, cuts, **options):
    stream = model.ctc_stream(LABELS, beam=8, **options)
    return [stream.feed(part) for part in np.split(logits, cuts)], stream.finish()


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_gives_the_transcript_of_the_whole_however_it_is_cut(kind, spoken):
    model = jaxlm.load(spoken(kind))
    logits = heard(" ".join(sentences(20, 1)), 0, 1.7)
    assert len(logits) > ctc_beam.HORIZON + 300
    whole = model.decode_ctc(logits, LABELS, beam=8, hotwords=["a fox"])
    for seed, count in enumerate([0, 5, 300]):
        cuts = np.sort(np.random.default_rng(seed).integers(0, len(logits), count))
        so_far, result = streamed(model, logits, cuts, hotwords=["a fox"])
        assert result.text == whole.best["0"] == " ".join(one.word for one in result.words)
        assert result.words == whole.words["0"]
        settled = [one.settled for one in so_far]
        assert settled == sorted(settled) and settled[-1] > len(result.text) / 3
        assert all(f"{result.text} ".startswith(f"{text[:size]} ") for text, size in so_far if size)


def test_a_stream_survives_bad_frames_and_begins_again(spoken):
    stream = jaxlm.load(spoken()).ctc_stream(LABELS)
    assert stream.finish() == ("", []) and stream.feed([]) == ("", 0)
    logits = heard("a dog", 0, 0)
    for _ in range(2):
        stream.feed(logits[0])
        with pytest.raises(jaxlm.UsageError, match="frame 0 has NaN"):
            stream.feed(logits[1] * np.nan)
        assert stream.feed(logits[1:]).text == "A DOG"
        assert [word[:3] for word in stream.finish().words] == [("A", 0, 0), ("DOG", 4, 8)]


def test_bad_first_frames_do_not_settle_a_streams_columns(spoken):
    stream = jaxlm.load(spoken()).ctc_stream([*LABELS, "<sos/eos>"])
    logits = heard("a dog", 0, 0)
    with pytest.raises(jaxlm.UsageError, match="has the shape"):
        stream.feed(logits[:, :5])
    assert stream.feed(logits).text == "A DOG"


def test_a_long_stream_keeps_only_its_words(spoken, monkeypatch):
    for module in ctc_beam, ctc_search:
        monkeypatch.setattr(module, "HORIZON", 50)
    stream = jaxlm.load(spoken()).ctc_stream(LABELS, beam=4, weights={"lm": 0.1})
    logits = heard("the cat sees a horse " * 10, 0, 1)
    sizes = []
    tracemalloc.start()
    for _ in range(12):
        stream.feed(logits)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(stream.finish().words) == 12 * 50
    assert (sizes[-1] - sizes[1]) / (10 * 50) < 400  # Bytes for each word.


def test_word_times_follow_repeats_padding_and_pieces(spoken, cli):
    labels = ["<blk>", "▁the", "▁c", "at"]
    chosen = [0, 1, 1, 0, 0, 2, 0, 3, 3, 0]
    logits = np.log(np.where(np.eye(4)[chosen], 0.97, 0.01))
    logits[5] = np.log([0.2, 0.05, 0.7, 0.05])
    np.save("u.npy", np.r_[np.full((2, 4), -100.0), logits])
    Path("vocab.json").write_text(json.dumps(labels))
    found = json.loads(cli("decode", spoken(), "u.npy", "--json")[1])["words"]
    wanted = [["the", 3, 4, 0.97], ["cat", 7, 10, (0.7 + 2 * 0.97) / 3]]
    assert_close([list(word.values()) for word in found], wanted, 1e-4)
    assert list(found[0]) == ["word", "first_frame", "last_frame", "confidence"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_hotword_has_at_least_its_share_of_the_weight(kind, spoken):
    model = jaxlm.load(spoken(kind))
    log_probs = log_softmax(2 * np.random.default_rng(0).normal(size=(5, 4)), axis=1)
    phrases = ["ti", "i t"]
    weights = {"lm": 0.5, "length": 0, "hotword": 0.2}
    result = model.decode_ctc(
        log_probs, ["<pad>", "|", "I", "T"], beam=2000, weights=weights, hotwords=["Ti!", "I T", ""]
    )
    acoustic = transcripts(log_probs, ["", " ", "I", "T"])
    for found in result.ranked["0"]:
        line = model.score(found.text)
        words = found.text.lower().split()
        ends = [len(model.encode(" ".join(words[:count]))) for count in range(len(words) + 1)]
        best = [0.0]
        for count in range(1, len(words) + 1):
            ways = [best[-1] + line.log_probs[ends[count - 1] : ends[count]].sum()]
            starts = [at for at in range(count) if " ".join(words[at:count]) in phrases]
            best.append(max(ways + [best[at] + math.log(0.1) for at in starts]))
        wanted = acoustic[found.text] + 0.5 * (best[-1] + line.log_probs[-1])
        assert_close((found.total, found.log_prob), (wanted, line.log_prob), 1e-4)


def test_hotwords_recover_a_name_that_the_model_never_saw(spoken, cli, refused, caplog):
    np.save("u.npy", heard("the fax sees it", 0, 0))
    Path("vocab.json").write_text(json.dumps(LABELS))
    Path("names.txt").write_text("\ufeffFax\r\n\r\nZoë\r\n", "utf-8")
    command = "decode", spoken(), "u.npy", "--lm-weight=1.5"
    assert cli(*command)[1] == "u\tTHE FOX SEES IT\n"
    out = cli(*command, "--hotwords=names.txt")[1]
    assert out == "u\tTHE FAX SEES IT\n" and "'zoë'" in caplog.text
    assert "must be over 0" in refused(*command, "--hotwords=names.txt", "--hotword-weight=0")
    assert "gone.txt" in refused(*command, "--hotwords=gone.txt")


def test_a_typed_mark_ends_a_word_unless_it_is_an_apostrophe(spoken):
    model = jaxlm.load(spoken("words"))
    assert model.suggest("the cat,") == model.suggest("the cat ") != model.suggest("the cat")
    assert "cat" not in dict(model.suggest("the cat'"))
