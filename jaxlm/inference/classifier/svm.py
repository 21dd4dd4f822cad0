"""A linear support vector machine for each class against the rest, all fitted together.

It is dual coordinate descent on the squared hinge loss (Hsieh et al., 2008), a batch of rows at a
time. One visit to a row serves every class, where LIBLINEAR would read the rows again for each.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

# The bias is the weight of a constant feature. A larger one would make a batch's rows too alike.
BIAS_FEATURE = 0.2
_MOST_PASSES = 12
_FEWEST_BATCHES = 16


class Effort(NamedTuple):
    """How near the solver goes to the best weights. Many rows or classes need few passes."""

    tolerance: float  # A score that is this near to its aim is left alone, which saves work.
    visits: int  # To rows, over all passes,
    scores: int  # and likewise to their classes.
    fewest_passes: int


THOROUGH = Effort(0.01, 300_000, 30_000_000, 3)
QUICK = Effort(0.1, 30_000, 2_300_000, 1)


def fit_linear(
    features: Any,
    truth: np.ndarray,
    row_weights: np.ndarray,
    start: np.ndarray | None = None,
    pinned: np.ndarray | None = None,
    effort: Effort = THOROUGH,
) -> np.ndarray:
    """The (features + 1, classes) weights, whose last row has the biases.

    Args:
        features: A sparse float32 array, with a row for each text.
        truth: (texts, classes).
        row_weights: How much each row counts. All are over 0.
        start: The weights to stay near. By default, those that give every text the mean target.
        pinned: Scores for any rows after those of `truth`, to be kept under a squared loss.
        effort: How long to work.
    """
    count = features.shape[0]
    classes = truth.shape[1]
    targets = np.where(truth, np.int8(1), np.int8(-1))
    if start is None:
        weights = np.zeros((features.shape[1] + 1, classes), np.float32)
        weights[-1] = 2 * np.einsum("i,ij", row_weights, truth) / row_weights.sum() - 1
    else:
        weights = start.copy()
    if pinned is not None:
        targets = np.concatenate([targets, pinned])
    slacks = (0.5 / row_weights[:, None]).astype(np.float32)
    multipliers = np.zeros((count, classes), np.float32)

    def learn(rows: np.ndarray, pace: float) -> None:
        batch = features[rows]
        old = multipliers[rows]
        wanted = targets[rows]
        slack = slacks[rows]
        errors = wanted - (batch @ weights[:-1] + weights[-1]) - slack * old
        changes = errors / (1 + slack)
        changes *= abs(errors) > effort.tolerance
        # A score that is beyond its margin is not pulled back to it.
        is_beyond = ((old + changes) * wanted < 0) & (rows < len(truth))[:, None]
        changes = np.where(is_beyond, -old, changes)

        # Rows that are alike would overshoot together, so each class takes the best step for all.
        moves = _sparse_columns(changes) @ batch
        moved = np.arange(classes).repeat(np.diff(moves.indptr))
        bias_moves = BIAS_FEATURE * changes.sum(axis=0)
        curvature = np.bincount(moved, moves.data**2, classes) + bias_moves**2
        curvature += (slack * changes**2).sum(axis=0)
        best = (errors * changes).sum(axis=0) / np.maximum(curvature, 1e-30)
        steps = (pace * best.clip(max=1)).astype(np.float32)
        multipliers[rows] = old + steps * changes
        np.add.at(weights.ravel(), moves.indices * classes + moved, moves.data * steps[moved])
        weights[-1] += BIAS_FEATURE * steps * bias_moves

    # The more classes there are, the fewer rows of a batch pull on the same weights.
    size = np.clip(3 * classes, 32, 256)
    batches = min(max(count // size, _FEWEST_BATCHES), count)
    affordable = min(effort.visits, effort.scores / classes) / count
    passes = int(np.clip(round(affordable), effort.fewest_passes, _MOST_PASSES))
    chance = np.random.default_rng(0)
    order = [np.array_split(chance.permutation(count), batches) for _ in range(passes)]
    visits = [rows for one_pass in order for rows in one_pass]
    shown = tqdm(visits, "Fitting the n-grams", leave=False, delay=2, disable=None)
    for done, rows in enumerate(shown):
        # The steps shrink through the last pass, so that no batch has the last word.
        learn(rows, min((len(visits) - done) / batches, 1))
    return weights


def _sparse_columns(array: np.ndarray) -> Any:
    """Its transpose as a sparse array. This is quicker than SciPy's own conversion."""
    height, width = array.shape
    flat = array.T.ravel()
    places = np.flatnonzero(flat != 0)
    bounds = places.searchsorted(np.arange(width + 1) * height).astype(np.int32)
    columns = (places % height).astype(np.int32)
    return sparse.csr_array((flat[places], columns, bounds), (width, height))
