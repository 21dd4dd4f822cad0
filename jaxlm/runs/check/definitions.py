"""What each op should give, worked out the slow way in float64 NumPy, so that no fault of XLA's is on both sides."""

import itertools
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, softmax

TIME, ROWS, DIM, VOCAB = 11, 4, 16, 40
LENGTHS = np.array([4, TIME, 0, 1], np.int32)
REAL = np.arange(TIME)[:, None] < LENGTHS
TARGETS = (np.arange(TIME * ROWS, dtype=np.int32) * 7) % VOCAB
CUTOFF, KEY_WORDS, RATE = 25, np.array([12345, 67890], np.uint32), 0.25
Array = np.ndarray


def _over_time(cell: Any, x: Array, *state: Array) -> tuple[Array, ...]:
    """The state's first array after each step, and then the last state."""
    outputs = []
    for now, real in zip(x, REAL, strict=True):
        state = tuple(np.where(real[:, None], new, old) for new, old in zip(cell(now, *state), state, strict=True))
        outputs.append(state[0])
    return np.array(outputs), *state


def _lstm_gates(summed: Array, c: Array) -> tuple[Array, Array]:
    i, f, g, o = np.split(summed, 4, axis=-1)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def lstm(x: Array, h: Array, c: Array, w: Array, u: Array, b: Array) -> Any:
    return _over_time(lambda x, h, c: _lstm_gates(x @ w.T + h @ u.T + b, c), x, h, c)


def gru(x: Array, h: Array, w: Array, u: Array, b: Array, hidden_b: Array) -> Any:
    def cell(x: Array, h: Array) -> tuple[Array]:
        seen, kept = np.split(x @ w.T + b, 3, axis=1), np.split(h @ u.T + hidden_b, 3, axis=1)
        reset, keep = expit(seen[0] + kept[0]), expit(seen[1] + kept[1])
        return (keep * h + (1 - keep) * np.tanh(seen[2] + reset * kept[2]),)

    return _over_time(cell, x, h)


def qrnn(x: Array, c: Array, w: Array, b: Array) -> Any:
    gates = np.stack(np.split(x @ w.T + b, 3, axis=2), axis=1)
    cells, last = _over_time(lambda now, c: (c + expit(now[1]) * (np.tanh(now[0]) - c),), gates, c)
    return expit(gates[:, 2]) * cells, last


def decoder(added: Array, h: Array, c: Array, values: Array, w: Array) -> Any:
    """One layer with dot attention, in which the keys are the values."""
    context, outputs = np.zeros_like(h), []
    for now in added:
        h, c = _lstm_gates(np.concatenate([context, h], axis=2) @ w.T + now, c)
        context = softmax(np.where(REAL.T[:, None], h @ values.swapaxes(1, 2), -1e30), axis=2) @ values
        outputs.append(np.concatenate([h, context], axis=2))
    return np.array(outputs)


def _picked(log_probs: Array) -> tuple[Array, Array]:
    picked = log_probs[np.arange(len(TARGETS)), TARGETS]
    return picked, -picked[REAL.ravel()].mean()


def plain_softmax(x: Array, w: Array, b: Array) -> Any:
    return _picked(log_softmax(x @ w.T + b, axis=1))


def adaptive_softmax(x: Array, w: Array, b: Array, cluster_w: Array, cluster_b: Array) -> Any:
    logits = x @ w.T + b
    head = log_softmax(np.hstack([logits[:, :CUTOFF], x @ cluster_w.T + cluster_b]), axis=1)
    return _picked(np.hstack([head[:, :-1], head[:, -1:] + log_softmax(logits[:, CUTOFF:], axis=1)]))


def likeliest(x: Array, w: Array, b: Array) -> Any:
    """The best three words but for word 0, and then that one."""
    log_probs = log_softmax(x @ w.T + b, axis=1)
    words = np.pad(1 + np.argsort(-log_probs[:, 1:])[:, :3], [(0, 0), (0, 1)])
    return words, np.take_along_axis(log_probs, words, axis=1)


def beam_search(table: Array) -> Any:
    """The score of every line of up to two words, from a table of what follows what. The last word starts and ends."""
    end = len(table) - 1
    lines = (line for length in range(3) for line in itertools.product(range(end), repeat=length))
    return -np.sort([-table[[end, *line], [*line, end]].sum() for line in lines])


def top_p(logits: Array) -> Any:
    """The probabilities of the fewest words that hold a half."""
    each = softmax(logits)
    kept = each * [each[each > one].sum() < 0.5 for one in each]
    return kept / kept.sum()


def pooling(features: Array) -> Any:
    """Concat pooling and batch-norm, of rows that are one position longer than `LENGTHS`."""
    rows = [row[: length + 1] for row, length in zip(features, LENGTHS, strict=True)]
    pooled = np.array([np.hstack([row[-1], row.max(axis=0), row.mean(axis=0)]) for row in rows])
    return (pooled - pooled.mean(axis=0)) / np.sqrt(pooled.var(axis=0) + 1e-5)


def penalties(h: Array) -> Any:
    return (h**2).mean(axis=2)[REAL.T].sum(), (np.diff(h, axis=1) ** 2).mean(axis=2)[REAL.T[:, 1:]].sum()


def cbow(vectors: Array, targets: Array, negatives: Array) -> Any:
    """With one word on each side, and the same negatives for a whole row."""
    context = (vectors[:, :-2] + vectors[:, 2:]) / 2
    noise = np.log(expit(-context @ negatives[:, 0].swapaxes(1, 2))).sum(axis=2)
    return -np.log(expit((context * targets).sum(axis=2))) - noise


def neural_cache(features: Array) -> Any:
    """With a window of `TIME`, over five words."""
    words, pasts = TARGETS % 5, {now: slice(now - TIME, now) for now in range(TIME, len(features))}
    return np.array([softmax(features[past] @ features[t]) @ (words[past] == words[t]) for t, past in pasts.items()])


def dropout(weight: Array) -> Any:
    bits = np.arange(weight.size, dtype=np.uint32).reshape(weight.shape)
    for mix, word in zip((np.add, np.bitwise_xor), KEY_WORDS, strict=True):
        bits = mix(bits, word)
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
            bits = (bits ^ bits >> shift) * np.uint32(factor)
    return weight * (bits >= RATE * 2**32) / (1 - RATE)
