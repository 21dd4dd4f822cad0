"""The wrapper around cuDNN's LSTM.

JAX's reference implementation stands in for the call, which needs a card.
"""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import rnn
from jax.interpreters import mlir

from jaxlm.kernels import policy
from jaxlm.kernels.platforms import products_in
from jaxlm.models.cells import LSTM
from jaxlm.ops import cudnn_trial
from jaxlm.ops.dropout import Noise
from jaxlm.ops.lstm import lstm
from jaxlm.runs.setup import Setup
from jaxlm.training.devices import Devices
from jaxlm.training.runner import Runner, place_shard
from tests.helpers import PLAIN_LM, assert_close, tiny

SCAN = policy.Policy("this is a test")
CUDNN = SCAN._replace(cudnn=True)


@jax.custom_vjp
def littered(x, real):
    """Leaves NaN in the gradient of padding."""
    return x


littered.defvjp(lambda x, real: (x, real), lambda real, d_x: (jnp.where(real, d_x, jnp.nan), None))


def reference(x, h, c, packed, lengths, *shape):
    """Harsher than cuDNN: padding gets NaN, and an empty row spoils everything."""
    dim, units, layers, dropout, both_ways, _ = shape
    assert packed.shape == (rnn.get_num_params_in_lstm(dim, units, layers, both_ways),)
    real = (jnp.arange(x.shape[1]) < lengths[:, None])[..., None]
    weights = rnn.unpack_lstm_weights(packed, dim, units, layers, both_ways)
    y, h, c = rnn.lstm_ref(
        littered(x, real), h, c, *weights, lengths, dim, units, layers, dropout, both_ways
    )
    return jnp.where(real & (lengths > 0).all(), y, jnp.nan), h, c


@pytest.fixture
def gpu(monkeypatch):
    """A function that puts something in the place of the cuDNN call."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    return lambda call: monkeypatch.setattr(rnn, "lstm", call)


def test_two_windows_with_weight_dropout_and_padding_match_the_scan(gpu):
    gpu(call := mock.Mock(wraps=reference))
    random, layer = np.random.default_rng(0), LSTM(3, weight_dropout=0.5)
    shapes = (2, 4, 4, 5), (4, 3), (4, 3), (12, 5), (12, 3), (12,)
    x, h, c, *weights = (random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes)
    params = dict(zip(("input_weight", "hidden_weight", "bias"), weights, strict=True))

    def loss(params, x, state):
        def window(state, now):
            return layer.apply(
                {"params": params}, *now, state, Noise(jax.random.key(1), jnp.arange(4))
            )[::-1]

        results = jax.lax.scan(window, state, (x, jnp.array([[4, 2, 0, 0], [1, 0, 3, 0]])))
        return sum(jnp.sin(result + 1).sum() for result in jax.tree.leaves(results)), results

    def run(kernels):
        with policy.applied(kernels):
            return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(params, x, (h, c))

    wanted = run(SCAN)
    assert not call.called
    found = gradients, (last, _) = run(CUDNN)
    assert call.called and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
    assert_close(found, wanted)
    assert 0.2 < np.mean(gradients[0]["hidden_weight"] == 0) < 0.8
    np.testing.assert_array_equal([part[3] for part in last], [h[3], c[3]])


def test_a_run_tries_it_and_then_trains_with_it_but_evaluates_with_the_scan(gpu, corpus, caplog):
    gpu(call := mock.Mock(wraps=reference))
    setup = Setup(
        tiny("awd", corpus, parallel__cudnn=True, train__precision="tensorfloat32", **PLAIN_LM)
    )
    assert call.called and not caplog.messages and str(setup.kernels).startswith("Kernels: cuDNN")
    with setup.tracing():
        runner = Runner(setup.plan().stages[0], setup.settings, Devices())
        state, shard = (
            runner.state_shapes(),
            place_shard(runner.devices, runner.stage.task.train_batches(0), 0),
        )
        runner.set_carry()
        call.reset_mock()
        runner.evaluate.step.trace(state.params, runner.carry, shard, None)
        assert not call.called
        runner.compiled.trace(state, runner.carry, shard, runner._inputs(1, 1, 0.9, 1))
        assert call.call_args.args[-1] == "high"


def blind_to_lengths(x, h, c, packed, lengths, *shape):
    return reference(x, h, c, packed, jnp.full_like(lengths, x.shape[1]), *shape)


def without_the_states_gradient(x, h, c, *others):
    return reference(x, h, jax.lax.stop_gradient(c), *others)


@pytest.mark.parametrize(
    ("call", "precision", "reason"),
    [
        (blind_to_lengths, "float32", "differs from the scan by"),
        (without_the_states_gradient, "tensorfloat32", "differs from the scan by"),
        (
            lambda x, h, c, *_: (jnp.nan * x[..., :1] * h[0, :, None], h, c),
            "float32",
            "differs from the scan by nan",
        ),
        (
            mock.Mock(side_effect=RuntimeError("no library\nat all")),
            "float32",
            "failed (RuntimeError: no library)",
        ),
        (reference, "bfloat16", "cannot take bfloat16"),
    ],
)
def test_it_falls_back_with_one_line(call, precision, reason, gpu, caplog):
    gpu(call)
    assert cudnn_trial.with_cudnn(SCAN, precision) == SCAN
    (message,) = caplog.messages
    assert reason in message and message.endswith("Using jaxlm's own LSTM.") and "\n" not in message


def test_it_falls_back_without_a_gpu(monkeypatch, caplog):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert cudnn_trial.with_cudnn(SCAN, "float32") == SCAN and "needs an NVIDIA GPU" in caplog.text


@pytest.mark.parametrize("precision", ["float32", "tensorfloat32"])
def test_the_real_call_lowers_for_cuda(precision, monkeypatch, request):
    """Only the library's two answers are made up: how much scratch space it needs, and its
    descriptor.
    """
    library, bindings = mock.Mock(**{"build_rnn_descriptor.return_value": b"made up"}), rnn.gpu_rnn
    monkeypatch.setattr(
        bindings, "compute_rnn_workspace_reserve_space_sizes", lambda *_: (8, 8), raising=False
    )
    for primitive, rule in (
        (rnn.rnn_fwd_p, bindings.cudnn_rnn_lowering),
        (rnn.rnn_bwd_p, bindings.cudnn_rnn_bwd_lowering),
    ):
        mlir.register_lowering(
            primitive, functools.partial(rule.func, library, *rule.args[1:]), "cuda"
        )
        request.addfinalizer(functools.partial(mlir.register_lowering, primitive, rule, "cuda"))

    def loss(x, h, *weights):
        return lstm(x, (h, h), *weights, jnp.array([4, 0]))[0].sum()

    arrays = [np.zeros(shape, np.float32) for shape in ((4, 2, 5), (2, 3), (12, 5), (12, 3), (12,))]
    with policy.applied(CUDNN), products_in(precision):
        text = (
            jax.jit(jax.grad(loss, range(5)))
            .trace(*arrays)
            .lower(lowering_platforms=("cuda",))
            .as_text()
        )
    assert text.count("custom_call @cudnn_rnn") == 2 and "stablehlo.while" not in text
    descriptors = {call.args[:8] for call in library.build_rnn_descriptor.call_args_list}
    assert descriptors == {(5, 3, 1, 2, 4, 0.0, False, precision == "tensorfloat32")}
