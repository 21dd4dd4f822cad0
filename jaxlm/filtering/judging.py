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


@dataclasses.dataclass(frozen=True)
class Rule:
    """What to keep. `filter_corpus` describes the fields."""

    max_perplexity: float | None = None
    keep: float | None = None
    label: str | None = None
    min_probability: float | None = None
    annotate: bool = False

    def __post_init__(self) -> None:
        limits = self.max_perplexity, self.keep, self.min_probability
        given = sum(limit is not None for limit in limits) + self.annotate
        if given > 1 or not (given or self.label is not None):
            raise UsageError(
                "say what to keep, with one of --max-perplexity, --keep, --annotate, "
                "or --label and any --min-probability"
            )
        if self.max_perplexity is not None and not self.max_perplexity > 1:
            raise UsageError(
                f"--max-perplexity is {self.max_perplexity}, but no text is under that; "
                "give a number over 1"
            )
        for flag, share in ("--keep", self.keep), ("--min-probability", self.min_probability):
            if share is not None and not 0 <= share <= 1:
                raise UsageError(f"{flag} is {share}, but must be from 0 to 1, such as 0.3")


class Verdict(NamedTuple):
    values: dict[str, Any]  # They are None for a document with no text.
    fault: str = ""

    def as_answer(self) -> Answer:
        values = list(self.values.values())
        return Answer(values, ["" if value is None else str(value) for value in values])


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
        self.ranked_by = "perplexity" if rule.max_perplexity else self.names[-1]
        self.sign = -1 if self.is_classifier else 1

    def _check_classifier(self) -> None:
        label = self.rule.label
        if self.general or self.rule.max_perplexity or (label is None and not self.rule.annotate):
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
            raise UsageError("a language model has no labels; use --keep or --max-perplexity")
        if self.general and self.rule.max_perplexity:
            raise UsageError("--against ranks the records; use it with --keep or --annotate")

    def cost(self, verdict: Verdict) -> float:
        """Lower is better. A record with no score has NaN, which passes no test."""
        value = verdict.values[self.ranked_by]
        return math.nan if value is None else self.sign * value

    def passes(self, costs: np.ndarray) -> np.ndarray:
        """For any rule but `keep`, which depends on the other records."""
        if self.rule.annotate:
            return np.ones(len(costs), bool)
        if self.rule.max_perplexity:
            return costs < self.rule.max_perplexity
        least = self.rule.min_probability
        return -costs >= (_USUAL_PROBABILITY if least is None else least)

    def __call__(self, texts: Sequence[str]) -> list[Verdict]:
        """A text that the model refuses is found by halving, and does not stop the others."""
        try:
            rows = self._classified(texts) if self.is_classifier else self._scored(texts)
        except UsageError as error:
            if len(texts) > 1:
                return self(texts[: len(texts) // 2]) + self(texts[len(texts) // 2 :])
            if error.row is None:
                raise
            return [Verdict(dict.fromkeys(self.names), error.args[-1])]
        return [Verdict(dict(zip(self.names, map(_rounded, row), strict=True))) for row in rows]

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


def is_under(score: Any, max_perplexity: float) -> bool:
    """Whether `filter` would keep the text that has this score."""
    return not score.is_blank and _rounded(score.perplexity) < max_perplexity


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else float(f"{value:.{_DIGITS}g}")
