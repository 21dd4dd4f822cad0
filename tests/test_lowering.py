"""Each task's functions are lowered for GPUs and TPUs, which takes no such device.

Nothing is compiled.
"""

import functools
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from jaxlm.kernels import policy
from jaxlm.kernels.platforms import SIZES
from jaxlm.runs.setup import Setup
from jaxlm.tasks.classifier import trained as classifier
from jaxlm.tasks.lm import evaluation, generation
from jaxlm.tasks.lm.dynamic import DynamicEvaluator
from jaxlm.tasks.lm.exporting import to_stablehlo
from jaxlm.tasks.lm.network import Network
from jaxlm.tasks.seq2seq import network as translator
from jaxlm.training.devices import AXIS, Devices
from jaxlm.training.runner import Runner, place_carry, place_shard
from tests.helpers import PLAIN_LM, many_words, tiny

# Between them, these have every cell and precision, both softmaxes, accumulation, and a
# classifier's prefix.
KEYS = {
    "awd": {
        "model.cell": "qrnn",
        "model.adaptive_cutoffs": "8",
        "train.precision": "tensorfloat32",
    },
    "sentence_lm": PLAIN_LM
    | {"model.cell": "gru", "model.layers": 1, "train.precision": "bfloat16"},
    "sampled": {"train.sampled_words": 1, "model.adaptive_cutoffs": "8,20", "train.batch_size": 4}
    | {"train.join_lines": True, "train.max_length": 4, "model.layers": 1, **PLAIN_LM}
    | {"model.cell": "mogrifier"},
    "classifier": {"model.positions": 3, "train.bptt": 3, "lm.epochs": 0, "model.ngrams": False},
    "cbow": {"train.precision": "tensorfloat32", "train.accumulation": 2},
    "subwords": {"model.subwords": True, "model.objective": "skipgram"},
    "seq2seq": {"model.bidirectional": False},
}
TASK_OF = {"sampled": "sentence_lm", "subwords": "cbow"}
ASKED = {"float32": "HIGHEST", "tensorfloat32": "HIGH", "bfloat16": "DEFAULT"}
EXCHANGES = {"psum", "pmax", "all_gather"}


class Absent(Devices):
    def __init__(self, count):
        self.mesh = jax.sharding.AbstractMesh((count,), (AXIS,), (jax.sharding.AxisType.Auto,))
        self.count = count
        self.hosts = 1

    @staticmethod
    def _place(tree, mesh, spec):
        return tree


@pytest.fixture(autouse=True)
def _accelerator(monkeypatch):
    """With small chunks, so that the softmax loops, and with JAX's own default set to its least
    exact.
    """
    assert SIZES["gpu"] == SIZES["tpu"], "one trace no longer serves both"
    monkeypatch.setitem(
        SIZES, "gpu", SIZES["gpu"]._replace(chunk_logits=1, chunk_tokens=32, unroll=2)
    )
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with (
        policy.applied(policy.Policy("these traces are not for the CPU")),
        jax.default_matmul_precision("default"),
    ):
        yield


@functools.cache
def prepared(name, corpus):
    keys = KEYS[name] | (many_words(corpus) if name == "sampled" else {})
    setup = Setup(tiny(TASK_OF.get(name, name), corpus, **keys))
    stage = setup.plan().stages[-1]
    return setup, stage, Runner(stage, setup.settings, Absent(1)).state_shapes()


def operations(jaxpr, in_loop=False):
    for equation in jaxpr.eqns:
        yield equation.primitive.name, in_loop, equation
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner, in_loop or equation.primitive.name in ("scan", "while"))


def precisions(text):
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    return {
        name
        for line in products
        for name in re.findall(r"\b(HIGHEST|HIGH|DEFAULT)\b", line) or ["DEFAULT"]
    }


def assert_lowers(traced, precision="HIGHEST", devices=1):
    assert not [
        name for name, *_ in operations(traced.jaxpr) if "callback" in name or "ffi" in name
    ]
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert f"mhlo.num_partitions = {devices} " in text
        assert not re.findall(r"custom_call @\S*(?:callback|jaxlm|cpu|lapack)\S*|[x<]f64>", text)
        assert precisions(text) == {precision}


