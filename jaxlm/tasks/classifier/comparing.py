"""Two classifiers on the same texts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

Answers = Sequence[frozenset[str]]  # Each text's labels.


def _f1_by_class(truth: Answers, given: Answers) -> dict[str, float]:
    hits = Counter(name for true, own in zip(truth, given, strict=True) for name in true & own)
    sizes = Counter(name for labels in (*truth, *given) for name in labels)
    return {name: 2 * hits[name] / size for name, size in sizes.items()}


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
    now = _f1_by_class(truth, new)
    before = _f1_by_class(truth, old)
    texts = Counter(name for labels in truth for name in labels)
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
