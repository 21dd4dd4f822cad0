import itertools
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.inference.lm import generation, scoring
from jaxlm.text import predictor, scores
from jaxlm.text.corpus.vocabulary import read_token_list
from jaxlm.text.tokenizers.rules import BasicEnglish, Characters, Tokenizer, Ulmfit
from tests.helpers import PLAIN_LM, assert_close, sentences
from tests.reference import awd as reference
from tests.tasks.test_decoding import spoken  # noqa: F401

LINES = [*sentences(90, 7), "", "Zebra <pad> quagga", " ".join(sentences(12, 8))]


def reference_log_probs(model, ids):
    params, state = jax.tree.map(
        np.float64, jax.device_get((model.params, model.module.initial_state(1)))
    )
    features, *_ = reference.features_of(
        params, model.config.model, [model.start_id, *ids], state, None, 0
    )
    pairs = zip(features, [*ids, model.end_id], strict=True)
    return np.array([reference.next_log_probs(params, h)[t] for h, t in pairs])


def test_scores_match_the_reference_alone_in_any_batch_and_in_any_order(model, monkeypatch):
    wanted = [reference_log_probs(model, model.encode(line)) for line in LINES]
    for batch_size in (None, 1, 5):
        assert_close(
            [line.log_probs - line.spellings for line in model.score(LINES, batch_size=batch_size)],
            wanted,
        )
    monkeypatch.setattr(scoring, "GROUP_TOKENS", 200)
    assert_close(
        [line.log_probs - line.spellings for line in model.score(LINES[::-1])], wanted[::-1]
    )
    line = model.score(LINES[-2])
    assert (line.tokens, line.unknown) == (["Zebra", "<pad>", "quagga", "<eos>"], 3)
    assert_close(
        (line.log_prob, -line.bits.sum() * np.log(2), -4 * np.log(line.perplexity)),
        (wanted[-2].sum() + line.spelling,) * 3,
    )


def test_lines_that_begin_alike_share_their_steps_and_score_the_same(model, monkeypatch):
    lines = [*LINES, *LINES[:40], "the", "the cat"]
    apart = [line.log_probs for line in model.score(lines)]
    monkeypatch.setattr(predictor, "LINES_TO_SHARE", 2)
    assert_close([line.log_probs for line in model.score(lines, batch_size=5)], apart)
    reading = predictor._Reading(
        model._backend, [model._backend.framed(model.encode(x)) for x in lines]
    )
    assert (reading.read_beginnings(5)[0] - reading.starts).max() >= 4


def test_shared_beginnings_are_read_once_and_need_no_whole_distribution(model, monkeypatch):
    monkeypatch.setattr(predictor, "LINES_TO_SHARE", 2)
    backend = model._backend
    read = backend.read
    counts = []

    def counted(state, inputs, targets, lengths):
        counts.append(lengths.sum())
        return read(state, inputs, targets, lengths)

    monkeypatch.setattr(backend, "read", counted)
    monkeypatch.setattr(backend, "advance", None)
    model.score(["the cat sees it", "the cat sees a dog"] * 4)
    assert sum(counts) == 3 + 2 + 3  # What all share, and then the rest of each with its end.


def test_scores_add_up_to_the_evaluation(model, monkeypatch):
    monkeypatch.setattr(scoring, "GROUP_TOKENS", 200)
    scores = model.score(LINES, context=model.config.task == "awd")
    for batch_size in [None] if model.config.task == "awd" else [1, 50]:
        figures = model.eval(LINES, batch_size=batch_size)
        assert sum(len(line.tokens) for line in scores) == figures["tokens"]
        assert_close(
            sum(line.log_prob - line.spelling for line in scores),
            -figures["loss"] * figures["tokens"],
        )


def test_stepping_a_reordered_beam_under_jit_gives_the_same_numbers(model):
    lines = ["the cat sees it", "the dog sees it", "a dog likes it"]
    ids = np.array([[model.start_id, *model.encode(line), model.end_id] for line in lines])
    step = jax.jit(
        lambda params, state, rows, tokens: model.step(model.reorder(state, rows), tokens, params)
    )
    state, order, totals = model.initial_state(3), np.arange(3), np.zeros(3)
    for time in range(5):
        rows = np.array([2, 0, 1])
        order = order[rows]
        log_probs, state = step(model.params, state, rows, ids[order, time])
        totals[order] += np.asarray(log_probs)[np.arange(3), ids[order, time + 1]]
    assert_close(totals, np.array([line.log_prob for line in model.score(lines)]))


