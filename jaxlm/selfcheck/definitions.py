"""What each op should give, worked out the slow way in float64 NumPy, so that no fault of XLA's is
on both sides.

The tests build whole models from the first six functions, which also take complex numbers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

TIME = 11
ROWS = 4
DIM = 16
VOCAB = 40
LENGTHS = np.array([4, TIME, 0, 1], np.int32)
REAL = np.arange(TIME)[:, None] < LENGTHS
TARGETS = (np.arange(TIME * ROWS, dtype=np.int32) * 7) % VOCAB
CUTOFF = 25
KEY_WORDS = np.array([12345, 67890], np.uint32)
RATE = 0.25
Array = np.ndarray


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.real.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def adaptive_log_softmax(logits: Array, cluster_logits: Array, cutoffs: Sequence[int]) -> Array:
    common, *tails = np.split(logits, cutoffs, axis=-1)
    head = log_softmax(np.concatenate([common, cluster_logits], axis=-1))
    rare = [
        head[..., [column]] + log_softmax(tail) for column, tail in enumerate(tails, cutoffs[0])
    ]
    return np.concatenate([head[..., : cutoffs[0]], *rare], axis=-1)


def lstm_cell(summed: Array, c: Array) -> tuple[Array, Array]:
    i, f, g, o = np.split(summed, 4, axis=-1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_cell(from_x: Array, from_h: Array, h: Array) -> Array:
    x_reset, x_keep, x_new = np.split(from_x, 3, axis=-1)
    h_reset, h_keep, h_new = np.split(from_h, 3, axis=-1)
    keep = sigmoid(x_keep + h_keep)
    return keep * h + (1 - keep) * np.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)


def qrnn_cell(summed: Array, c: Array, update: Array | float = 1) -> tuple[Array, Array]:
    z, f, o = np.split(summed, 3, axis=-1)
    c = c + sigmoid(f) * update * (np.tanh(z) - c)
    return sigmoid(o) * c, c


def _over_time(cell: Any, x: Array, *state: Array) -> tuple[Array, ...]:
    """The state's first array after each step, and then the last state."""
    outputs = []
    for now, real in zip(x, REAL, strict=True):
        state = tuple(
            np.where(real[:, None], new, old)
            for new, old in zip(cell(now, *state), state, strict=True)
        )
        outputs.append(state[0])
    return np.array(outputs), *state


def lstm(x: Array, h: Array, c: Array, w: Array, u: Array, b: Array) -> Any:
    return _over_time(lambda x, h, c: lstm_cell(x @ w.T + h @ u.T + b, c), x, h, c)


def gru(x: Array, h: Array, w: Array, u: Array, b: Array, hidden_b: Array) -> Any:
    return _over_time(lambda x, h: [gru_cell(x @ w.T + b, h @ u.T + hidden_b, h)], x, h)


def qrnn(x: Array, c: Array, w: Array, b: Array) -> Any:
    summed = x @ w.T + b
    cells, last = _over_time(lambda now, c: qrnn_cell(now, c)[1:], summed, c)
    return qrnn_cell(summed, cells, update=0)[0], last


def decoder(added: Array, h: Array, c: Array, values: Array, w: Array) -> Any:
    """One layer with dot attention, in which the keys are the values."""
    context = np.zeros_like(h)
    outputs = []
    for now in added:
        h, c = lstm_cell(np.concatenate([context, h], axis=2) @ w.T + now, c)
        context = (
            softmax(np.where(REAL.T[:, None], h @ values.swapaxes(1, 2), -1e30), axis=2) @ values
        )
        outputs.append(np.concatenate([h, context], axis=2))
    return np.array(outputs)


def _picked(log_probs: Array) -> tuple[Array, Array]:
    picked = log_probs[np.arange(len(TARGETS)), TARGETS]
    return picked, -picked[REAL.ravel()].mean()


def plain_softmax(x: Array, w: Array, b: Array) -> Any:
    return _picked(log_softmax(x @ w.T + b))


def adaptive_softmax(x: Array, w: Array, b: Array, cluster_w: Array, cluster_b: Array) -> Any:
    return _picked(adaptive_log_softmax(x @ w.T + b, x @ cluster_w.T + cluster_b, [CUTOFF]))


def pooling(features: Array) -> Any:
    """Concat pooling and batch-norm, of rows that are one position longer than `LENGTHS`."""
    rows = [row[: length + 1] for row, length in zip(features, LENGTHS, strict=True)]
    pooled = np.array([np.hstack([row[-1], row.max(axis=0), row.mean(axis=0)]) for row in rows])
    return (pooled - pooled.mean(axis=0)) / np.sqrt(pooled.var(axis=0) + 1e-5)


def penalties(h: Array) -> Any:
    sizes = (h**2).mean(axis=2)
    changes = (np.diff(h, axis=1) ** 2).mean(axis=2)
    return sizes[REAL.T].sum(), changes[REAL.T[:, 1:]].sum()


def cbow(vectors: Array, targets: Array, negatives: Array) -> Any:
    """With one word on each side, and the same negatives for a whole row."""
    context = (vectors[:, :-2] + vectors[:, 2:]) / 2
    noise = np.log(sigmoid(-context @ negatives[:, 0].swapaxes(1, 2))).sum(axis=2)
    return -np.log(sigmoid((context * targets).sum(axis=2))) - noise


def neural_cache(features: Array) -> Any:
    """With a window of `TIME`, over five words."""
    words = TARGETS % 5
    pasts = {now: slice(now - TIME, now) for now in range(TIME, len(features))}
    found = []
    for now, past in pasts.items():
        shares = softmax(features[past] @ features[now])
        found.append(shares @ (words[past] == words[now]))
    return np.array(found)


def dropout(weight: Array) -> Any:
    bits = np.arange(weight.size, dtype=np.uint32).reshape(weight.shape)
    for mix, word in zip((np.add, np.bitwise_xor), KEY_WORDS, strict=True):
        bits = mix(bits, word)
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
            bits = (bits ^ bits >> shift) * np.uint32(factor)
    return weight * (bits >= RATE * 2**32) / (1 - RATE)
