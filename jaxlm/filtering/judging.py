"""A document's score, and whether it is kept."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import UsageError, suggestion
from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.text.records.writing.texts import Answer

_DIGITS = 6  # Significant ones. Any more would depend on the machine.
_USUAL_PROBABILITY = 0.5
_LEAST = {"perplexity": 1, "bits_per_byte": 0}  # No text has a lower score.


@dataclasses.dataclass(frozen=True)
class Rule:
    """What to keep. `filter_corpus` describes the fields."""

    min_perplexity: float | None = None
    max_perplexity: float | None = None
    min_bits_per_byte: float | None = None
    max_bits_per_byte: float | None = None
    keep: float | tuple[float, float] | None = None
    label: str | None = None
    min_probability: float | None = None
    annotate: bool = False

    def __post_init__(self) -> None:
        ways = len(self.limits) + (self.keep is not None) + (self.min_probability is not None)
        if ways > 1 or not (ways or self.annotate or self.label is not None):
            raise UsageError(
                "say what to keep in just one way: with --keep, with --label, or with limits such "
                "as --max-bits-per-byte or --max-perplexity; or give only --annotate"
            )
        for score, (floor, ceiling) in self.limits.items():
            name = score.replace("_", "-")
            if not ceiling > _LEAST[score]:
                raise UsageError(
                    f"--max-{name} is {ceiling}, but no text is under that; "
                    f"give a number over {_LEAST[score]}"
                )
            if not floor < ceiling:
                raise UsageError(f"--min-{name} is {floor}, but must be under --max-{name}")
        shares = [("--keep", share) for share in self.band or ()]
        for flag, share in [*shares, ("--min-probability", self.min_probability or 0)]:
            if not 0 <= share <= 1:
                raise UsageError(f"{flag} is {share}, but must be from 0 to 1, such as 0.3")
        if self.band and (len(self.band) != 2 or self.band[0] > self.band[1]):
            raise UsageError("--keep takes one share, or two with the smaller first, as 0.05:0.5")

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The floor and the ceiling of any score that has either."""
        given = {
            "perplexity": (self.min_perplexity, self.max_perplexity),
            "bits_per_byte": (self.min_bits_per_byte, self.max_bits_per_byte),
        }
        return {
            score: (floor or 0, math.inf if ceiling is None else ceiling)
            for score, (floor, ceiling) in given.items()
            if floor is not None or ceiling is not None
        }

    @property
    def band(self) -> tuple[float, ...] | None:
        """The shares of the ranked corpus at which `keep` starts and stops."""
        if self.keep is None:
            return None
        return tuple(self.keep) if isinstance(self.keep, Sequence) else (0, self.keep)


class Verdict(NamedTuple):
    values: list[Any]  # One for each of the judge's names. They are None if there is no text.
    unrepeated: float = 1  # The share of the text that repeats no earlier line or sentence.
    fault: str = ""

    def as_answer(self) -> Answer:
        return Answer(self.values, ["" if value is None else str(value) for value in self.values])


class Costs(NamedTuple):
    """Some records' scores, where lower is better. NaN is no score, and passes no test."""

    at_floor: np.ndarray  # With nothing charged for a line or sentence that is repeated.
    at_ceiling: np.ndarray