@pytest.mark.parametrize("task", ["awd", "sentence_lm"])
def test_a_backwards_model_reports_and_generates_in_the_written_order(task, trained):
    model, line = jaxlm.load(trained(task, data__backwards=True)), "the cat sees the big dog now"
    wanted = reference_log_probs(model, model.encode(line)[::-1])
    assert_close(model.score(line).log_probs, np.append(wanted[-2::-1], wanted[-1]))
    assert_close(model.eval([line])["loss"], -wanted.mean())
    assert all(text.endswith("dog now") for text in model.generate("dog now", samples=3))
    with pytest.raises(jaxlm.UsageError, match="backwards"):
        model.score([line], context=True)


def test_subword_surprisal_is_summed_into_the_words_as_typed(trained):
    model = jaxlm.load(
        trained(
            "awd", data__tokenizer="sentencepiece", data__pieces=26, train__max_steps=1, **PLAIN_LM
        )
    )
    line = model.score("horse  hears Zoe")
    assert [(word.word, word.unknown) for word in line.words()] == [
        ("horse", False),
        ("hears", False),
        ("Zoe", False),
    ]
    assert sum(word.bits for word in line.words()) + line.end_bits == pytest.approx(line.bits.sum())


def at_one_bit_each(tokenizer, text):
    tokens = [*tokenizer(text), "<eos>"]
    zeros = np.zeros(len(tokens))
    return scores.LineScore(text, tokens, zeros - np.log(2), zeros, zeros > 0, tokenizer)


@pytest.mark.parametrize(
    ("tokenizer", "text", "tokens"),
    [
        (Characters(), "ab c", [2, 2]),
        (BasicEnglish(), 'Hi, " you <br /><br /> there', [2, 0, 1, 0, 0, 0, 1]),
        (Ulmfit(), "Go far @-@ off nooow", [3, 1, 1, 1, 5]),
    ],
)
def test_each_token_belongs_to_a_word(tokenizer, text, tokens):
    assert_close([word.bits for word in at_one_bit_each(tokenizer, text).words()], tokens)


@pytest.mark.parametrize(("text", "word"), [("oh no no no no no", "no"), ("3 @.@ 5", "@.@")])
def test_words_that_share_their_tokens_are_refused_and_shaded_together(text, word):
    line = at_one_bit_each(Ulmfit(), text)
    with pytest.raises(jaxlm.UsageError, match=f"ulmfit tokenizer merges '{word}'"):
        line.words()
    assert f">{text}</span>" in line._repr_html_()


def test_a_word_that_splits_otherwise_in_context_keeps_its_own_tokens():
    class Fickle(Tokenizer):
        def split(self, text, continued=False):
            return text.replace("b cats", "b cat s").split()

    line = at_one_bit_each(Fickle(), ("a b cat s " * 10_000 + "b cats ") * 3)
    found = [word.bits for word in line.words()]
    np.testing.assert_allclose(found, ([1] * 40_001 + [2]) * 3)


def test_endless_input_streams_and_a_100000_token_line_is_scored(model, monkeypatch):
    assert len(model.score("the cat " * 50_000).log_probs) == 100_001
    monkeypatch.setattr(scoring, "GROUP_TOKENS", 100)
    assert next(model.iter_scores(itertools.cycle(LINES))).text == LINES[0]


def test_first_words_follow_the_steps_probabilities(model):
    probabilities = np.exp(
        np.float64(model.step(model.initial_state(1), [model.start_id])[0][0]) / 2
    )
    probabilities[[0, model.unknown_id]] = 0
    expected = 4000 * probabilities / probabilities.sum()
    drawn = model.generate(samples=4000, max_tokens=1, temperature=2.0)
    counts = np.bincount(
        [(model.encode(text) or [model.end_id])[0] for text in drawn], minlength=len(expected)
    )
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()


def test_generation_follows_its_prompt_seed_and_limits(model):
    state, ids = model.initial_state(1), [model.start_id, *model.encode("a fox")]
    for time in range(8):
        log_probs, state = model.step(state, [ids[time]])
        ids += [int(log_probs[0].argmax())] * (time + 1 == len(ids))
    greedy = model.decode(itertools.takewhile(lambda token: token != model.end_id, ids[1:]))
    assert (
        model.generate("a fox", temperature=0, max_tokens=6)
        == model.generate("a fox", top_k=1, max_tokens=6)
        == [greedy]
    )
    wild = {"temperature": 50.0, "samples": 30, "lines": 2, "max_tokens": 400}
    texts = model.generate(**wild)
    assert texts == model.generate(**wild) != model.generate(seed=1, **wild)
    assert all(text.count("\n") == 1 and "<" not in text for text in texts)
    unknown = " ".join(model.generate(allow_unknown=True, **wild))
    assert "<unk>" in unknown and "<pad>" not in unknown


