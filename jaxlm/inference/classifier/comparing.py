"""Two classifiers on the same texts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxlm.inference.classifier.metrics import f1

Answers = Sequence[frozenset[str]]  # Each text's labels.


def _marks(answers: Answers, names: Sequence[str]) -> np.ndarray:
    """(texts, classes)."""
    return np.array([[name in labels for name in names] for labels in answers], bool)


def compare(truth: Answers, new: Answers, old: Answers) -> dict[str, Any]:
    """The 95% interval is Agresti and Min's (2005), for a difference of paired shares."""
    is_right, was_right = (
        np.array([true == own for true, own in zip(truth, given, strict=True)])
        for given in (new, old)
    )
    mended = int((is_right & ~was_right).sum())
    broken = int((was_right & ~is_right).sum())
    count = len(truth) + 2
    middle = (mended - broken) / count
    reach = special.ndtri(0.975) * np.sqrt(mended + broken + 1 - count * middle**2) / count
    texts = Counter(name for labels in truth for name in labels)
    names = list(texts)
    now, before = (
        dict(zip(names, f1(_marks(truth, names), _marks(given, names)).tolist(), strict=True))
        for given in (new, old)
    )
    worse = sorted((now[name] - before[name], name) for name in texts if now[name] < before[name])
    return {
        "old_accuracy": float(was_right.mean()),
        "change": (mended - broken) / len(truth),
        "interval": [float(max(middle - reach, -1)), float(min(middle + reach, 1))],
        "mended": mended,
        "broken": broken,
        "worse": {
            name: {"f1": now[name], "old_f1": before[name], "texts": texts[name]}
            for _, name in worse
        },
    }
