"""Ranking n-best lists again with a language model."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.errors import UsageError, suggestion
from jaxlm.formats.nbest import Hypothesis
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.lm.error_rates import UNITS, check_references, edits, interval
from jaxlm.tasks.lm.nbest_table import NbestTable
from jaxlm.text.batching.padding import GROUP_LINES

# The total is the weighted sum of these. Kaldi's costs enter negated, and so does the count of unknown tokens.
_FIRST_PASS = {"score": 1.0, "acoustic": 0.1, "graph": 1.0, "old_lm": 0.5}
WEIGHTS = _FIRST_PASS | {"lm": 0.5, "length": 0.0, "unknown": 0.0, "ngram": 0.1}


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
    intervals: dict[str, tuple[float, float]] | None = None  # For each, the 95% interval of after less before.

    @property
    def best(self) -> dict[str, str]:
        return {utterance: hypotheses[0].text for utterance, hypotheses in self.ranked.items()}


def checked_weights(given: Mapping[str, float], known: Collection[str]) -> Mapping[str, float]:
    for name, weight in given.items():
        if name not in known or not np.isfinite(weight):
            raise UsageError(f"the weight {name}={weight} is unknown or not finite; {suggestion(name, known)}")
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
        raise UsageError("there is a weight for an n-gram model, but no such model; name its file with --ngram")
    groups: dict[str, list[Hypothesis]] = {}
    for hypothesis in hypotheses:
        groups.setdefault(hypothesis.utterance, []).append(hypothesis)
    check_references(references, groups, tune)
    if not groups:
        return Rescored({}, {}, None)

    groups = {utterance: sorted(group, key=lambda h: h.rank or 0) for utterance, group in groups.items()}
    flat = list(itertools.chain(*groups.values()))
    features = {name: np.array([hypothesis.scores[name] for hypothesis in flat]) for name in flat[0].scores}
    lines, scored = iter(score(hypothesis.text for hypothesis in flat)), []
    while some := list(itertools.islice(lines, GROUP_LINES)):
        ours = [(line.log_prob, len(line.text.split()), -line.unknown) for line in some]
        scored.append(np.column_stack([ours, ngram(some)] if ngram else [ours]))
    features |= dict(zip(("lm", "length", "unknown", "ngram"), np.concatenate(scored).T, strict=False))
    texts = {utterance: [hypothesis.text for hypothesis in group] for utterance, group in groups.items()}
    weights = {name: float(given.get(name, WEIGHTS[name])) for name in features}
    return ranking(texts, features, weights, references, tune)


def ranking(
    texts: Mapping[str, Sequence[str]],
    features: dict[str, np.ndarray],
    weights: dict[str, float],
    references: Mapping[str, str] | None,
    tune: bool = False,
) -> Rescored:
    """`features` have an entry for each of the texts. An utterance's first text is what the change is counted from."""
    table, errors, intervals = NbestTable(features, [len(some) for some in texts.values()]), {}, {}
    for rate in UNITS if references is not None else ():
        counts, lengths = edits(list(texts.values()), [(references or {})[utterance] for utterance in texts], rate)
        weights = table.tuned(weights, counts) if tune and rate == "wer" else weights
        before, after = counts[table.starts], counts[table.winners(weights)]
        chosen = {"before": before, "after": after, "oracle": np.minimum.reduceat(counts, table.starts)}
        errors[rate] = {name: float(some.sum() / max(lengths.sum(), 1)) for name, some in chosen.items()}
        intervals[rate] = interval(after - before, lengths)
    own = {name: weight for name, weight in weights.items() if name in _FIRST_PASS}
    rows = zip(table.totals(weights).tolist(), features["lm"].tolist(), table.totals(own).tolist(), strict=True)
    ranked = {
        utterance: sorted((Ranked(text, *next(rows)) for text in some), key=lambda found: -found.total)
        for utterance, some in texts.items()
    }
    return Rescored(ranked, weights, errors or None, intervals or None)