@pytest.mark.parametrize("is_export", [False, True])
def test_an_id_or_a_row_that_is_out_of_range_is_refused(is_export, trained, exported):
    model = jaxlm.load(exported("awd") if is_export else trained("awd"))
    state = model.initial_state(2)
    for bad in len(model.tokens), -1:
        with pytest.raises(jaxlm.UsageError, match=f"ids must be from 0 to .*, but one is {bad}"):
            model.step(state, [3, bad])
        with pytest.raises(jaxlm.UsageError, match="ids must be from 0"):
            model.decode([bad])
    with pytest.raises(jaxlm.UsageError, match="whole numbers"):
        model.step(state, [3, 3.5])
    with pytest.raises(jaxlm.UsageError, match="rows must be from 0 to 1, but one is 2"):
        model.reorder(state, [0, 2])


def test_a_traced_id_that_is_out_of_range_gives_nan(trained):
    model = jaxlm.load(trained("awd"))
    ids = np.array([3, len(model.tokens), -1])
    log_probs, _ = jax.jit(model.step)(model.initial_state(3), ids)
    assert np.isnan(log_probs).all(axis=1).tolist() == [False, True, True]
    bound = model.module.bind({"params": model.params})
    features = np.ones((2, 8), np.float32)
    assert np.isnan(bound.target_log_probs(features, ids[:2])).tolist() == [False, True]


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [
        (2, None, [1, 3]),
        (None, 0.75, [0, 1, 3]),
        (None, 0.01, [1]),
        (2, 0.5, [1]),
        (9, 1.0, [0, 1, 2, 3]),
    ],
)
def test_sampling_keeps_the_likeliest_in_their_proportions(top_k, top_p, kept):
    probabilities = np.array([0.2, 0.4, 0.1, 0.3])
    draws = (np.arange(1000) + 0.5) / 1000
    how = generation.Sampling(1.0, top_k, top_p, 1, 1)
    tokens = generation.sample(np.tile(np.log(probabilities), (1000, 1)), draws, how)
    assert np.unique(tokens).tolist() == kept
    shares = probabilities[kept] / probabilities[kept].sum()
    np.testing.assert_allclose(np.bincount(tokens)[kept] / 1000, shares, atol=0.002)


@pytest.mark.parametrize("words", [3, 256, 257, 1000])
def test_a_draw_takes_the_token_where_the_running_total_passes_it(words):
    random = np.random.default_rng(words)
    probabilities = random.dirichlet(np.ones(words), 200) * random.integers(0, 2, (200, words))
    probabilities[:, 1] += 0.01
    draws = np.append(random.random(198), [0, 1 - 1e-9])
    totals = probabilities.cumsum(axis=1)
    wanted = (totals <= draws[:, None] * totals[:, -1:]).sum(axis=1)
    with np.errstate(divide="ignore"):
        log_probs = np.log(probabilities)
    found = generation.sample(log_probs, draws, generation.Sampling(1.0, None, None, 1, 1))
    assert found.tolist() == wanted.tolist()


def test_a_sample_does_not_depend_on_how_many_are_drawn(model):
    options = {"temperature": 3.0, "lines": 2, "max_tokens": 30}
    assert model.generate(samples=5, **options)[:2] == model.generate(samples=2, **options)


def test_a_diverged_models_perplexity_is_still_a_number():
    assert scores.perplexity(100) < scores.perplexity(1e4) < np.inf


@pytest.mark.parametrize(("name", "wanted"), [("sentence_lm", "<s>"), ("awd", "</s>")])
def test_only_a_sentence_model_starts_from_a_token_lists_own_start(name, wanted):
    Path("tokens.txt").write_text("<s>\n</s>\n<unk>\nthe\n")
    vocabulary = read_token_list("tokens.txt")
    assert vocabulary.tokens[predictor.start_id(jaxlm.get_config(name), vocabulary)] == wanted


def test_a_documents_line_that_is_normalised_to_nothing_costs_nothing(spoken):  # noqa: F811
    model = jaxlm.load(spoken("words"))
    ruled, plain = model.score(["the cat\n* * *\nsees it", "the cat\nsees it"])
    assert ruled.tokens == plain.tokens
    assert_close(ruled.log_prob, plain.log_prob)
