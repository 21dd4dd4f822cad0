"""The maths and steps of CBOW, skip-gram and subwords."""

import itertools
import json
import math
from unittest import mock

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.ops import subwords
from jaxlm.ops.arrays import repeat_at_least
from jaxlm.runs.setup import Setup
from jaxlm.training.devices import Devices
from jaxlm.training.runner import Evaluator, Runner
from tests.helpers import assert_close, curve, sentences, tiny
from tests.reference import cbow as reference
from tests.reference.awd import gradient

SUBWORDS = {"model__subwords": True, "model__buckets": 23}


def build(corpus, **overrides):
    setup = Setup(
        tiny("cbow", corpus, **{"model__embedding_size": 3, "model__output_range": 0.5} | overrides)
    )
    with setup.tracing():
        stage = setup.plan().stages[0]
    params = jax.device_get(stage.task.init(jax.random.key(0)))
    if "ngrams" in params:
        params["ngrams"] = (
            np.random.default_rng(0).normal(0, 0.3, params["ngrams"].shape).astype("f")
        )
    return setup, stage, params


def step(setup, stage, params, rate=0.1):
    runner = Runner(stage, setup.settings, Devices(jax.devices()[:1]))
    runner.start(runner.new_state(params))
    report = runner.advance(stage.task.train_batches(0), 1, 1, rate, 0)
    return runner.snapshot()[0].params, jax.device_get(report)


@pytest.mark.parametrize(
    ("objective", "combine"),
    [*itertools.product(["negative_sampling", "softmax"], ["mean", "sum"]), ("skipgram", "mean")],
)
def test_loss_gradients_and_the_sparse_step_match_the_reference(
    objective, combine, corpus, set_sizes
):
    set_sizes(chunk_logits=1, chunk_tokens=7)
    setup, stage, params = build(
        corpus, model__objective=objective, model__combine=combine, train__max_repeats=0
    )
    batch = stage.task.train_batches(0).read(1, range(6))
    targets = [target for _, target, _ in reference.examples(batch, 2, 4)]
    assert len(set(targets)) < len(targets)  # Rows repeat.

    def wanted(params):
        return reference.loss(params, batch, setup.config.model, stage.task.draws.is_word)

    loss, gradients = jax.jit(
        jax.value_and_grad(
            lambda p: stage.task.loss(p, (), jax.device_put(batch), None, None)[0]["loss"]
        )
    )(params)
    exact = gradient(wanted, params)
    assert_close((loss, gradients), (wanted(jax.tree.map(np.float64, params)), exact))
    assert_close(
        step(setup, stage, params)[0], jax.tree.map(lambda p, g: p - 0.1 * g, params, exact)
    )


@pytest.mark.parametrize("kernel", [True, False])
@pytest.mark.parametrize("objective", ["negative_sampling", "skipgram"])
def test_each_row_of_a_word_moves_by_the_gradient_of_its_vector(
    objective, kernel, corpus, monkeypatch
):
    monkeypatch.setattr("jaxlm.ops.subwords.CHUNK_NGRAMS", 16)
    monkeypatch.setattr(subwords, "repeat_at_least", loop := mock.Mock(wraps=repeat_at_least))
    keys = {"model__objective": objective, "parallel__kernel": kernel, "train__max_repeats": 0}
    setup, stage, params = build(corpus, **SUBWORDS, **keys)
    batch = stage.task.train_batches(0).read(1, range(6))
    tokens = stage.task.corpora["train"].vocabulary.tokens
    bags = [reference.ngram_rows(token, 3, 6, 23) for token in tokens]
    plain = reference.with_word_vectors(params, bags)

    def loss(params):
        return reference.loss(params, batch, setup.config.model, stage.task.draws.is_word)

    exact = gradient(loss, plain)
    exact["ngrams"] = np.zeros(params["ngrams"].shape)
    for bag, of_word in zip(bags, exact["embedding"], strict=True):
        np.add.at(exact["ngrams"], bag, of_word)
    after, report = step(setup, stage, params)
    assert kernel or loop.call_args.args[1] > 1  # The n-grams took several chunks.
    assert_close(report.sums["loss"], loss(plain))
    assert_close(after, jax.tree.map(lambda p, g: p - 0.1 * g, params, exact))


@pytest.mark.parametrize(
    "overrides",
    [
        {"model__objective": "skipgram", **SUBWORDS},
        {"model__embedding_size": 21, "optim__clip": 0.05, "model__shortest_ngram": 1, **SUBWORDS},
        {"model__embedding_size": 115},
        {"optim__clip": 0.05, "train__loss_per": "token", "model__combine": "sum"},
    ],
)
def test_the_kernel_the_sparse_step_and_the_dense_step_agree(overrides, corpus):
    ways = [{}, {"parallel__kernel": False}, {"train__sparse": False}]
    kernel, sparse, dense = (
        step(*build(corpus, train__max_repeats=2, **overrides, **way)) for way in ways
    )
    assert_close(sparse, dense)
    assert_close(kernel, dense)


