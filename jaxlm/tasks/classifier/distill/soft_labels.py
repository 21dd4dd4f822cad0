"""The linear classifier on a teacher's vectors, whose probabilities a student learns.

Vectors have unit length.
"""

import warnings

import numpy as np
from scipy import special

from jaxlm.inference.classifier.metrics import Calibration, calibrate, losses

_NEIGHBOURS = 10
_ROUNDS = 4
_OWN_SHARE = 0.2
# Unlabelled texts. Finding their neighbours takes time by the square of this.
_MOST_SPREAD = 20_000


def fit_head(
    vectors: np.ndarray,
    truth: np.ndarray,
    row_weights: np.ndarray,
    multiple: bool,
    strength: float = 30,
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression: (dim, classes) weights, and the biases.

    A class that every text has, or none, is settled.
    """
    from sklearn.linear_model import LogisticRegression

    weights = np.zeros((vectors.shape[1], truth.shape[1]), np.float32)
    biases = np.where(truth[0], 10.0, -10.0)
    varied = np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))
    problems = (
        [([index], truth[:, index]) for index in varied]
        if multiple
        else [(list(varied), truth.argmax(axis=1))]
    )
    for classes, targets in problems if len(varied) else ():
        # One that stops short of converging is still a good one.
        with warnings.catch_warnings(action="ignore"):
            # Heavier rows equal a weaker penalty, whose own setting scikit-learn is replacing.
            fitted = LogisticRegression().fit(vectors, targets, strength * row_weights)
        # For two classes it fits only their difference.
        signs = np.array([-0.5, 0.5]) if len(classes) == 2 else 1
        weights[:, classes] = fitted.coef_.T * signs
        biases[classes] = fitted.intercept_ * signs
    return weights, biases.astype(np.float32)


def fit_head_with_unlabelled(
    labelled: np.ndarray, truth: np.ndarray, row_weights: np.ndarray, unlabelled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For one label a text.

    Labels spread among near texts (Zhou et al., 2004), and the head is fitted to them all.
    """
    weights, biases = fit_head(labelled, truth, row_weights, False)
    unlabelled = unlabelled[:: len(unlabelled) // (_MOST_SPREAD + 1) + 1]
    every = np.r_[labelled, unlabelled]
    most = min(_NEIGHBOURS, len(labelled) - 1)
    blocks = np.array_split(unlabelled, len(unlabelled) // 200 + 1)
    nearest_by_block = []
    for block in blocks:
        nearest_first = np.argpartition(-block @ every.T, most, axis=1)
        nearest_by_block.append(nearest_first[:, : most + 1].copy())
    nearest = np.concatenate(nearest_by_block)
    spread = first = special.softmax(unlabelled @ weights + biases, axis=1)
    for _ in range(_ROUNDS):
        known = np.r_[truth, spread]
        around = sum(known[column] for column in nearest.T)
        spread = _OWN_SHARE * first + (1 - _OWN_SHARE) * around / (most + 1)
    # Keeps a class from swallowing its neighbours.
    spread *= row_weights @ truth / spread.sum(axis=0)
    guessed = np.eye(truth.shape[1], dtype=bool)[spread.argmax(axis=1)]
    confidence = spread.max(axis=1) / spread.sum(axis=1)
    return fit_head(
        every, np.r_[truth, guessed], np.r_[row_weights, confidence], False, strength=10
    )


def mix_if_ngrams_lead(
    head_scores: np.ndarray,
    ngram_scores: np.ndarray,
    truth: np.ndarray,
    row_weights: np.ndarray,
    multiple: bool,
) -> Calibration | None:
    """The best mix of the two on these validation texts, or None if the head alone is as good as
    the n-grams alone.
    """

    def loss_alone(scores: np.ndarray) -> float:
        fitted = calibrate(np.zeros(1), scores, truth, row_weights, multiple)
        return row_weights @ losses(
            fitted.probabilities(np.zeros(1), scores, multiple), truth, multiple
        )

    if loss_alone(head_scores) <= loss_alone(ngram_scores):
        return None
    return calibrate(head_scores, ngram_scores, truth, row_weights, multiple)
