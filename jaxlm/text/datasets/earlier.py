"""What an earlier classifier learnt from, and how new rows and their labels join it."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError
from jaxlm.text.datasets.labels import Cells, Labels

_NEARLY_ALL = 0.95


class Earlier(NamedTuple):
    """Texts are known by their `line_key`. Both arrays are empty if they cannot be known."""

    labels: Labels
    trained: np.ndarray
    validated: np.ndarray  # Held out of its training file, and so learnt by its n-grams alone.

    def shares_a_label(self, rows: Sequence[Cells]) -> bool:
        labels = {label for row in rows for label in row}
        return any(self.labels.find(label) is not None for label in labels)

    def reading(self, data: DataSettings) -> DataSettings:
        """A week's rows may not show that a text can have several labels."""
        if not self.labels.multiple:
            return data
        delimiter = data.label_delimiter or self.labels.delimiter or None
        return data.replace(multiple_labels=True, label_delimiter=delimiter)

    def with_spellings(self, labels: Labels, rows: Sequence[Cells], name: str) -> Labels:
        """Each label that is an earlier class is spelt as that was."""
        if labels.multiple != self.labels.multiple:
            raise FileError(
                name,
                "gives a text several labels, and the starting model gives one; "
                "set data.multiple_labels=false, or train afresh",
            )
        places = {label: self.labels.find(label) for row in rows for label in row}
        known = {label: self.labels.names[at] for label, at in places.items() if at is not None}
        spellings = {typed: known.get(label, label) for typed, label in labels.spellings.items()}
        spellings |= {label: other for label, other in known.items() if label != other}
        return dataclasses.replace(labels, spellings=spellings)

    def with_classes(self, labels: Labels, rows: Sequence[Cells], keys: np.ndarray) -> Labels:
        """The earlier classes and any new ones. A row that both have counts once."""
        counts = Counter(dict(zip(self.labels.names, self.labels.counts, strict=True)))
        for row, is_known in zip(rows, np.isin(keys, self.trained), strict=True):
            counts.update(label for label in row if not is_known or label not in self.labels.names)
        names = sorted(counts, key=lambda label: (-counts[label], label))
        return dataclasses.replace(labels, names=names, counts=[counts[name] for name in names])

    def is_within(self, keys: np.ndarray) -> bool:
        """Whether its rows are given again, so that nothing need be remembered without them."""
        return self.trained.size > 0 and bool(np.isin(self.trained, keys).mean() >= _NEARLY_ALL)
