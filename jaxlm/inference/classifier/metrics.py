"""From scores to calibrated probabilities (Guo et al., 2017) and decisions, and how good they are.

The arrays are (texts, classes).
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxlm.inference.intervals import wilson_interval
from jaxlm.store.progress import Metrics
from jaxlm.text.datasets.labels import Labels

_BINS = 15
_THRESHOLDS = np.arange(1, 20) / 20


class Prior(NamedTuple):
    """What a calibration on a few texts stays near: 1 / temperature, n-gram weight and offset."""

    means: tuple[float, float, float] = (1.0, 0.0, 0.0)
    deviations: tuple[float, float, float] = (2.0, 5.0, 5.0)


WIDE_PRIOR = Prior()  # It only keeps a fit to a few easy texts finite.


class Calibration(NamedTuple):
    """logits = the network's / temperature + ngram_weight × the n-grams' scores + offset."""

    temperature: float = 1.0
    ngram_weight: float = 0.0
    offset: float = 0.0  # It matters only with several labels.

    def probabilities(
        self, logits: np.ndarray | None, ngram_scores: np.ndarray | float, multiple: bool
    ) -> np.ndarray:
        """Without a network, the `logits` are None."""
        mixed = self.ngram_weight * np.asarray(ngram_scores, np.float64) + self.offset
        if logits is not None:
            mixed = mixed + logits.astype(np.float64) / self.temperature
        return special.expit(mixed) if multiple else special.softmax(mixed, axis=1)


def losses(probabilities: np.ndarray, truth: np.ndarray, multiple: bool) -> np.ndarray:
    """Each text's cross-entropy."""
    right = np.where(truth, probabilities, 1 - probabilities if multiple else 1)
    return -np.log(np.maximum(right, 1e-300)).sum(axis=1)


def _mean_loss(probabilities: np.ndarray, truth: np.ndarray, multiple: bool) -> float:
    """With one label, a text whose class training never saw has no loss."""
    known = truth[:, : probabilities.shape[1]]
    counted = len(truth) if multiple else known.sum()
    return float(losses(probabilities, known, multiple).sum() / max(counted, 1))


def calibrate(
    logits: np.ndarray,
    ngram_scores: np.ndarray | float,
    truth: np.ndarray,
    row_weights: np.ndarray,
    multiple: bool,
    prior: Prior = WIDE_PRIOR,
) -> Calibration:
    """The one with the least cross-entropy on these texts."""
    from scipy import optimize  # It is slow to import, and classifying does not need it.

    terms = np.broadcast_arrays(logits, ngram_scores, float(multiple))

    def named(point: np.ndarray) -> Calibration:
        return Calibration(1 / float(point[0]), float(point[1]), float(point[2]))

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = named(point).probabilities(logits, ngram_scores, multiple)
        away = (point - prior.means) / prior.deviations
        slopes = row_weights[:, None] * (probabilities - truth)
        total = row_weights @ losses(probabilities, truth, multiple) + away @ away / 2
        return total, np.array([np.sum(slopes * term) for term in terms]) + away / prior.deviations

    bounds = [(0.01, None), (0, None), (None, None)]
    return named(optimize.minimize(cost, prior.means, jac=True, bounds=bounds, tol=1e-12).x)


