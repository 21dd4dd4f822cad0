"""Each op on every device, beside its definition on the CPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlm.kernels.platforms import products_in
from jaxlm.kernels.policy import Policy, applied
from jaxlm.ops import arrays, cbow, decoder, dropout, gru, lstm, penalties, pooling, qrnn, softmax
from jaxlm.ops.cudnn_trial import largest_gap
from jaxlm.ops.neural_cache import cache_probs
from jaxlm.selfcheck import definitions as defined
from jaxlm.selfcheck.definitions import DIM, LENGTHS, REAL, ROWS, TARGETS, TIME, VOCAB
from jaxlm.training.devices import AXIS, Devices

TOLERANCE = 1e-4  # Float32 is well within this, and a product that was rounded to TF32 is not.
_NUDGE = 1e-6
_STEPS = (TIME, ROWS, DIM)
_STATE = (ROWS, DIM)
_FLAT = (TIME * ROWS, DIM)
_OUTPUT = _FLAT, (VOCAB, DIM), (VOCAB,)
_SHARES = np.float32(REAL.ravel() / REAL.sum())


class Case(NamedTuple):
    op: Callable[..., Any]
    definition: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]
    has_kernel: bool = False
    has_gradient: bool = True


def _decoder(added: Array, h: Array, c: Array, values: Array, w: Array) -> Array:
    memory = decoder.Memory(values, values, jnp.asarray(REAL.T))
    state = decoder.State((h,), (c,), jnp.zeros_like(h))
    return decoder.decode(decoder.Weights((w,), None), memory, state, (added,), ())


def _softmax(x: Array, w: Array, b: Array) -> tuple[Array, Array]:
    given = x, w, b, jnp.asarray(TARGETS)
    return softmax.target_log_probs(*given), softmax.cross_entropy(*given, jnp.asarray(_SHARES))


def _adaptive_softmax(x: Array, w: Array, b: Array, cluster_w: Array, cluster_b: Array) -> Any:
    layer = softmax.Softmax(w, b, cluster_w, cluster_b, (defined.CUTOFF,))
    targets = jnp.asarray(TARGETS)
    return layer.target_log_probs(x, targets), layer.cross_entropy(x, targets, jnp.asarray(_SHARES))


def _pooling(features: Array) -> Array:
    pooled = pooling.concat_pool(features, jnp.asarray(LENGTHS + 1))
    return pooling.batch_norm(pooled, jnp.ones(ROWS, bool), pooled[0], pooled[0], None)[0]


def _cbow(vectors: Array, targets: Array, negatives: Array) -> Array:
    reach = jnp.ones(targets.shape[:2], jnp.int32)
    return cbow.negative_sampling(cbow.contexts(vectors, reach, reach, True), targets, negatives)


def _loop(x: Array) -> Array:
    """Only the first three turns matter, but the compiler cannot know that."""
    needed = jnp.where(jnp.isfinite(x[0, 0]), 3, 0)

    def add_row(at: Array, total: Array) -> Array:
        return total + (at < 3) * x[at]

    return arrays.repeat_at_least(needed, len(x), add_row, jnp.zeros(x.shape[1]))


def _gated(gates: int) -> tuple[tuple[int, ...], ...]:
    return (gates * DIM, DIM), (gates * DIM, DIM), (gates * DIM,)


CASES = {
    "product": Case(
        lambda x, w: arrays.linear(x, w), lambda x, w: x @ w.T, ((64, 128), (96, 128)), True
    ),
    "LSTM": Case(
        lambda x, h, c, w, u, b: lstm.lstm(x, (h, c), w, u, b, jnp.asarray(LENGTHS)),
        defined.lstm,
        (_STEPS, _STATE, _STATE, *_gated(4)),
        True,
    ),
    "GRU": Case(
        lambda x, h, w, u, b, hidden_b: gru.gru(x, h, w, u, b, hidden_b, jnp.asarray(LENGTHS)),
        defined.gru,
        (_STEPS, _STATE, *_gated(3), (3 * DIM,)),
    ),
    "QRNN": Case(
        lambda x, c, w, b: qrnn.qrnn(x, c, w, b, jnp.asarray(LENGTHS)),
        defined.qrnn,
        (_STEPS, _STATE, *_gated(3)[1:]),
        True,
    ),
    "attention decoder": Case(
        _decoder,
        defined.decoder,
        (
            (TIME, ROWS, 1, 4 * DIM),
            (ROWS, 1, DIM),
            (ROWS, 1, DIM),
            (ROWS, TIME, DIM),
            (4 * DIM, 2 * DIM),
        ),
    ),
    "softmax": Case(_softmax, defined.plain_softmax, _OUTPUT, True),
    "adaptive softmax": Case(
        _adaptive_softmax, defined.adaptive_softmax, (*_OUTPUT, (1, DIM), (1,))
    ),
    "pooling and batch-norm": Case(_pooling, defined.pooling, ((ROWS, TIME + 1, DIM),)),
    "penalties": Case(
        lambda h: [
            f(h, jnp.asarray(REAL.T))
            for f in (penalties.activation_penalty, penalties.temporal_penalty)
        ],
        defined.penalties,
        ((ROWS, TIME, DIM),),
    ),
    "CBOW": Case(
        _cbow, defined.cbow, ((ROWS, TIME + 2, DIM), (ROWS, TIME, DIM), (ROWS, 1, 5, DIM))
    ),
    "neural cache": Case(
        lambda x: cache_probs(x, jnp.asarray(TARGETS % 5), TIME, TIME, 1.0),
        defined.neural_cache,
        (_FLAT,),
    ),
    "dropout": Case(
        lambda w: dropout.weight_dropout(
            jax.random.wrap_key_data(jnp.asarray(defined.KEY_WORDS)), w, defined.RATE
        ),
        defined.dropout,
        (_FLAT,),
    ),
    "shortened loop": Case(_loop, lambda x: x[:3].sum(axis=0), ((TIME, DIM),), has_gradient=False),
    "mean over devices": Case(
        lambda x: jax.lax.pmean(x, AXIS), lambda x: x, (_FLAT,), has_gradient=False
    ),
}


def gaps(case: Case, kernels: Policy) -> dict[str, float]:
    """How far the worst device's values and gradients are from the definition's, as a share of
    their size.
    """
    random = np.random.default_rng(0)
    inputs = [random.normal(0, 0.3, shape).astype(np.float32) for shape in case.shapes]
    wide = [x.astype(float) for x in inputs]
    wanted = jax.tree.leaves(case.definition(*wide))
    weights = [random.normal(size=np.shape(x)).astype(np.float32) for x in wanted]

    def total(results: Any) -> Any:
        pairs = zip(jax.tree.leaves(results), weights, strict=True)
        return sum((x * weight).sum() for x, weight in pairs)

    def slope(place: int, direction: np.ndarray) -> float:
        ends = (
            [*wide[:place], wide[place] + by * direction, *wide[place + 1 :]]
            for by in (_NUDGE, -_NUDGE)
        )
        up, down = (total(case.definition(*end)) for end in ends)
        return (up - down) / (2 * _NUDGE)

    def scored(inputs: list[Array]) -> tuple[Array, Any]:
        values = case.op(*inputs)
        return total(values), values

    @products_in("float32")
    def step(inputs: list[Array], *unused: None) -> tuple[None, Any, None]:
        gradients, values = (
            jax.grad(scored, has_aux=True)(inputs) if case.has_gradient else ([], case.op(*inputs))
        )
        return None, jax.tree.map(lambda x: x[None], (jax.tree.leaves(values), gradients)), None

    devices = Devices()
    with applied(kernels):
        compiled = devices.compile(step, donate=False)
        _, results, _ = compiled(devices.replicate(inputs), None, None, None)
    values, gradients = devices.gather(results, devices.count)
    found = {"values": largest_gap(values, wanted)}
    off = []
    # A slope in a random direction is about as large as the gradient's norm.
    for place, each in enumerate(gradients):
        direction = random.normal(size=each.shape[1:])
        each = each.reshape(devices.count, -1)
        gap = np.abs(each @ direction.ravel() - slope(place, direction)).max()
        off.append(gap / np.linalg.norm(each[0]))
    return found | ({"gradients": float(np.max(off))} if off else {})