@pytest.mark.parametrize("kernel", [True, False])
def test_a_step_that_is_not_finite_changes_nothing(kernel, corpus):
    setup, stage, params = build(corpus, parallel__kernel=kernel, **SUBWORDS)
    params["output"] = params["output"] * np.where(
        np.arange(len(params["output"])) == 3, np.nan, 1
    )[:, None].astype("f")
    after, report = step(setup, stage, params)
    assert not report.finite
    jax.tree.map(np.testing.assert_array_equal, after, params)


def test_without_a_compiler_the_run_is_the_same(corpus, trained, tmp_path, monkeypatch, capsys):
    wanted = curve(trained("cbow"))
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    jaxlm.train(tiny("cbow", corpus), tmp_path)
    assert "C compiler" in capsys.readouterr().err
    assert_close(curve(tmp_path), wanted, 1e-4)


def test_accuracy_and_the_corrected_perplexity(corpus):
    _, stage, params = build(
        corpus, model__objective="softmax", train__accuracy_tokens=None, data__subsample=0.02
    )
    task, devices, right, losses, weights = stage.task, Devices(), [], [], []
    batches, keep, words = (
        task.eval_batches("valid"),
        task.draws.keep_rates,
        np.flatnonzero(task.draws.is_word),
    )
    for index, (rows, _) in enumerate(batches.shapes):
        for context, target, _ in reference.examples(batches.read(index, range(rows)), 2, 1):
            scores = reference.scores(params, context, True)
            right.append(words[scores[words].argmax()] == target)
            losses.append(
                np.log(np.sum(np.exp(scores[words]) / keep[words]))
                - scores[target]
                + np.log(keep[target])
            )
            weights.append(1 / keep[target])
    found = Evaluator(task, devices)(devices.replicate(params), batches)
    assert (found["tokens"], found["accuracy"]) == (len(right), pytest.approx(np.mean(right)))
    assert found["corrected_perplexity"] == pytest.approx(
        math.exp(np.average(losses, weights=weights)), 1e-5
    )


def test_skip_gram_is_right_if_it_names_any_word_of_the_context(corpus):
    _, stage, params = build(corpus, model__objective="skipgram", train__accuracy_tokens=None)
    batches = stage.task.eval_batches("valid")
    noise_rates = stage.task.draws.noise_rates
    right = []
    for index, (rows, _) in enumerate(batches.shapes):
        for context, middle, _ in reference.examples(batches.read(index, range(rows)), 2, 4):
            odds = np.exp(reference.scores(params, [middle], mean=True)) * noise_rates
            right.append(odds.argmax() in context)
    found = Evaluator(stage.task, Devices())(Devices().replicate(params), batches)
    assert 0 < found["accuracy"] == pytest.approx(np.mean(right))


def test_ngrams_that_every_word_shares_do_not_diverge(tmp_path):
    random = np.random.default_rng(0)
    groups = random.integers(40, size=(3000, 1)) * 10 + random.integers(10, size=(3000, 12))
    lines = [" ".join(f"productcode{number:05}" for number in line) for line in groups]
    keys = {
        "data.train": lines,
        "train.epoch_steps": 1,
        "train.epochs": 20,
        "model.embedding_size": 8,
    }
    jaxlm.train(jaxlm.get_config("cbow:subwords", keys), tmp_path)
    assert max(curve(tmp_path)) < 4.2 and curve(tmp_path)[-1] < 3


def test_the_reference_preset_learns(tmp_path):
    lines = [" ".join(sentences(6, seed)) for seed in range(70)]
    (tmp_path / "text").write_text(
        "\n".join([" = Title = ", *lines[6:], "too short"]), encoding="utf-8"
    )
    keys = {"data.train": tmp_path / "text", "data.valid": lines[:6], "data.subsample": 0.05}
    result = jaxlm.train(
        jaxlm.get_config("cbow:reference", keys | {"train.epochs": 4, "optim.learning_rate": 1e-5}),
        tmp_path,
    )
    vectors = jaxlm.load(tmp_path)
    assert (
        curve(tmp_path, "train")[-1] < curve(tmp_path, "train")[0]
        and "corrected_perplexity" in result["valid"]
    )
    assert (
        "short" in vectors
        and "title" not in vectors
        and vectors.vectors.std() == pytest.approx(10, rel=0.05)
    )


def test_another_optimizer_works(trained):
    losses = curve(trained("cbow", optim__name="adam", optim__learning_rate=0.02))
    assert losses[-1] < 0.8 * losses[0]


def test_a_corpus_of_one_line_is_trained_on_whole(tmp_path):
    (tmp_path / "text8").write_text(
        " ".join(["the cat sees it"] * 6000 + ["last words come here"] * 10)
    )
    keys = {
        "data.train": tmp_path / "text8",
        "data.valid": ["the cat sees it"],
        "data.subsample": 0,
    }
    jaxlm.train(
        jaxlm.get_config("cbow", keys | {"train.epochs": 1, "model.embedding_size": 4}),
        tmp_path / "run",
    )
    records = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    assert sum(record["tokens"] for record in records if record["split"] == "train") == 24_040


def test_a_text_with_no_contexts_is_refused(tmp_path):
    with pytest.raises(jaxlm.UsageError, match=r"no line of .* keeps 2 known words"):
        jaxlm.train(jaxlm.get_config("cbow", {"data.train": ["one", "two"] * 50}), tmp_path)
