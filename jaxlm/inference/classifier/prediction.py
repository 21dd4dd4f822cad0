"""A classifier's answer for one text."""

import dataclasses
from collections.abc import Mapping
from html import escape
from typing import Any

from jaxlm.text.shading import shaded

_NAMED_WORDS = 3


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A text's labels. A blank text has no labels and no probabilities.

    Attributes:
        labels: The likeliest first. There is one, unless a text may have several.
        probabilities: Every class's probability.
        place: Where the text came from.
        text: The text.
        index: Its place among the inputs, from 0.
        words: If it was explained, each word with what it adds to the first label's log-odds.
    """

    labels: tuple[str, ...]
    probabilities: dict[str, float]
    place: str = ""
    _delimiter: str = dataclasses.field(default=",", repr=False)
    _withheld: float | None = dataclasses.field(default=None, repr=False)
    text: str = dataclasses.field(default="", repr=False, compare=False)
    index: int = dataclasses.field(default=0, repr=False, compare=False)
    words: tuple[tuple[str, float], ...] = dataclasses.field(default=(), repr=False, compare=False)
    _row: Mapping[Any, Any] | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def label(self) -> str:
        """The labels as one cell."""
        return self._delimiter.join(self.labels)

    @property
    def probability(self) -> float | None:
        """That of the first label, or of the one that `min_probability` withheld."""
        return self.probabilities[self.labels[0]] if self.labels else self._withheld

    @property
    def raised_by(self) -> list[str]:
        """The three words that speak most for the label, the strongest first."""
        return self._strongest(1)

    @property
    def lowered_by(self) -> list[str]:
        """Likewise, against it."""
        return self._strongest(-1)

    def _strongest(self, sign: int) -> list[str]:
        ranked = sorted(self.words, key=lambda item: -sign * item[1])
        return [word for word, effect in ranked[:_NAMED_WORDS] if sign * effect > 0]

    def _reasons(self) -> list[str]:
        return [" ".join(self.raised_by), " ".join(self.lowered_by)]

    def _repr_html_(self) -> str | None:
        if not self.words:
            return None
        darkest = max(1.0, *(abs(effect) for _, effect in self.words))
        return f"<b>{escape(' '.join(self.cells()))}</b>{shaded(self.words, darkest)}"

    def _values(self, more: int) -> list[Any]:
        """The label and its probability, and the same of `more` runners-up."""
        others = [value for pair in self.runners_up(more) for value in pair] if more else []
        return [self.label, self.probability, *others, *[None] * (2 * more - len(others))]

    def cells(self, more: int = 0) -> tuple[str, ...]:
        """The same as text, with the probability of each label."""
        shown: list[Any] = [self.probabilities[label] for label in self.labels] or [self._withheld]
        joined = self._delimiter.join(f"{value:.6f}" for value in shown if value is not None)
        others = (f"{x:.6f}" if isinstance(x, float) else x or "" for x in self._values(more)[2:])
        return self.label, joined, *others

    def runners_up(self, count: int) -> list[tuple[str, float]]:
        """The likeliest classes after its labels, or after the first if it has none."""
        ranked = sorted(self.probabilities.items(), key=lambda item: -item[1])
        others = [item for item in ranked if item[0] not in self.labels]
        return others[bool(self._withheld and not self.labels) :][:count]
