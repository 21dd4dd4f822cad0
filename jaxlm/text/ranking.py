"""Finding the highest of many values, without sorting them all."""

import numpy as np


def highest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest, best first. Equal values stay in their order."""
    count = min(count, len(values))
    least = np.partition(values, -count)[-count] if count else np.inf
    places = np.flatnonzero(values >= least)
    return places[np.argsort(-values[places], kind="stable")[:count]]
