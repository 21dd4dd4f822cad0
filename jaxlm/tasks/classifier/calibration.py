"""From scores to probabilities that mean what they say (Guo et al., 2017). The arrays are (texts, classes)."""

from typing import NamedTuple

import numpy as np
from scipy import special

_BINS = 15
_PRIOR, _PRIOR_SPREAD = np.array([1.0, 0.0, 0.0]), np.array([2.0, 5.0, 5.0])  # Keeps a fit to a few easy texts finite.


class Calibration(NamedTuple):
    """logits = the network's / temperature + ngram_weight × the n-grams' scores + offset."""

    temperature: float = 1.0
    ngram_weight: float = 0.0
    offset: float = 0.0  # It matters only with several labels.

    def probabilities(self, logits: np.ndarray, ngram_scores: np.ndarray | float, multiple: bool) -> np.ndarray:
        mixed = logits.astype(np.float64) / self.temperature + self.ngram_weight * ngram_scores + self.offset
        return special.expit(mixed) if multiple else special.softmax(mixed, axis=1)


def losses(probabilities: np.ndarray, truth: np.ndarray, multiple: bool) -> np.ndarray:
    """Each text's cross-entropy."""
    right = np.where(truth, probabilities, 1 - probabilities if multiple else 1)
    return -np.log(np.maximum(right, 1e-300)).sum(axis=1)


def calibrate(
    logits: np.ndarray, ngram_scores: np.ndarray | float, truth: np.ndarray, row_weights: np.ndarray, multiple: bool
) -> Calibration:
    """The one with the least cross-entropy on these texts."""
    from scipy import optimize  # It is slow to import, and classifying does not need it.

    terms = np.broadcast_arrays(logits, ngram_scores, float(multiple))

    def named(point: np.ndarray) -> Calibration:
        return Calibration(1 / float(point[0]), float(point[1]), float(point[2]))

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, away = (
            named(point).probabilities(logits, ngram_scores, multiple),
            (point - _PRIOR) / _PRIOR_SPREAD,
        )
        slopes = row_weights[:, None] * (probabilities - truth)
        total = row_weights @ losses(probabilities, truth, multiple) + away @ away / 2
        return total, np.array([np.sum(slopes * term) for term in terms]) + away / _PRIOR_SPREAD

    bounds = [(0.01, None), (0, None), (None, None)]
    return named(optimize.minimize(cost, _PRIOR, jac=True, bounds=bounds, tol=1e-12).x)


def _likeliest(probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's highest probability, and whether that class is right."""
    return probabilities.max(axis=1), truth[np.arange(len(truth)), probabilities.argmax(axis=1)]


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between the likeliest class's probability and its accuracy, in 15 bins of equal width."""
    confidence, right = _likeliest(probabilities, truth)
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(truth))


def coverage(probabilities: np.ndarray, truth: np.ndarray) -> list[list[float]]:
    """For a range of least probabilities: that one, the share of texts that reach it, and their accuracy."""
    confidence, right = _likeliest(probabilities, truth)
    reached = ((least, confidence >= least) for least in (*np.arange(20) / 20, 0.98, 0.99))
    return [[float(least), float(some.mean()), float(right[some].mean())] for least, some in reached if some.any()]
