"""N-best lists as columns of scores: which hypothesis wins under some weights, and which weights are best."""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

_GRID = {"lm": np.append(0, np.geomspace(0.01, 30, 25)), "length": np.linspace(-2, 8, 21)}
_NGRAM_RATIOS = -0.5, -0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 4  # To the network's weight.


class NbestTable:
    """Every hypothesis's features, with each utterance's together and in first-pass order."""

    def __init__(self, features: dict[str, np.ndarray], sizes: list[int]) -> None:
        self.features, self.sizes, self.starts = features, sizes, np.cumsum([0, *sizes[:-1]])

    def totals(self, weights: Mapping[str, float]) -> np.ndarray:
        return sum((weight * self.features[name] for name, weight in weights.items()), np.zeros(sum(self.sizes)))

    def winners(self, weights: Mapping[str, float]) -> np.ndarray:
        totals = self.totals(weights)
        tops = np.flatnonzero(totals == np.repeat(np.maximum.reduceat(totals, self.starts), self.sizes))
        return tops[np.searchsorted(tops, self.starts)]

    def tuned(self, weights: dict[str, float], edits: np.ndarray) -> dict[str, float]:
        """A grid over the models' weights and the length bonus, then each other weight in turn, until nothing helps.

        Only ratios matter, so the first of the list's own weights stays as it is.
        """

        def best_of(candidates: Iterable[dict[str, float]]) -> dict[str, float]:
            rounded = ({name: float(f"{value:.3g}") for name, value in change.items()} for change in candidates)
            return min((weights | change for change in ({}, *rounded)), key=lambda w: edits[self.winners(w)].sum())

        def on_grid(lm: float, length: float, ratio: float) -> dict[str, float]:
            scale = lm or 0.5
            return {"lm": lm, "length": length * scale} | ({"ngram": ratio * scale} if "ngram" in weights else {})

        others = [name for name in weights if name not in (*_GRID, "ngram")][1:]
        for _ in range(4):
            points = itertools.product(*_GRID.values(), _NGRAM_RATIOS if "ngram" in weights else [0])
            weights = best_of(itertools.starmap(on_grid, points))
            weights = best_of({"unknown": penalty * weights["lm"]} for penalty in np.linspace(0, 15, 16))
            for name in others:
                weights = best_of({name: weights[name] * factor} for factor in (0, 0.5, 0.7, 1.4, 2))
        return weights
