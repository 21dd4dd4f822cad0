"""The C kernels against the plain ops, at sizes that leave ragged edges in every tile, panel, block
and chunk.
"""

import graphlib
import platform
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlm
from jaxlm.kernels import fused, policy
from jaxlm.kernels.build import build, compiler
from jaxlm.kernels.word_vectors import sgd_step
from jaxlm.ops import softmax
from jaxlm.ops.arrays import linear
from jaxlm.ops.lstm import lstm, projected_lstm
from jaxlm.ops.qrnn import qrnn
from tests.helpers import ROOT, assert_close, curve, tiny

SOURCES = ROOT / "jaxlm/kernels/csrc"


@pytest.fixture(autouse=True)
def _at_any_size():
    if (chosen := policy.choose()).off:
        pytest.skip(chosen.off)
    with policy.applied(chosen._replace(least_work=0, fewest_rows=0)):
        assert all(
            policy.use_kernel(name, *normal((1, 1), (1, 1)))
            for name in ("matmul", "lstm", "qrnn", "softmax")
        )
        yield


def at_any_size(monkeypatch):
    choose = policy.choose
    monkeypatch.setattr(
        policy, "choose", lambda *a, **k: choose(*a, **k)._replace(least_work=0, fewest_rows=0)
    )


def normal(*shapes, scale=1.0):
    random = np.random.default_rng(0)
    return [random.normal(0, scale, shape).astype(np.float32) for shape in shapes]


def assert_same_both_ways(function, *arguments, tolerance=1e-4):
    """In its results, and in their pull-back of random cotangents."""

    @jax.jit
    def with_gradients(*arguments):
        results, pull_back = jax.vjp(function, *arguments)
        return results, pull_back(jax.tree.map(lambda x: normal(x.shape)[0], results))

    assert "jaxlm_" in with_gradients.lower(*arguments).as_text()
    found = with_gradients(*arguments)
    with policy.applied(policy.choose(False)):
        assert "jaxlm_" not in with_gradients.lower(*arguments).as_text()
        assert_close(found, with_gradients(*arguments), tolerance)


@pytest.mark.parametrize(("rows", "dim", "out"), [(1, 1, 1), (103, 300, 531), (272, 17, 64)])
def test_linear(rows, dim, out):
    assert_same_both_ways(linear, *normal((rows, dim), (out, dim)))


@pytest.mark.parametrize(("time", "batch", "units"), [(1, 1, 1), (5, 11, 83), (3, 8, 270)])
def test_the_lstm_with_padded_rows(time, batch, units):
    lengths = (np.arange(batch) + time) % (time + 1)
    shapes = (
        (time, batch, 3),
        (batch, units),
        (batch, units),
        (4 * units, 3),
        (4 * units, units),
        (4 * units,),
    )
    assert_same_both_ways(
        lambda x, h, c, *w: lstm(x, (h, c), *w, lengths), *normal(*shapes, scale=0.3)
    )


@pytest.mark.parametrize(("time", "batch", "units"), [(1, 1, 1), (5, 11, 83)])
def test_the_lstm_with_scales_for_its_state(time, batch, units):
    lengths = (np.arange(batch) + time) % (time + 1)
    state_shapes = (batch, units), (batch, units)
    weight_shapes = (4 * units, units), (4 * units,)
    shapes = (time, batch, 4 * units), (time, batch, units), *state_shapes, *weight_shapes
    assert_same_both_ways(
        lambda inputs, scales, h, c, *w: projected_lstm(inputs, (h, c), *w, lengths, scales),
        *normal(*shapes, scale=0.3),
    )


@pytest.mark.parametrize(("time", "batch", "units"), [(1, 1, 1), (5, 11, 83)])
def test_the_qrnn_with_padded_rows(time, batch, units):
    lengths = (np.arange(batch) + time) % (time + 1)
    shapes = (time, batch, 3), (batch, units), (3 * units, 3), (3 * units,)
    assert_same_both_ways(lambda *arguments: qrnn(*arguments, lengths), *normal(*shapes))


@pytest.mark.parametrize(
    ("tokens", "words", "dim"), [(1, 1, 1), (150, 523, 70), (700, 9001, 5), (250, 300, 150)]
)
def test_the_softmax_with_uncounted_tokens(tokens, words, dim):
    x, weight, bias, counted = normal((tokens, dim), (words, dim), (words,), (tokens,))
    targets, counted = (
        np.random.default_rng(0).integers(words, size=tokens),
        counted * (np.arange(tokens) < 0.9 * tokens),
    )
    assert_same_both_ways(
        lambda *a: softmax.cross_entropy(*a, targets, counted) / tokens,
        x,
        weight,
        bias,
        tolerance=2e-5,
    )
    wanted = jax.nn.log_softmax(x @ weight.T + bias)[np.arange(tokens), targets]
    assert_close(softmax.target_log_probs(x, weight, bias, targets), wanted)