def _likeliest(probabilities: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's highest probability, and whether that class is right."""
    return probabilities.max(axis=1), truth[np.arange(len(truth)), probabilities.argmax(axis=1)]


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between the likeliest class's probability and its accuracy, in 15 bins of equal
    width.
    """
    confidence, right = _likeliest(probabilities, truth)
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(truth))


def coverage(probabilities: np.ndarray, truth: np.ndarray) -> list[list[float]]:
    """For a range of least probabilities: that one, the share of texts that reach it, and their
    accuracy.
    """
    confidence, right = _likeliest(probabilities, truth)
    reached = ((least, confidence >= least) for least in (*np.arange(20) / 20, 0.98, 0.99))
    return [
        [float(least), float(some.mean()), float(right[some].mean())]
        for least, some in reached
        if some.any()
    ]


class Decision(NamedTuple):
    """What is fitted on the validation texts, to turn scores into labels."""

    calibration: Calibration
    thresholds: np.ndarray | None  # For several labels.

    @classmethod
    def of(cls, facts: Mapping[str, Any], labels: Labels) -> "Decision":
        """From a run's validation figures, or from an export's settings."""
        classes = facts.get("classes", {})
        tuned = [classes.get(name, {}).get("threshold", 0.5) for name in labels.names]
        thresholds = np.array(facts.get("thresholds") or tuned) if labels.multiple else None
        return cls(Calibration(**facts.get("calibration", {})), thresholds)

    def judged(
        self, logits: np.ndarray | None, ngram_scores: np.ndarray | float, truth: np.ndarray
    ) -> "Judged":
        """`truth` may have more classes than the model."""
        multiple = self.thresholds is not None
        known = self.calibration.probabilities(logits, ngram_scores, multiple)
        uncalibrated = known if logits is None else Calibration().probabilities(logits, 0, multiple)
        unseen = [(0, 0), (0, truth.shape[1] - known.shape[1])]
        chosen = np.pad(decide(known, self.thresholds), unseen)
        loss = _mean_loss(uncalibrated, truth, multiple)
        return Judged(np.pad(known, unseen), chosen, truth, loss)

    def as_metrics(self, names: Sequence[str]) -> Metrics:
        """The part of a validation's figures that loading needs."""
        thresholds = () if self.thresholds is None else self.thresholds.tolist()
        tuned = zip(names, thresholds, strict=False)
        classes = {name: {"threshold": threshold} for name, threshold in tuned}
        return {"calibration": self.calibration._asdict(), "classes": classes}


def decide(probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """The likeliest class; or, with thresholds, every class that reaches its own."""
    if thresholds is None:
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]
    return probabilities >= thresholds


class Judged(NamedTuple):
    """The columns are the model's classes, and then any others that the texts have."""

    probabilities: np.ndarray
    chosen: np.ndarray
    truth: np.ndarray
    loss: float  # Of the network alone, if there is one.


def f1(truth: np.ndarray, chosen: np.ndarray, row_weights: np.ndarray | None = None) -> np.ndarray:
    """Of each class."""
    weights = np.ones(len(truth)) if row_weights is None else row_weights
    labels_given = weights @ truth + weights @ chosen
    return 2 * (weights @ (truth & chosen)) / np.maximum(labels_given, 1e-30)


def tune_thresholds(
    probabilities: np.ndarray, truth: np.ndarray, row_weights: np.ndarray | None = None
) -> np.ndarray:
    """For each class, the twentieth with the best F1.

    Of equals, the nearest to the best one for all classes.
    """
    scores = np.array([f1(truth, probabilities >= least, row_weights) for least in _THRESHOLDS])
    shared = _THRESHOLDS[np.argmax(scores.mean(axis=1) - 1e-9 * np.abs(_THRESHOLDS - 0.5))]
    return _THRESHOLDS[np.argmax(scores - 1e-9 * np.abs(_THRESHOLDS - shared)[:, None], axis=0)]


def overall(truth: np.ndarray, chosen: np.ndarray) -> Metrics:
    """A text is right only if all its labels are.

    Macro F1 is over the classes that occur or are chosen.
    """
    present = (truth | chosen).any(axis=0)
    return {
        "accuracy": float((truth == chosen).all(axis=1).mean()),
        "macro_f1": float(f1(truth, chosen)[present].sum() / max(present.sum(), 1)),
        "micro_f1": float(2 * (truth & chosen).sum() / max(truth.sum() + chosen.sum(), 1)),
    }


def figures(names: Sequence[str], judged: Judged, decision: Decision) -> Metrics:
    """The first class is training's commonest. If some class has no text here, `class_coverage` is
    the share that have one.
    """
    probabilities, chosen, truth, _ = judged
    calibration, thresholds = decision
    hits = (truth & chosen).sum(axis=0)
    scores = f1(truth, chosen)
    classes = {
        name: {
            "precision": float(hits[i] / max(chosen[:, i].sum(), 1)),
            "recall": float(hits[i] / max(truth[:, i].sum(), 1)),
            "f1": float(scores[i]),
            "texts": int(truth[:, i].sum()),
        }
        for i, name in enumerate(names)
    }
    for name, threshold in zip(names, () if thresholds is None else thresholds, strict=False):
        classes[name]["threshold"] = float(threshold)
    majority = overall(truth, np.broadcast_to(np.arange(len(names)) == 0, truth.shape))
    covered = float(truth.any(axis=0).mean())
    found = overall(truth, chosen)
    return {
        "texts": len(truth),
        **found,
        "accuracy_interval": wilson_interval(found["accuracy"], len(truth)),
        **({"class_coverage": covered} if covered < 1 else {}),
        "majority": {"label": names[0], **majority},
        "classes": classes,
        "calibration_error": calibration_error(probabilities, truth),
        "calibration": calibration._asdict(),
    }
