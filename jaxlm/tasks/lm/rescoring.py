"""Ranking n-best lists again with a language model, and counting the errors that are left."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.errors import UsageError, log, suggestion
from jaxlm.formats.nbest import Hypothesis
from jaxlm.tasks.common.scores import LineScore
from jaxlm.text.tokenizers.rules import normalise

# The total is the weighted sum of these. Kaldi's costs enter negated, and so does the count of unknown tokens.
WEIGHTS = {"score": 1.0, "acoustic": 0.1, "graph": 1.0, "old_lm": 0.5, "lm": 0.5, "length": 0.0, "unknown": 0.0}
_GRID = {"lm": np.append(0, np.geomspace(0.01, 30, 25)), "length": np.linspace(-2, 8, 21)}


class Ranked(NamedTuple):
    """A hypothesis with its scores."""

    text: str
    total: float
    log_prob: float  # The language model's.
    first_pass: float  # The weighted sum of the list's own scores.


@dataclasses.dataclass(frozen=True)
class Rescored:
    ranked: dict[str, list[Ranked]]  # Each utterance's hypotheses, best first.
    weights: dict[str, float]
    errors: dict[str, dict[str, float]] | None  # "wer" and "cer", each with "before", "after" and "oracle".

    @property
    def best(self) -> dict[str, str]:
        return {utterance: hypotheses[0].text for utterance, hypotheses in self.ranked.items()}


def rescore(
    hypotheses: Sequence[Hypothesis],
    score: Callable[[Iterable[str]], Iterable[LineScore]],
    given: Mapping[str, float],
    references: Mapping[str, str] | None,
    tune: bool,
) -> Rescored:
    for name, weight in given.items():
        if name not in WEIGHTS or not np.isfinite(weight):
            raise UsageError(f"the weight {name}={weight} is unknown or not finite; {suggestion(name, WEIGHTS)}")
    groups: dict[str, list[Hypothesis]] = {}
    for hypothesis in hypotheses:
        groups.setdefault(hypothesis.utterance, []).append(hypothesis)
    if tune and references is None:
        raise UsageError("tuning needs references; give them with --references")
    if references is not None and (missing := [utterance for utterance in groups if utterance not in references]):
        raise UsageError(
            f"the references lack {missing[0]} ({len(missing):,} in all); add a line `{missing[0]} its words`"
        )
    if extra := [utterance for utterance in references or () if utterance not in groups]:
        shown = ", ".join(repr(str(utterance)[:40]) for utterance in extra[:5]) + ", …" * (len(extra) > 5)
        log.warning(f"Warning: references that match no utterance are left out: {shown} ({len(extra):,} in all).")
    if not groups:
        return Rescored({}, {}, None)

    flat = [hypothesis for group in groups.values() for hypothesis in sorted(group, key=lambda h: h.rank or 0)]
    features = {name: np.array([hypothesis.scores[name] for hypothesis in flat]) for name in flat[0].scores}
    scored = np.array([(line.log_prob, len(line.text.split()), -line.unknown) for line in score(h.text for h in flat)])
    features |= dict(zip(("lm", "length", "unknown"), scored.T, strict=True))
    table = _Table(features, [len(group) for group in groups.values()])
    weights = {name: float(given.get(name, WEIGHTS[name])) for name in features}

    errors = None
    if references is not None:
        counts = {name: _edits(flat, references, units) for name, units in (("wer", str.split), ("cer", _characters))}
        weights = table.tuned(weights, counts["wer"][0]) if tune else weights
        errors = {name: table.error_rates(weights, *counted) for name, counted in counts.items()}
    totals, first_pass = table.totals(weights), table.totals({name: weights[name] for name in flat[0].scores})
    ranked: dict[str, list[Ranked]] = {utterance: [] for utterance in groups}
    for i in np.argsort(-totals, kind="stable"):
        figures = (float(values[i]) for values in (totals, features["lm"], first_pass))
        ranked[flat[i].utterance].append(Ranked(flat[i].text, *figures))
    return Rescored(ranked, weights, errors)


def _characters(text: str) -> str:
    return " ".join(text.split())


def _edits(
    hypotheses: Sequence[Hypothesis], references: Mapping[str, str], units: Callable[[str], Sequence[str]]
) -> tuple[np.ndarray, int]:
    """Each hypothesis's edit distance from its reference, and the references' total length."""
    from rapidfuzz.distance import Levenshtein

    truth = {h.utterance: units(normalise(references[h.utterance])) for h in hypotheses}
    edits = [Levenshtein.distance(truth[h.utterance], units(normalise(h.text))) for h in hypotheses]
    return np.array(edits), max(sum(map(len, truth.values())), 1)


class _Table:
    """Every hypothesis's features, with each utterance's together and in first-pass order."""

    def __init__(self, features: dict[str, np.ndarray], sizes: list[int]) -> None:
        self.features, self.sizes, self.starts = features, sizes, np.cumsum([0, *sizes[:-1]])

    def totals(self, weights: Mapping[str, float]) -> np.ndarray:
        return sum((weight * self.features[name] for name, weight in weights.items()), np.zeros(sum(self.sizes)))

    def winners(self, weights: Mapping[str, float]) -> np.ndarray:
        totals = self.totals(weights)
        tops = np.flatnonzero(totals == np.repeat(np.maximum.reduceat(totals, self.starts), self.sizes))
        return tops[np.searchsorted(tops, self.starts)]

    def error_rates(self, weights: Mapping[str, float], edits: np.ndarray, length: int) -> dict[str, float]:
        oracle = np.minimum.reduceat(edits, self.starts)
        chosen = {"before": edits[self.starts], "after": edits[self.winners(weights)], "oracle": oracle}
        return {name: float(counts.sum() / length) for name, counts in chosen.items()}

    def tuned(self, weights: dict[str, float], edits: np.ndarray) -> dict[str, float]:
        """A grid over the model's weight and the length bonus, then each other weight in turn, until nothing helps.

        Only ratios matter, so the first of the list's own weights stays as it is.
        """

        def best_of(candidates: Iterable[dict[str, float]]) -> dict[str, float]:
            rounded = ({name: float(f"{value:.3g}") for name, value in change.items()} for change in candidates)
            return min((weights | change for change in ({}, *rounded)), key=lambda w: edits[self.winners(w)].sum())

        others = [name for name in weights if name not in _GRID][1:]
        for _ in range(4):
            pairs = itertools.product(*_GRID.values())
            weights = best_of({"lm": lm, "length": length * (lm or 0.5)} for lm, length in pairs)
            weights = best_of({"unknown": penalty * weights["lm"]} for penalty in np.linspace(0, 15, 16))
            for name in others:
                weights = best_of({name: weights[name] * factor} for factor in (0, 0.5, 0.7, 1.4, 2))
        return weights
