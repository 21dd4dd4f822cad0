"""Which path an op takes, what a run says about it, and that every public op transforms on either
path.
"""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlm.kernels import build, policy
from jaxlm.ops import dropout, softmax
from jaxlm.ops.gru import gru
from jaxlm.ops.lstm import lstm
from jaxlm.ops.qrnn import pair_with_previous, qrnn
from tests.helpers import assert_close

needs_kernels = pytest.mark.skipif(
    bool(policy.choose().off), reason="the kernels need a CPU and a C compiler"
)
KEY, TIME, DIM, UNITS = jax.random.key(0), 4, 6, 5


def public_ops(batch):
    """Each is a function of x and of a weight, with that weight's shape."""
    zeros, lengths = jnp.zeros((batch, UNITS)), np.arange(batch) % (TIME + 1)
    targets, keys = np.arange(TIME * batch) % 300, jax.random.split(KEY, batch)

    def flat(x, w):
        return x.reshape(-1, DIM), w, w[:, 0], targets

    return {
        "lstm": (
            lambda x, w: lstm(x, (zeros, zeros), w, w[:, :UNITS], w[:, 0], lengths)[0],
            4 * UNITS,
        ),
        "gru": (
            lambda x, w: gru(x, zeros, w, w[:, :UNITS], w[:, 0], w[:, 1], lengths)[0],
            3 * UNITS,
        ),
        "qrnn": (
            lambda x, w: qrnn(pair_with_previous(x, x[0], lengths)[0][..., ::2], zeros, w, w[:, 0])[
                0
            ],
            3 * UNITS,
        ),
        "cross_entropy": (
            lambda x, w: softmax.cross_entropy(*flat(x, w), 1.0 * (targets % 3)) / len(targets),
            300,
        ),
        "target_log_probs": (lambda x, w: softmax.target_log_probs(*flat(x, w)), 300),
        "wanted": (
            lambda x, w: softmax.target_log_probs(*flat(x, w), targets % 3 > 0) * (targets % 3 > 0),
            300,
        ),
        "dropouts": (
            lambda x, w: (
                dropout.locked_dropout(keys, x, 0.5)
                * dropout.embedding_dropout(KEY, dropout.weight_dropout(KEY, w, 0.2), lengths, 0.2)
            ),
            TIME + 1,
        ),
    }


@needs_kernels
# Each side of the limits on a chunk's tokens, and on which side is packed.
@pytest.mark.parametrize("batch", [3, 70])
@pytest.mark.parametrize("name", public_ops(1))
def test_public_ops_work_under_jit_grad_and_vmap_on_both_paths(name, batch, set_sizes):
    set_sizes(chunk_logits=1)
    op, rows = public_ops(batch)[name]
    random = np.random.default_rng(0)
    x, w = (
        random.normal(0, 0.5, shape).astype(np.float32)
        for shape in ((2, TIME, batch, DIM), (2, rows, DIM))
    )
    transformed = jax.jit(
        jax.vmap(jax.value_and_grad(lambda x, w: jnp.sin(op(x, w)).mean(), (0, 1)))
    )
    wanted = transformed(x, w)
    with policy.applied(policy.choose()._replace(least_work=0, fewest_rows=0)):
        assert ("jaxlm_" in transformed.lower(x, w).as_text()) == (name != "dropouts")
        assert_close(transformed(x, w), wanted)


@needs_kernels
def test_target_log_probs_has_a_gradient_at_the_size_where_its_kernel_starts():
    x, weight = (
        np.random.default_rng(0).normal(0, 0.3, (rows, 128)).astype(np.float32)
        for rows in (64, 2000)
    )
    targets, bias = np.arange(64), np.zeros(2000, np.float32)
    assert policy.use_kernel("softmax", x, weight) and not policy.use_kernel(
        "softmax", x[:47], weight
    )
    found = jax.grad(lambda *a: softmax.target_log_probs(*a, targets).sum(), (0, 1, 2))(
        x, weight, bias
    )
    wanted = jax.grad(lambda x, w, b: jnp.trace(jax.nn.log_softmax(x @ w.T + b)), (0, 1, 2))(
        x, weight, bias
    )
    assert_close(found, wanted)


@needs_kernels
def test_the_policy_says_why_it_takes_its_path(monkeypatch):
    assert str(policy.choose()) == "Kernels: C for large matrix products."
    assert "parallel.kernel is false" in str(policy.choose(False))
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no C compiler" in str(policy.choose())
    monkeypatch.setenv("JAXLM_KERNELS", "0")
    assert "JAXLM_KERNELS" in str(policy.choose())


@needs_kernels
@pytest.mark.parametrize("kernel", ["matmul", "lstm", "qrnn", "softmax", "cbow"])
def test_a_failed_compile_says_why_once(kernel, monkeypatch, caplog):
    monkeypatch.setenv("CC", "cc -include no-such-header.h")
    assert not build.build(kernel, TRIAL=1) and not build.build(kernel, TRIAL=1)
    (message,) = caplog.messages
    assert f"the {kernel} kernel did not build" in message and "no-such-header.h" in message


@needs_kernels
def test_a_kernel_whose_instructions_the_system_refuses_is_not_used(tmp_path, monkeypatch, caplog):
    (tmp_path / "refusal.h").write_text("int is_refused(void) { return 1; }\n")
    monkeypatch.setenv("CC", f"cc -include {tmp_path / 'refusal.h'}")
    assert not build.build("qrnn", THREADS=1, BFLOAT16=0, TRIAL=3)
    assert "the system does not allow its instructions" in caplog.text


@needs_kernels
def test_a_kernel_that_was_first_tried_quietly_can_then_be_used(tmp_path, monkeypatch):
    # In an empty cache, a second look would find another file.
    monkeypatch.setenv("JAXLM_CACHE", str(tmp_path))
    macros = {"THREADS": 1, "BFLOAT16": 0, "TRIAL": 2}
    assert build.build("qrnn", True, **macros) and build.build("qrnn", **macros)


@needs_kernels
def test_a_kernel_is_compiled_once_for_each_source_and_compiler_and_is_checked(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("JAXLM_CACHE", str(tmp_path))
    source = tmp_path / "answer.c"
    monkeypatch.setattr(subprocess, "run", run := mock.Mock(wraps=subprocess.run))

    def answer(*flags):
        run.reset_mock()
        command = [*build.compiler(), "-shared", "-fPIC", *flags, str(source)]
        found = build._library("answer", command).answer()
        return found, sum("-o" in call.args[0] for call in run.call_args_list)

    source.write_text('#include "answer.h"\nint answer(void) { return ANSWER; }\n')
    source.with_suffix(".h").write_text("#define ANSWER 1\n")
    with ThreadPoolExecutor(4) as pool:
        assert {found for found, _ in pool.map(lambda _: answer(), range(4))} == {1}
    assert answer() == (1, 0) and answer("-O2") == (1, 1)
    source.with_suffix(".h").write_text("#define ANSWER 2\n")
    before = set((tmp_path / "kernels").iterdir())
    assert answer() == (2, 1)
    (entry,) = set((tmp_path / "kernels").iterdir()) - before
    entry.write_bytes(entry.read_bytes()[:1000])
    assert answer() == (2, 1) and answer() == (2, 0)
    (tmp_path / "kernels").chmod(0o777)
    assert answer() == (2, 1)
