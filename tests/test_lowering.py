"""Each task's functions are lowered for GPUs and TPUs, which takes no such device.

Nothing is compiled.
"""

import functools
import re

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from jaxlm.backends.jax import classifier
from jaxlm.backends.jax.language_model import JaxPredictor
from jaxlm.backends.jax.translator import JaxTranslator
from jaxlm.inference.translator.beam import Hypotheses
from jaxlm.kernels import policy
from jaxlm.kernels.platforms import SIZES
from jaxlm.runs.evaluating import language_model as evaluation
from jaxlm.runs.evaluating.dynamic import DynamicEvaluator
from jaxlm.runs.exporting.other_tools import to_stablehlo
from jaxlm.runs.setup import Setup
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
    setup, stage, (params, *_) = prepared(name, corpus)
    network = JaxPredictor(setup.config, stage.task.processor.vocabulary, {})
    state, window = network.initial_state(2), (ids(2, 3), ids(2, 3), ids(2))
    assert network.rows == SIZES["gpu"].scoring_shape[0]
    assert_lowers(network.window.trace(params, state, *window))
    assert_lowers(network.step.trace(params, state, ids(2)))
    own_state = network.module.initial_state(2)
    learner = object.__new__(DynamicEvaluator)
    learner.network, learner.mean = network, 1.0
    assert_lowers(
        jax.jit(learner._score_and_learn).trace(
            params, params, params, 0.1, 0.1, own_state, *window
        )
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
    setup, _, state = prepared("classifier", corpus)
    real, traced = classifier.logits_of, []
    monkeypatch.setattr(
        classifier, "logits_of", lambda *arguments: traced.append(real.trace(*arguments)) or []
    )
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state.params)
    classifier.JaxClassifier(setup.config, zeros["embedding"], zeros).logits([ids(8)])
    assert_lowers(*traced)


def test_translating_and_scoring_pairs(corpus):
    setup, stage, (params, *_) = prepared("seq2seq", corpus)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), params)
    backend = JaxTranslator(setup.config, stage.task.searcher.processors.target.vocabulary, zeros)
    encoding = backend.encode_batch.trace(params, ids(2, 3), ids(2), beam=2)
    assert_lowers(encoding)
    for count in (3, None):
        given = Hypotheses(*[ids(4)] * 4)
        assert_lowers(backend.step_batch.trace(params, encoding.out_info, given, count=count))
