"""The classifier against the float64 reference and against fastai's head."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlm
from jaxlm.backends.jax.classifier import logits_of, make_model
from jaxlm.ops.dropout import dropout_mask
from jaxlm.tasks.classifier.examples import Examples, class_weights
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.classifier.task import (
    ClassifierSettings,
    ClassifierTask,
    word_dropout_rates,
)
from jaxlm.text.batching.sentences import cut
from jaxlm.text.datasets.labels import Labels
from tests.helpers import assert_close
from tests.reference import classifier as reference
from tests.reference.awd import gradient

KEY = jax.random.key(0)


def build(lengths, multiple=False, **keys):
    sizes = {
        "embedding_size": 2,
        "hidden_size": 3,
        "layers": 2,
        "head_units": "3",
        "drop_mult": 0.0,
        "head_dropout": 0.0,
    }
    settings = {f"model.{key}": value for key, value in sizes.items()} | {
        "train.class_weights": "a=0.5,c=3"
    }
    config = jaxlm.get_config(
        "classifier:reference", settings | {k.replace("__", "."): v for k, v in keys.items()}
    )
    labels = Labels(multiple, "", [], [], ["a", "b", "c"], [1, 1, 1])
    judge = Judge(Examples(labels, {}, config.train.class_weights, 1))
    task, random = (
        ClassifierTask(ClassifierSettings.of(config), make_model(config, 7, 3, None), judge),
        np.random.default_rng(0),
    )
    params = jax.tree.map(
        lambda x: random.normal(0, 0.7, x.shape).astype(np.float32), jax.eval_shape(task.init, KEY)
    )
    for block in ("head_0", "head_1") if config.model.batch_norm else ():
        params[block]["running_variance"] = np.abs(params[block]["running_variance"]) + 0.1
    task.config = config  # For the reference and the peer.
    return task, params, [random.integers(7, size=length) for length in lengths]


def zero_state(task):
    return jax.device_get(task.model.encoder.initial_state(1))


@pytest.mark.parametrize("multiple", [False, True])
def test_loss_gradients_and_statistics_match_the_reference_and_leave_out_padded_rows(multiple):
    task, params, documents = build([5, 1, 3, 4, 2], multiple, train__label_smoothing=0.1)
    targets = np.eye(3, dtype=int)[[0, 2, 1, 2, 0]] | (multiple and np.eye(5, 3, dtype=int))
    batch = cut(documents, 7, 6, 0) | {"targets": np.pad(targets, [(0, 2), (0, 0)])}

    def ours(params):
        sums, _ = task.loss(params, (), batch, KEY, np.arange(7))
        return sums["descended"] / task.counts(batch)["descended"], task.track(
            params, sums["tracked"]
        )

    def forward(params):
        return reference.logits(
            params, task.config.model, documents, zero_state(task), training=True
        )

    def wanted(params):
        return reference.loss(forward(params)[0], targets, np.array([0.5, 1, 3]), 0.1, multiple)

    (loss, tracked), gradients = jax.jit(jax.value_and_grad(ours, has_aux=True))(params)
    assert_close((loss, gradients), (wanted(params), gradient(wanted, params)), 3e-4)
    for block, moments in zip(("head_0", "head_1"), forward(params)[1], strict=True):
        for name, value in zip(("running_mean", "running_variance"), moments, strict=True):
            assert_close(tracked[block][name], 0.9 * params[block][name] + 0.1 * value)


def test_the_automatic_weights_favour_rare_labels_and_leave_the_true_probabilities_best():
    task, params, documents = build(
        [3] * 10, True, train__class_weights="auto", model__batch_norm=False
    )
    task.labels.counts[:] = [5, 2, 1]
    task.weights = class_weights("auto", task.labels, 10)
    assert_close(task.weights, np.array([1, 2, 3]))
    assert (class_weights("auto", dataclasses.replace(task.labels, multiple=False), 10) == 1).all()
    params["head_1"] = {
        "weight": np.zeros((3, 3), np.float32),
        "bias": np.log(np.float32([5 / 5, 2 / 8, 1 / 9])),
    }
    batch = cut(documents, 10, 3, 0) | {"targets": np.arange(10)[:, None] < task.labels.counts}
    slope = jax.jit(
        jax.grad(lambda params: task.loss(params, (), batch, None, np.arange(10))[0]["descended"])
    )
    assert_close(slope(params)["head_1"]["bias"], np.zeros(3))


def test_rare_words_are_dropped_at_their_own_rates_and_only_in_training():
    keys = {"model__rare_dropout": 0.75, "model__embedding_dropout": 0.0, "model__drop_mult": 1.0}
    rates = word_dropout_rates(build([], **keys)[0].settings, np.array([0, 1, 3, 27]))
    assert_close(rates, np.array([0.75, 0.75, 0.5, 0.1]))
    masks = dropout_mask(KEY, (50_000, 4), rates)
    assert_close(((masks == 0).mean(axis=0), masks.mean(axis=0)), (rates, np.ones(4)), 0.015)

    task, params, documents = build([9] * 5)
    task.tables = {"dropout": np.float32([0.9999, 0, 0, 0.9999, 0, 0, 0])}
    batch = cut(documents, 5, 9, 0) | {"targets": np.eye(5, 3, dtype=int)}
    slope = jax.jit(
        jax.grad(lambda params, key: task.loss(params, (), batch, key, np.arange(5))[0]["loss"])
    )
    unread = [
        np.flatnonzero(~slope(params, key)["embedding"].any(axis=1)).tolist() for key in (KEY, None)
    ]
    assert unread == [[0, 3], []]


def test_a_batch_of_one_uses_the_running_statistics_and_leaves_them_alone():
    task, params, documents = build([4])
    batch = cut(documents, 3, 4, 0) | {"targets": np.eye(3, dtype=int) * [1, 0, 0]}
    trained, tested = (
        jax.jit(task.loss)(params, (), batch, key, np.arange(3))[0] for key in (KEY, None)
    )
    assert_close(trained["loss"], tested["loss"])
    jax.tree.map(np.testing.assert_array_equal, task.track(params, trained["tracked"]), params)


@pytest.mark.parametrize("cell", ["lstm", "qrnn"])
def test_windows_equal_one_pass_pooled_over_the_same_positions(cell):
    task, params, documents = build(
        [23, 8, 2, 9], model__cell=cell, model__positions=8, train__bptt=3
    )
    scores, _ = reference.logits(
        params, task.config.model, documents, zero_state(task), training=False
    )
    assert_close(logits_of(task.model, params, cut(documents, 5, 8, 17))[:4], scores)


def test_a_bidirectional_prediction_ignores_padding_and_other_rows():
    task, params, documents = build([3, 9], model__bidirectional=True, model__hidden_size=4)
    alone, together = (
        logits_of(task.model, params, cut(documents[:n], n, width, 0))
        for n, width in ((1, 3), (2, 12))
    )
    assert_close(alone[0], together[0])


def test_a_steps_memory_does_not_grow_with_a_documents_prefix():
    task, params, _ = build([], model__hidden_size=64, model__positions=140)

    def scratch_bytes(words):
        batch = cut([], 1, 140, words - 140) | {"targets": np.zeros((1, 3), int)}
        step = jax.grad(
            lambda params, batch: task.loss(params, (), batch, KEY, np.arange(1))[0]["descended"]
        )
        return jax.jit(step).lower(params, batch).compile().memory_analysis().temp_size_in_bytes

    # At most two copies of the ids.
    assert scratch_bytes(20_000) - scratch_bytes(200) <= 8 * 20_000


def test_the_head_matches_fastais_on_unpadded_rows():
    torch, core = pytest.importorskip("torch"), pytest.importorskip("fastai.text.models.core")
    task, params, documents = build([6] * 5)
    head, ids = core.PoolingLinearClassifier([6, 3, 3], [0, 0], bptt=70), np.array(documents)
    for block, (norm, linear, *_) in zip(
        (params["head_0"], params["head_1"]), head.layers, strict=True
    ):
        norm.weight.data, norm.bias.data, linear.weight.data = (
            torch.tensor(block[n]) for n in ("scale", "shift", "weight")
        )
        linear.bias = torch.nn.Parameter(torch.tensor(block["bias"]))
    features = [
        reference.encode_row(params, task.config.model, row, zero_state(task), None, 0)[0]
        for row in ids
    ]
    scores = head((torch.tensor(np.array(features)).float(), torch.zeros(5, 6, dtype=bool)))[0]
    batch = cut(documents, 5, 6, 0) | {"targets": np.eye(3, dtype=int)[[0, 1, 2, 0, 1]]}
    wanted = torch.nn.functional.cross_entropy(
        scores, torch.tensor([0, 1, 2, 0, 1]), reduction="sum"
    )
    assert_close(
        jax.jit(task.loss)(params, (), batch, KEY, np.arange(5))[0]["loss"], wanted.item(), 1e-4
    )
