"""The lowest probability at which labels are right often enough, with a guarantee.

Thresholds are tested from high to low until one fails (Angelopoulos et al., 2021). That is done
from five starting points, each at 99%, so that the result holds with 95% confidence.
"""

from typing import Any

import numpy as np
from scipy import special

from jaxlm.errors import UsageError, log

_RISK = 0.01
_STARTS = (0.05, 0.2, 0.4, 0.6, 0.8)  # Shares of the texts.
_MULTIPLES = 1.1 ** np.arange(1, 150)


def check_precision(precision: float | None) -> None:
    if precision is not None and not 0 < precision < 1:
        raise UsageError(f"the precision is {precision}, but must be between 0 and 1, such as 0.95")


def _is_shown(right: Any, routed: Any, precision: float) -> np.ndarray:
    """Whether so many would seldom be right, if the truth were no better than `precision`."""
    return (right > 0) & (special.betainc(right, routed - right + 1, precision) <= _RISK)


def find_threshold(
    probabilities: np.ndarray, chosen: np.ndarray, truth: np.ndarray, precision: float
) -> dict[str, Any]:
    """A text is routed if a label reaches the threshold, and right if all those that do are."""
    best, best_wrong = (
        np.sort(np.where(marks, probabilities, -1).max(axis=1))
        for marks in (chosen, chosen & ~truth)
    )
    count = len(best)
    thresholds = np.unique(np.floor(best[best >= 0] * 1e6) / 1e6)[::-1]
    routed = count - best.searchsorted(thresholds)
    right = routed - (count - best_wrong.searchsorted(thresholds))
    passes = _is_shown(right, routed, precision)
    fewest = np.log(_RISK) / np.log(precision)
    reached = []
    for share in _STARTS:
        first = int(routed.searchsorted(max(share * count, fewest)))
        run = int(np.logical_and.accumulate(passes[first:]).sum())
        reached += [first + run - 1] * bool(run)
    if reached:
        last = max(reached)
        found = {"threshold": float(thresholds[last]), "share": float(routed[last] / count)}
        return found | {"routed_accuracy": float(right[last] / routed[last])}
    likely = routed >= _STARTS[0] * count
    sizes = _MULTIPLES[:, None]
    would_pass = _is_shown(sizes * right[likely], sizes * routed[likely], precision).any(axis=1)
    needed = None
    advice = "even the surest texts fall short, so lower it or label more"
    if would_pass.any():
        needed = int(float(f"{count * _MULTIPLES[would_pass.argmax()] + 5:.2g}"))
        advice = f"about {needed:,} are needed, if they are like these"
    log.warning(f"{count:,} texts cannot show a precision of {precision:g}: {advice}.")
    return {"threshold": None, "share": 0.0, "texts_needed": needed}
