"""Ranking n-best lists again with a language model, and choosing the weights of their scores."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.errors import UsageError, suggestion
from jaxlm.speech.ctc_beam import TimedWord
from jaxlm.speech.nbest import Hypothesis
from jaxlm.speech.references import UNITS, check_references, edits, interval
from jaxlm.text.batching.padding import GROUP_LINES
from jaxlm.text.scores import LineScore

_GRID = {"lm": np.append(0, np.geomspace(0.01, 30, 25)), "length": np.linspace(-2, 8, 21)}
# To the network's weight.
_UNKNOWN_RATIOS = range(-4, 16), (0, -0.25, -0.5, -0.75, -1)  # The penalty, and the spelling.
_NGRAM_RATIOS = -0.5, -0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 4
# The total is the weighted sum of these. Kaldi's costs enter negated, and so does the count of
# unknown tokens. `lm` includes their spelling, so the weight of that is on top of it.
_FIRST_PASS = {"score": 1.0, "acoustic": 0.1, "graph": 1.0, "old_lm": 0.5}
WEIGHTS = _FIRST_PASS | {"lm": 0.5, "length": 0.0, "unknown": 0.0, "spelling": 0.0, "ngram": 0.1}


class NbestTable:
    """Every hypothesis's features, with each utterance's together and in first-pass order."""

    def __init__(self, features: dict[str, np.ndarray], sizes: list[int]) -> None:
        self.features = features
        self.sizes = sizes
        self.starts = np.cumsum([0, *sizes[:-1]])

    def totals(self, weights: Mapping[str, float]) -> np.ndarray:
        weighted = (weight * self.features[name] for name, weight in weights.items())
        return sum(weighted, np.zeros(sum(self.sizes)))

    def winners(self, weights: Mapping[str, float]) -> np.ndarray:
        totals = self.totals(weights)
        tops = np.flatnonzero(
            totals == np.repeat(np.maximum.reduceat(totals, self.starts), self.sizes)
        )
        return tops[np.searchsorted(tops, self.starts)]

    def tuned(self, weights: dict[str, float], edits: np.ndarray) -> dict[str, float]:
        """A grid over the models' weights and the length bonus, then each other weight in turn,
        until nothing helps.

        Only ratios matter, so the first of the list's own weights stays as it is.
        """

        def best_of(candidates: Iterable[dict[str, float]]) -> dict[str, float]:
            rounded = (
                {name: float(f"{value:.3g}") for name, value in change.items()}
                for change in candidates
            )
            tried = (weights | change for change in ({}, *rounded))
            return min(tried, key=lambda candidate: edits[self.winners(candidate)].sum())

        def on_grid(lm: float, length: float, ratio: float) -> dict[str, float]:
            scale = lm or 0.5
            return {"lm": lm, "length": length * scale} | (
                {"ngram": ratio * scale} if "ngram" in weights else {}
            )

        def for_unknown(penalty: float, ratio: float) -> dict[str, float]:
            change = {"unknown": penalty * weights["lm"], "spelling": ratio * weights["lm"]}
            return {name: value for name, value in change.items() if name in weights}

        others = [name for name in weights if name not in (*_GRID, "ngram", "spelling")][1:]
        for _ in range(4):
            points = itertools.product(
                *_GRID.values(), _NGRAM_RATIOS if "ngram" in weights else [0]
            )
            weights = best_of(itertools.starmap(on_grid, points))
            weights = best_of(itertools.starmap(for_unknown, itertools.product(*_UNKNOWN_RATIOS)))
            for name in others:
                weights = best_of(
                    {name: weights[name] * factor} for factor in (0, 0.5, 0.7, 1.4, 2)
                )
        return weights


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
    # "wer" and "cer", each with "before", "after" and "oracle".
    errors: dict[str, dict[str, float]] | None
    # For each, the 95% interval of after less before.
    intervals: dict[str, tuple[float, float]] | None = None
    words: dict[str, list[TimedWord]] | None = None  # Of each best transcript, after a CTC search.

    @property
    def best(self) -> dict[str, str]:
        return {utterance: hypotheses[0].text for utterance, hypotheses in self.ranked.items()}


def checked_weights(given: Mapping[str, float], known: Collection[str]) -> Mapping[str, float]:
    for name, weight in given.items():
        if name not in known or not np.isfinite(weight):
            raise UsageError(
                f"the weight {name}={weight} is unknown or not finite; {suggestion(name, known)}"
            )
    return given


def rescore(
    hypotheses: Sequence[Hypothesis],
    score: Callable[[Iterable[str]], Iterable[LineScore]],
    given: Mapping[str, float],
    references: Mapping[str, str] | None,
    tune: bool,
    ngram: Callable[[Sequence[LineScore]], np.ndarray] | None = None,
) -> Rescored:
    if "ngram" in checked_weights(given, WEIGHTS) and not ngram:
        raise UsageError(
            "there is a weight for an n-gram model, but no such model; name its file with --ngram"
        )
    groups: dict[str, list[Hypothesis]] = {}
    for hypothesis in hypotheses:
        groups.setdefault(hypothesis.utterance, []).append(hypothesis)
    check_references(references, groups, tune)
    if not groups:
        return Rescored({}, {}, None)

    groups = {
        utterance: sorted(group, key=lambda h: h.rank or 0) for utterance, group in groups.items()
    }
    flat = list(itertools.chain(*groups.values()))
    features = {
        name: np.array([hypothesis.scores[name] for hypothesis in flat]) for name in flat[0].scores
    }
    lines = iter(score(hypothesis.text for hypothesis in flat))
    scored = []
    while some := list(itertools.islice(lines, GROUP_LINES)):
        ours = [
            (line.log_prob, len(line.text.split()), -line.unknown, line.spelling) for line in some
        ]
        scored.append(np.column_stack([ours, ngram(some)] if ngram else [ours]))
    features |= dict(
        zip(
            ("lm", "length", "unknown", "spelling", "ngram"), np.concatenate(scored).T, strict=False
        )
    )
    texts = {
        utterance: [hypothesis.text for hypothesis in group] for utterance, group in groups.items()
    }
    weights = {name: float(given.get(name, WEIGHTS[name])) for name in features}
    return ranking(texts, features, weights, references, tune)


def ranking(
    texts: Mapping[str, Sequence[str]],
    features: dict[str, np.ndarray],
    weights: dict[str, float],
    references: Mapping[str, str] | None,
    tune: bool = False,
) -> Rescored:
    """`features` have an entry for each of the texts.

    An utterance's first text is what the change is counted from.
    """
    table = NbestTable(features, [len(some) for some in texts.values()])
    errors = {}
    intervals = {}
    for rate in UNITS if references is not None else ():
        counts, lengths = edits(
            list(texts.values()), [(references or {})[utterance] for utterance in texts], rate
        )
        weights = table.tuned(weights, counts) if tune and rate == "wer" else weights
        before = counts[table.starts]
        after = counts[table.winners(weights)]
        chosen = {
            "before": before,
            "after": after,
            "oracle": np.minimum.reduceat(counts, table.starts),
        }
        total_length = max(lengths.sum(), 1)
        errors[rate] = {name: float(some.sum() / total_length) for name, some in chosen.items()}
        intervals[rate] = interval(after - before, lengths)
    own = {name: weight for name, weight in weights.items() if name in _FIRST_PASS}
    rows = zip(
        table.totals(weights).tolist(),
        features["lm"].tolist(),
        table.totals(own).tolist(),
        strict=True,
    )
    ranked = {}
    for utterance, own_texts in texts.items():
        unsorted = [Ranked(text, *next(rows)) for text in own_texts]
        ranked[utterance] = sorted(unsorted, key=lambda found: -found.total)
    return Rescored(ranked, weights, errors or None, intervals or None)
