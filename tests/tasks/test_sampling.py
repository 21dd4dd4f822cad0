"""The step that sees a sample of the words, and training on joined lines."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlm
from jaxlm.ops.sampled_softmax import draw_sample, sampled_cross_entropy
from jaxlm.ops.softmax import Softmax
from jaxlm.runs.setup import Setup
from jaxlm.text.batching.windows import LineWindows
from jaxlm.training.runner import fresh_params
from tests.helpers import PLAIN_LM, SAMPLED, assert_close, corpus_of, curve, many_words, tiny

WORDS = 60
WEIGHTS = 1 / np.arange(1, WORDS + 1, dtype=np.float32) ** 0.75


def softmax_problem(cutoffs):
    chance = np.random.default_rng(0)
    shapes = {"x": (9, 5), "weight": (WORDS, 5), "bias": (WORDS,)}
    shapes |= {"cluster_weight": (len(cutoffs), 5), "cluster_bias": (len(cutoffs),)}
    arrays = {name: np.float32(chance.normal(0, 0.4, shape)) for name, shape in shapes.items()}
    return arrays, jnp.array([0, 1, 5, 9, 9, 21, 40, 59, 2]), np.float32([1] * 8 + [0])


def layer_of(arrays, rows, cutoffs):
    tables = (arrays[name].at[rows].get(mode="clip") for name in ("weight", "bias"))
    clusters = (arrays["cluster_weight"], arrays["cluster_bias"]) if cutoffs else (None, None)
    return Softmax(*tables, *clusters, cutoffs)


@pytest.mark.parametrize("cutoffs", [(), (4, 20)])
def test_the_sampled_gradient_nears_the_full_one_and_equals_it_on_all_the_words(cutoffs):
    arrays, targets, counted = softmax_problem(cutoffs)
    needed = np.isin(np.arange(WORDS), [*range(4), *targets.tolist()])

    def full(arrays):
        layer = layer_of(arrays, np.arange(WORDS), cutoffs)
        return layer.cross_entropy(arrays["x"], targets, counted)

    def sampled(arrays, key, size):
        sample = draw_sample(key, needed, WEIGHTS, size)
        layer = layer_of(arrays, sample.ids, cutoffs)
        places = jnp.searchsorted(sample.ids, targets)
        return sampled_cross_entropy(layer, sample, arrays["x"], places, jnp.asarray(counted))

    def mean(arrays, size, draws):
        keys = jax.random.split(jax.random.key(0), draws)
        return jax.vmap(lambda key: sampled(arrays, key, size))(keys).mean()

    wanted = jax.jit(jax.grad(full))(arrays)
    for size, draws, tolerance in (WORDS, 1, 1e-6), (35, 5000, 0.02):
        found = jax.jit(jax.grad(mean), static_argnums=(1, 2))(arrays, size, draws)
        for name in wanted:
            np.testing.assert_allclose(found[name], wanted[name], atol=tolerance)


def test_a_sample_has_each_needed_word_once_and_weighs_the_others_without_bias():
    needed = np.arange(WORDS) % 7 == 3
    keys = jax.random.split(jax.random.key(1), 20_000)
    ids, log_weights = jax.jit(jax.vmap(lambda key: draw_sample(key, needed, WEIGHTS, 20)))(keys)
    assert (np.diff(ids) > 0).all()
    totals = np.bincount(np.ravel(ids), np.exp(log_weights).ravel())[:WORDS] / len(keys)
    assert (totals[needed] == 1).all()
    np.testing.assert_allclose(totals, 1, atol=0.07)


def test_a_sample_of_all_the_words_trains_as_the_usual_step_does(trained):
    assert_close(curve(trained("awd", train__sampled_words=99)), curve(trained("awd")), 1e-5)


def test_a_row_that_is_seldom_drawn_decays_as_much_as_it_would_in_the_usual_step(corpus, tmp_path):
    keys = SAMPLED | PLAIN_LM | many_words(corpus) | {"train__epochs": 1}
    keys |= {"optim__name": "sgd", "optim__learning_rate": 1e-6, "optim__weight_decay": 2e4}
    keys |= {"optim__momentum": None, "optim__schedule": "constant", "train__validate_every": None}
    config = tiny("sentence_lm", corpus, **keys)
    steps = jaxlm.train(config, tmp_path)["steps"]
    first = fresh_params(Setup(config).plan().stages[0].task, 0)["embedding"]
    logs = np.log(jaxlm.load(tmp_path).params["embedding"][:, 0] / first[:, 0])
    assert np.mean(logs[100:]) == pytest.approx(-0.02 * steps, rel=0.1)


def test_a_step_changes_only_its_own_rows_and_the_figures_are_exact(corpus, tmp_path):
    keys = SAMPLED | PLAIN_LM | many_words(corpus) | {"train__max_steps": 1}
    config = tiny("sentence_lm", corpus, **keys)
    result = jaxlm.train(config, tmp_path / "run")
    model = jaxlm.load(tmp_path / "run")
    task = Setup(config).plan().stages[0].task
    moved = (model.params["embedding"] != fresh_params(task, 0)["embedding"]).any(axis=1)
    assert 40 < moved.sum() < 90 and len(moved) > 250
    assert not model._backend.stream
    log_probs, _ = model.step(model.initial_state(1), [model.start_id])
    assert_close(np.exp(log_probs).sum(), 1.0, 1e-5)
    lines = [model.decode(ids) for ids in model._validation_text().each_line()]
    total = sum(line.log_prob for line in model.score(lines))
    assert_close(-total / result["valid"]["tokens"], result["valid"]["loss"], 1e-5)


@given(
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=12).filter(any),
    columns=st.integers(1, 5),
    window=st.integers(1, 6),
    backwards=st.booleans(),
    shuffle=st.sampled_from([None, (0, 0), (0, 1)]),
)
def test_joined_lines_have_every_token_once_after_its_own_input(
    lengths, columns, window, backwards, shuffle
):
    words = itertools.count()
    corpus = corpus_of([" ".join(f"w{next(words)}" for _ in range(n)) for n in lengths])
    start = corpus.vocabulary.start
    wanted = []
    for ids in corpus.each_line():
        line = [start, *(ids[::-1] if backwards else ids), corpus.vocabulary.end]
        wanted += itertools.pairwise(line)
    windows = LineWindows(corpus, columns, window, backwards, shuffle)
    found = []
    for index in range(len(windows.shapes)):
        batch = windows.read(index, range(columns))
        assert not shuffle or batch["lengths"].sum() == windows.tokens[index]
        for inputs, targets, length, fresh in zip(*batch.values(), strict=True):
            found += zip(inputs[:length], targets[:length], strict=True)
            assert not length or fresh == (inputs[0] == start)
            assert shuffle or start not in inputs[1:length]
    assert sorted(found) == sorted(wanted)
