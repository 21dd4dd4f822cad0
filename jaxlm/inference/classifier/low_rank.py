"""Letting classes that are alike share what they learn.

With hundreds of classes and a few rows of each, most of a class's own weights are noise. Keeping
only the main directions in which the classes differ removes it, as fastText's hidden layer does.
"""

from typing import Any

import numpy as np
from scipy import sparse

from jaxlm.inference.classifier.svm import Effort, fit_linear

MANY_CLASSES = 200
_RANKS = 32, 64, 128
_TRIAL_SHARE = 0.1
_MOST_TRIED = 2000  # Rows.


def fit_low_rank(
    features: Any, truth: np.ndarray, row_weights: np.ndarray, effort: Effort
) -> np.ndarray:
    """As `fit_linear`. A trial on some of the rows chooses the rank, which may be the full one."""
    order = np.random.default_rng(0).permutation(len(truth))
    tried, others = np.split(order, [min(int(_TRIAL_SHARE * len(order)), _MOST_TRIED)])
    trial = features[others], truth[others], row_weights[others]
    weights = fit_linear(*trial, effort=effort)
    directions = _main_directions(*trial)

    def right_answers(weights: np.ndarray) -> int:
        scores = features[tried] @ weights[:-1] + weights[-1]
        return truth[tried, scores.argmax(axis=1)].sum()

    by_rank = {rank: right_answers(_within(directions[:, :rank], weights)) for rank in _RANKS}
    rank = max(by_rank, key=by_rank.__getitem__)
    full = right_answers(weights)
    weights = fit_linear(features, truth, row_weights, effort=effort)
    if by_rank[rank] <= full + np.sqrt(full):  # So small a gain may be chance.
        return weights
    return _within(_main_directions(features, truth, row_weights)[:, :rank], weights)


def _main_directions(features: Any, truth: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """(classes, ranks): a level, the classes' sizes, and their mean texts' principal components."""
    from sklearn.utils.extmath import randomized_svd  # It is slow to import.

    members = sparse.csr_array(truth).T * row_weights.astype(np.float32)
    centres = (members @ features).toarray()
    centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(min=1e-12)
    centres -= centres.mean(axis=0)
    components = randomized_svd(centres, max(_RANKS), n_iter=2, random_state=0)[0]
    sizes = members.sum(axis=1)
    return np.linalg.qr(np.column_stack([np.ones_like(sizes), np.sqrt(sizes), components]))[0]


def _within(directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ directions @ directions.T
