"""Decisions from probabilities, and how good they are. The arrays are (texts, classes)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.store.progress import Metrics
from jaxlm.tasks.classifier.calibration import Calibration

_THRESHOLDS = np.arange(1, 20) / 20


class Decision(NamedTuple):
    """What is fitted on the validation texts, to turn scores into labels."""

    calibration: Calibration
    thresholds: np.ndarray | None  # For several labels.


def decide(probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """The likeliest class; or, with thresholds, every class that reaches its own."""
    if thresholds is None:
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]
    return probabilities >= thresholds


def f1(truth: np.ndarray, chosen: np.ndarray, axis: int | None = 0) -> np.ndarray:
    return 2 * (truth & chosen).sum(axis=axis) / np.maximum(truth.sum(axis=axis) + chosen.sum(axis=axis), 1)


def tune_thresholds(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each class, the twentieth with the best F1. Of equals, the nearest to the best one for all classes."""
    scores = np.array([f1(truth, probabilities >= threshold) for threshold in _THRESHOLDS])
    shared = _THRESHOLDS[np.argmax(scores.mean(axis=1) - 1e-9 * np.abs(_THRESHOLDS - 0.5))]
    return _THRESHOLDS[np.argmax(scores - 1e-9 * np.abs(_THRESHOLDS - shared)[:, None], axis=0)]


def overall(truth: np.ndarray, chosen: np.ndarray) -> Metrics:
    """A text is right only if all its labels are. Macro F1 is over the classes that occur or are chosen."""
    present = (truth | chosen).any(axis=0)
    return {
        "accuracy": float((truth == chosen).all(axis=1).mean()),
        "macro_f1": float(f1(truth, chosen)[present].sum() / max(present.sum(), 1)),
        "micro_f1": float(f1(truth, chosen, None)),
    }


def figures(names: Sequence[str], truth: np.ndarray, chosen: np.ndarray, thresholds: np.ndarray | None) -> Metrics:
    """The first class is training's commonest."""
    hits, scores = (truth & chosen).sum(axis=0), f1(truth, chosen)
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
    return overall(truth, chosen) | {"majority": {"label": names[0], **majority}, "classes": classes}
