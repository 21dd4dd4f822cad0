"""How far a measured accuracy may be from the true one."""

import math
import statistics

_Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(accuracy: float, count: float) -> list[float]:
    """At 95% confidence. SciPy's takes only whole counts, and so no ties that score a half."""
    pull = _Z**2 / count
    middle = (accuracy + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return [max(middle - reach, 0.0), min(middle + reach, 1.0)]
