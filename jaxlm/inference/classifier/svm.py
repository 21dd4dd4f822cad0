"""A linear support vector machine for each class against the rest, all fitted together.

It is dual coordinate descent on the squared hinge loss (Hsieh et al., 2008). One visit to a row
serves every class, and the weights may be drawn towards earlier ones in place of zero.
"""

import time
from typing import Any

import numpy as np
from scipy import sparse

from jaxlm.errors import log

_TOLERANCE = 0.01  # Of the largest change to a row's multiplier in a pass.
_PASSES = range(3, 31)
_VISITS = 300_000  # Much text needs few passes.
_QUIET_SECONDS = 5


def fit_linear(
    features: Any,
    truth: np.ndarray,
    row_weights: np.ndarray,
    start: np.ndarray | None = None,
    pinned: np.ndarray | None = None,
) -> np.ndarray:
    """The (features + 1, classes) weights, whose last row has the biases; `start` has that form.

    Any rows of `features` after those of `truth` have the `pinned` scores, under a squared loss.
    """
    from scipy.linalg.blas import sger  # It is slow to import, and classifying does not need it.

    labelled, classes = truth.shape
    count = features.shape[0]
    pinned = np.zeros((0, classes), np.float32) if pinned is None else pinned
    rows = sparse.hstack([features, np.ones((count, 1), np.float32)], "csr", np.float32)
    weights = np.zeros((rows.shape[1], classes), np.float32) if start is None else start.copy()
    bounds = rows.indptr.tolist()
    slack = 1 / (2 * np.maximum(row_weights, 1e-9))
    steps = 1 / (rows.power(2).sum(axis=1) + slack)
    keeps = (1 - slack * steps).tolist()
    steps = steps.tolist()
    signs = np.where(truth, np.int8(1), np.int8(-1))
    multipliers = np.zeros((count, classes), np.float32)
    chance = np.random.default_rng(0)
    passes = int(np.clip(_VISITS // count, _PASSES[0], _PASSES[-1]))
    due = time.monotonic() + _QUIET_SECONDS
    for done in range(passes):
        before = multipliers.copy()
        for place, row in enumerate(chance.permutation(count).tolist()):
            span = slice(bounds[row], bounds[row + 1])
            columns = rows.indices[span]
            values = rows.data[span]
            block = weights.take(columns, axis=0)
            old = multipliers[row]
            scores = values @ block
            if row < labelled:
                sign = signs[row]
                new = np.maximum(keeps[row] * old + steps[row] * (1 - sign * scores), 0)
                change = (new - old) * sign
            else:
                new = keeps[row] * old + steps[row] * (pinned[row - labelled] - scores)
                change = new - old
            weights[columns] = sger(1.0, change, values, a=block.T, overwrite_a=True).T
            multipliers[row] = new
            if not place % 1024 and time.monotonic() > due:
                log.warning(f"Fitting the n-grams: {(done + place / count) / passes:.0%}")
                due = time.monotonic() + 2 * _QUIET_SECONDS
        if abs(multipliers - before).max() < _TOLERANCE:
            break
    return weights