@pytest.mark.filterwarnings("ignore:Some donated buffers")  # The carried state is not placed here.
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("name", KEYS)
def test_the_training_and_evaluation_steps(name, count, corpus):
    setup, stage, state = prepared(name, corpus)
    runner = Runner(stage, setup.settings, devices := Absent(count))
    runner.set_carry()
    batches, valid = stage.task.train_batches(0), stage.task.eval_batches("valid")
    shard = place_shard(devices, batches, batches.shapes[:, 1].argmax(), runner.parts)
    assert name != "classifier" or shard.batch["prefix"].shape[1] > setup.config.train.bptt
    step = runner.compiled.trace(state, runner.carry, shard, runner._inputs(1, 1, 0.9, 1))
    assert_lowers(step, ASKED[setup.config.train.precision], count)
    found = list(operations(step.jaxpr))
    assert not [kind for kind, *_ in found if kind == "while"], (
        "only a scan has a length that is known"
    )
    assert not [kind for kind, in_loop, _ in found if in_loop and kind in EXCHANGES]
    if count > 1 and name not in ("cbow", *TASK_OF):  # Those exchange only some rows.
        summed = [
            x.aval.shape for kind, _, equation in found if kind == "psum" for x in equation.invars
        ]
        matrices = [x.shape for x in jax.tree.leaves(state.params) if x.ndim == 2]
        assert sorted(shape for shape in summed if len(shape) == 2) == sorted(matrices), (
            "each gradient is summed once"
        )

    rows = int(valid.shapes[0, 0])
    carry, shard = (
        place_carry(devices, stage.task.initial_carry(rows), rows),
        place_shard(devices, valid, 0),
    )
    assert_lowers(runner.evaluate.step.trace(state.params, carry, shard, None), devices=count)


def ids(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.parametrize("name", ["awd", "sentence_lm"])
def test_a_language_models_verbs(name, corpus):
    _, stage, (params, *_) = prepared(name, corpus)
    model = stage.task.model
    network = Network(model, {}, SimpleNamespace(start=1, end=2), stage.task.carries_state, False)
    state, window = jax.eval_shape(lambda: model.initial_state(2)), (ids(2, 3), ids(2, 3), ids(2))
    assert network.shapes[0] == SIZES["gpu"].scoring_shapes[0]
    assert_lowers(network.window.trace(params, state, *window))
    keys, how = (
        jax.eval_shape(lambda: jax.random.split(jax.random.key(0))),
        generation.Sampling(0.8, 5, 0.9, 10, 1),
    )
    assert_lowers(
        generation._draw.trace(network, how, params, keys, ids(4), 1, ids(model.vocab_size) > 0)
    )
    learner = object.__new__(DynamicEvaluator)
    learner.network, learner.mean = network, 1.0
    assert_lowers(
        jax.jit(learner._score_and_learn).trace(params, params, params, 0.1, 0.1, state, *window)
    )
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params)
    exported = jax.export.deserialize(
        bytearray(to_stablehlo(functools.partial(network.step, zeros), state))
    )
    assert {"cuda", "tpu"} <= set(exported.platforms) and precisions(exported.mlir_module()) == {
        "HIGHEST"
    }


def test_the_neural_cache():
    assert_lowers(
        evaluation._over_grid.trace(
            np.ones((9, 4), np.float32), ids(9), 5, ids(2), np.ones(3, np.float32)
        )
    )


def test_classifying(corpus, monkeypatch):
    setup, stage, state = prepared("classifier", corpus)
    real, traced = classifier.logits_of, []
    monkeypatch.setattr(
        classifier, "logits_of", lambda *arguments: traced.append(real.trace(*arguments)) or []
    )
    loaded = SimpleNamespace(config=setup.config, module=stage.task.model, params=state.params)
    classifier.TrainedClassifier._logits(loaded, [ids(8)], (2, 8))
    assert_lowers(*traced)


def test_translating_and_scoring_pairs(corpus):
    _, stage, (params, *_) = prepared("seq2seq", corpus)
    source = ids(2, 3), ids(2)
    assert_lowers(
        stage.task.searcher._search.trace(params, None, 0.0, *source, ids(2), beam=2, fusion=None)
    )
    assert_lowers(
        translator._log_probs.trace(stage.task.model, params, *source, ids(2, 3), ids(2, 3))
    )