class Judge:
    """It is pickled for each worker, with its models."""

    def __init__(self, model: Any, general: Any, rule: Rule) -> None:
        self.model = model
        self.general = general
        self.rule = rule
        self.is_classifier = isinstance(model, Classifier)
        if self.is_classifier:
            self._check_classifier()
            self.names = ["probability"] if rule.label else ["predicted_label", "probability"]
        else:
            self._check_language_models()
            self.names = ["perplexity", "bits_per_byte"]
            self.names += ["bits_per_byte_difference"] if general else []
        self.types = {name: str if name == "predicted_label" else float for name in self.names}
        # The value that records are ranked by, and 1 if lower is better or -1 if higher is.
        self.ranked_by = next(iter(rule.limits), self.names[-1])
        self.sign = -1 if self.is_classifier else 1

    def _check_classifier(self) -> None:
        label = self.rule.label
        if self.general or self.rule.limits or (label is None and not self.rule.annotate):
            raise UsageError("a classifier filters by --label, and has no perplexity or --against")
        if label is not None and label not in self.model.labels:
            raise UsageError(
                f"the classifier has no label {label}; {suggestion(label, self.model.labels)}"
            )

    def _check_language_models(self) -> None:
        if not all(
            isinstance(one, LanguageModel) for one in (self.model, self.general or self.model)
        ):
            raise UsageError("only a language model or a classifier can filter; give such a run")
        if self.rule.label is not None or self.rule.min_probability is not None:
            raise UsageError("a language model has no labels; use --keep or --max-bits-per-byte")
        if self.general and self.rule.limits:
            raise UsageError("--against ranks the records; use it with --keep or --annotate")

    def costs(self, verdicts: Sequence[Verdict]) -> Costs:
        """A model reads each line from a fresh start, and so cannot see that one is repeated."""
        column = self.names.index(self.ranked_by)
        costs = self.sign * np.array([verdict.values[column] for verdict in verdicts], float)
        at_floor = costs.copy()
        for index, verdict in enumerate(verdicts):
            if verdict.unrepeated < 1 and self.ranked_by == "perplexity":
                at_floor[index] = _rounded(costs[index] ** verdict.unrepeated)
            elif verdict.unrepeated < 1 and self.ranked_by == "bits_per_byte":
                at_floor[index] = _rounded(costs[index] * verdict.unrepeated)
        return Costs(at_floor, costs)

    def passes(self, costs: Costs) -> np.ndarray:
        """For any rule but `keep`, which depends on the other records."""
        if self.rule.limits:
            floor, ceiling = self.rule.limits[self.ranked_by]
            return (costs.at_floor >= floor) & (costs.at_ceiling < ceiling)
        least = self.rule.min_probability
        if self.rule.annotate and least is None:
            return np.ones(len(costs.at_ceiling), bool)
        return -costs.at_ceiling >= (_USUAL_PROBABILITY if least is None else least)

    def __call__(self, texts: Sequence[str]) -> list[Verdict]:
        """A text that the model refuses is found by halving, and does not stop the others."""
        try:
            rows = self._classified(texts) if self.is_classifier else self._scored(texts)
        except UsageError as error:
            if len(texts) > 1:
                return self(texts[: len(texts) // 2]) + self(texts[len(texts) // 2 :])
            if error.row is None:
                raise
            return [Verdict([None] * len(self.names), fault=error.args[-1])]
        values = ([_rounded(value) for value in row] for row in rows)
        return list(map(Verdict, values, map(_unrepeated, texts)))

    def _classified(self, texts: Sequence[str]) -> list[Sequence[Any]]:
        predictions = self.model.classify(list(texts))
        if self.rule.label is None:
            return [(found.label or None, found.probability) for found in predictions]
        return [(found.probabilities.get(self.rule.label),) for found in predictions]

    def _scored(self, texts: Sequence[str]) -> list[Sequence[Any]]:
        rows = _figures(self.model, texts)
        if self.general:
            rows = np.column_stack([rows, rows[:, 1] - _figures(self.general, texts)[:, 1]])
        return rows.tolist()


def _figures(model: Any, texts: Sequence[str]) -> np.ndarray:
    """Each text's perplexity and bits per byte. A blank one has none."""
    rows = [
        (math.nan, math.nan) if score.is_blank else (score.perplexity, score.bits_per_byte)
        for score in model.iter_scores(texts)
    ]
    return np.reshape(rows, (len(texts), 2))


def _unrepeated(text: str) -> float:
    for mark in ".!?":
        text = text.replace(f"{mark} ", f"{mark}\n")
    parts = list(map(str.strip, text.split("\n")))
    characters = sum(map(len, parts))
    return sum(map(len, set(parts))) / characters if characters else 1


def is_under(score: Any, max_perplexity: float) -> bool:
    """Whether `filter` would keep the text that has this score."""
    return not score.is_blank and _rounded(score.perplexity) < max_perplexity


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else float(f"{value:.{_DIGITS}g}")