@pytest.fixture
def _bfloat16():
    if not policy.choose(precision="bfloat16").bfloat16:
        pytest.skip("this processor has no bfloat16 products")


@pytest.mark.usefixtures("_bfloat16")
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (103, 301, 531), (8, 512, 17)])
def test_bfloat16_products_round_only_their_operands(rows, depth, columns):
    a, b = normal((rows, depth), (depth, columns))
    wanted = np.matmul(*(x.astype(jnp.bfloat16).astype(float) for x in (a, b)))
    with policy.applied(policy.current()._replace(bfloat16=True)):
        assert_close(
            [fused.matmul(a, b), fused.matmul(a.T, b.T, True, True)], [wanted, wanted], 1e-4
        )


@pytest.mark.usefixtures("_bfloat16")
@pytest.mark.parametrize(
    ("tokens", "words", "dim"), [(1, 1, 1), (151, 523, 71), (700, 9001, 5), (600, 300, 290)]
)
def test_the_softmax_and_the_lstm_in_bfloat16_are_near_float32(tokens, words, dim):
    x, weight, bias, *recurrent = normal(
        (tokens, dim), (words, dim), (words,), (4 * dim, dim), (4 * dim,), scale=0.2
    )
    targets = np.random.default_rng(0).integers(words, size=tokens)

    def loss(x, weight, bias, gate_weight, gate_bias):
        outputs, _ = lstm(jnp.stack([x, -x, x]), (x, x), gate_weight, gate_weight / 2, gate_bias)
        return softmax.cross_entropy(outputs.sum(axis=0), weight, bias, targets, jnp.ones(tokens))

    with_gradients = jax.jit(jax.value_and_grad(loss, range(5)))
    wanted = jax.tree.leaves(with_gradients(x, weight, bias, *recurrent))
    with policy.applied(policy.current()._replace(bfloat16=True)):
        found = jax.tree.leaves(with_gradients(x, weight, bias, *recurrent))
    for mine, exact in zip(found, wanted, strict=True):
        assert np.abs(mine - exact).max() <= 0.02 * np.abs(exact).max() + 1e-6


@pytest.mark.usefixtures("_bfloat16")
def test_training_with_bfloat16_products_follows_float32(trained, corpus, tmp_path, monkeypatch):
    built, build = set(), policy.build
    at_any_size(monkeypatch)
    monkeypatch.setattr(
        policy,
        "build",
        lambda file, *a, **k: built.add((file, k["BFLOAT16"])) or build(file, *a, **k),
    )
    jaxlm.train(tiny("awd", corpus, train__precision="bfloat16"), tmp_path)
    assert built >= {(kernel, rounded) for kernel in ("lstm", "softmax") for rounded in (0, 1)}
    assert_close(curve(tmp_path), curve(trained("awd")), 0.02)


def test_large_logits_stay_finite_and_nan_is_passed_on():
    x, weight = normal((4, 3), (300, 3), scale=100)
    bias, targets = jnp.zeros(300).at[:250].set(-1e9), np.arange(250, 254)
    assert_close(
        softmax.target_log_probs(x, weight, bias, targets),
        jax.nn.log_softmax(x @ weight.T + bias)[np.arange(4), targets],
    )
    assert not jax.grad(softmax.cross_entropy, 1)(x, weight, bias, targets, jnp.ones(4))[:250].any()
    x[1] = np.nan
    assert np.isnan(softmax.target_log_probs(x, weight, bias, targets)).tolist() == [
        False,
        True,
        False,
        False,
    ]


def test_they_work_under_vmap():
    x, h, *weights = normal((2, 4, 3, 5), (3, 2), (8, 5), (8, 2), (8,))
    gradient = jax.grad(lambda x: lstm(x, (h, h), *weights)[0].sum())
    assert_close(jax.jit(jax.vmap(gradient))(x)[1], jax.jit(gradient)(x[1]))


def softmax_operands(**changes):
    x, weight, bias = normal((6, 4), (9, 4), (9,))
    return list(
        (
            {"x": x, "weight": weight, "bias": bias, "ids": np.arange(6), "counted": np.ones(6)}
            | changes
        ).values()
    )


