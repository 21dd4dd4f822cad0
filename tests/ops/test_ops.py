import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

from jaxlm.ops import arrays, softmax
from jaxlm.ops.lstm import lstm
from jaxlm.ops.neural_cache import cache_probs
from jaxlm.ops.softmax import Softmax
from tests.helpers import assert_close
from tests.reference.awd import next_log_probs


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def test_the_lstm_alone_works_under_jit_grad_and_vmap():
    x, h, c, *weights = normal((2, 4, 3, 5), (3, 2), (3, 2), (8, 5), (8, 2), (8,))
    layer = jax.jit(lambda x, h, c: lstm(x, (h, c), *weights, jnp.array([4, 2, 0])))
    check_grads(layer, (x[0], h, c), order=1, modes=["rev"], eps=1e-3)
    gradient = jax.grad(lambda x: layer(x, h, c)[0].sum())
    assert_close(jax.vmap(gradient)(x)[1], gradient(x[1]))


def test_fading_sums_are_the_same_in_turn_and_as_a_tree():
    given = normal((3, 2), (7, 3, 2), (7, 3, 2))
    assert_close(jax.jit(arrays._as_tree)(*given), arrays._in_turn(*given))


def test_the_loss_never_holds_all_the_logits():
    tokens, vocab = 8192, 100_000
    shapes = [
        jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((tokens, 8), (vocab, 8), (vocab,))
    ]
    gradient = jax.grad(
        lambda *a: softmax.cross_entropy(*a, jnp.zeros(tokens, int), jnp.ones(tokens)), (0, 1, 2)
    )
    assert (
        jax.jit(gradient).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
        < 4 * tokens * vocab / 5
    )


def test_the_adaptive_softmax_sums_to_one_and_matches_the_reference_at_wikitext103_size():
    vocab, cutoffs = 267_735, (2800, 20_000, 76_000)
    x, *weights = normal((7, 4), (vocab, 4), (vocab,), (3, 4), (3,))
    names = ("embedding", "softmax_bias", "cluster_weight", "cluster_bias")
    wide = dict(zip(names, map(np.float64, weights), strict=True))
    wanted = np.array([next_log_probs(wide, h, cutoffs) for h in x])
    targets = np.array([vocab - 1, 0, 76_000, 2799, 2800, 75_999, 20_000])
    log_probs = jax.jit(lambda *w: Softmax(*w, cutoffs).log_probs(x))(*weights)
    assert_close(np.exp(np.float64(log_probs)).sum(axis=1), np.ones(7), 1e-4)
    assert_close(log_probs, wanted, 1e-4)
    picked = jax.jit(lambda *w: Softmax(*w, cutoffs).target_log_probs(x, targets))(*weights)
    assert_close(picked, wanted[np.arange(7), targets], 1e-4)


def test_the_cache_matches_its_definition():
    (features,), targets = normal((12, 3)), np.array([-1, -1, 0, 1, 0, 2, 1, 1, 0, 2, 2, 1])
    wanted = [-1]
    for t in range(3, 12):
        past = np.arange(max(t - 4, 2), t)
        weights = np.exp(0.7 * np.float64(features[past]) @ features[t])
        wanted.append(weights[targets[past] == targets[t]].sum() / weights.sum())
    assert_close(cache_probs(features, targets, 2, 4, 0.7), np.array(wanted))