@pytest.mark.parametrize(
    ("function", "operands"),
    [
        (
            softmax.cross_entropy,
            softmax_operands(x=normal((2, 3, 4))[0], ids=np.zeros((2, 3), int)),
        ),
        (softmax.cross_entropy, softmax_operands(x=normal((6, 3))[0])),
        (softmax.cross_entropy, softmax_operands(bias=normal((1,))[0])),
        (softmax.cross_entropy, softmax_operands(ids=np.arange(5))),
        (softmax.cross_entropy, softmax_operands(ids=np.ones(6, np.float32))),
        (jax.grad(softmax.cross_entropy), softmax_operands(counted=np.float32(1))),
        (linear, normal((3, 4), (5, 6))),
        (linear, normal((6, 4), (5, 6))),
        (
            lambda x, h, *weights: lstm(x, (h, h), *weights),
            normal((2, 3, 4), (1, 5), (20, 4), (20, 5), (20,)),
        ),
        (
            lambda x, h, *weights: lstm(x, (h, h), *weights),
            normal((2, 3, 4), (3, 5), (16, 4), (20, 5), (20,)),
        ),
        (
            lambda x, h, *weights: lstm(x, (h, h), *weights),
            normal((2, 3, 4), (3, 5), (20, 4), (20, 5), (5,)),
        ),
        (qrnn, normal((2, 3, 4), (3, 6), (15, 4), (15,))),
        (qrnn, normal((2, 3, 4), (3, 5), (15, 4), (1,))),
    ],
)
def test_an_operand_of_the_wrong_shape_or_type_never_reaches_the_c(function, operands):
    with pytest.raises(ValueError, match=r"kernel needs|has the shape"):
        function(*operands)


@pytest.mark.parametrize("wrong", [-1, 9])
def test_an_id_out_of_range_is_refused_unless_it_does_not_count(wrong):
    ids = np.array([0, wrong, 2, 3, 4, 5])
    for function in (softmax.cross_entropy, jax.grad(softmax.cross_entropy)):
        assert np.isfinite(
            function(*softmax_operands(ids=ids, counted=np.float32(ids != wrong)))
        ).all()
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="out of range"):
            np.asarray(function(*softmax_operands(ids=ids)))


@pytest.mark.parametrize("name", ["ids", "before", "after", "negatives", "starts", "members"])
def test_the_cbow_kernel_refuses_a_wrong_shape_id_or_reach(name):
    def step(**changes):
        given = arrays | changes
        bags = given["starts"], given["members"]
        options = {"rate": 0.1, "max_repeats": 0, "clip": 0, "scale": 1, "noise_weight": 1}
        found = sgd_step(params, given, bags, mean=True, skip_gram=False, **options)
        return jax.block_until_ready(found)

    params = dict(zip(["embedding", "output", "ngrams"], normal(*[(9, 8)] * 3), strict=True))
    shapes = {"ids": (2, 8), "before": (2, 4), "after": (2, 4), "negatives": (2, 2, 3)}
    arrays = {key: np.ones(shape, np.int32) for key, shape in shapes.items()}
    arrays |= {"starts": np.arange(10, dtype=np.int32), "members": np.ones(9, np.int32)}
    assert build("cbow", DIM=8) and np.isfinite(step()[1])
    for wrong in (-1, 3 if name in ("before", "after") else 9):
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="out of range"):
            step(**{name: arrays[name] * wrong})
    with pytest.raises(ValueError, match="kernel needs"):
        step(**{name: np.ones((2, 3, *arrays[name].shape[2:]), np.int32)})


@pytest.mark.parametrize("header", sorted(path.name for path in SOURCES.glob("*.h")))
def test_each_header_compiles_alone_so_none_depends_on_what_includes_it(header):
    macros = ["-DTHREADS=1", "-DDIM=8", "-DBFLOAT16=0"]
    if header in ("bfloat16.h", "amx.h"):
        if platform.machine() != "x86_64":
            pytest.skip("these are for x86 processors")
        macros[2:] = ["-DBFLOAT16=1", "-march=sapphirerapids"]
    flags = ["-fsyntax-only", "-Werror=implicit-function-declaration", "-I", jax.ffi.include_dir()]
    command = [*compiler(), *flags, *macros, "-x", "c", SOURCES / header]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_headers_include_each_other_with_no_cycle():
    includes = {
        path.name: re.findall(r'#include "(\w+\.h)"', path.read_text())
        for path in SOURCES.iterdir()
    }
    assert next(graphlib.TopologicalSorter(includes).static_order()) == "kernels.h"
