"""What an earlier classifier learnt from, and how new rows and their labels join it."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError
from jaxlm.text.datasets.labels import Cells, Labels, check_are_labels

_NEARLY_ALL = 0.95
NO_KEYS = np.zeros(0, np.uint64)
NO_ANSWERS = np.zeros((0, 2), np.uint64)


def answers_of(keys: np.ndarray, rows: Sequence[Cells]) -> np.ndarray:
    """(rows, 2): each text's key, and a hash of its labels."""
    spelt = ("\n".join(sorted(row)).encode(errors="replace") for row in rows)
    return np.stack([keys, np.fromiter(map(zlib.crc32, spelt), np.uint64)], axis=1)


class Earlier(NamedTuple):
    """Texts are known by their `line_key`. The arrays are empty if they cannot be known."""

    labels: Labels
    trained: np.ndarray
    validated: np.ndarray  # Held out of its training file, and so learnt by its n-grams alone.
    answers: np.ndarray = NO_ANSWERS  # Of all those texts, as `answers_of` gives; oldest first.

    @property
    def learnt(self) -> np.ndarray:
        return np.r_[self.trained, self.validated]

    def is_relabelled(self, answers: np.ndarray) -> np.ndarray:
        """For each row, whether its text was last learnt with other labels."""
        last = dict(self.answers.tolist())
        return np.array([last.get(key, labels) != labels for key, labels in answers.tolist()], bool)

    def newest_copies(self, answers: np.ndarray) -> np.ndarray:
        """For each row of a learnt text, the row whose labels are the newest for that text.

        Labels that the text has never had are the newest of all, and of equals the last row wins.
        """
        ages = {(key, labels): age for age, (key, labels) in enumerate(self.answers.tolist())}
        given = [ages.get((key, labels), len(self.answers)) for key, labels in answers.tolist()]
        keys = answers[:, 0].tolist()
        newest = {keys[row]: row for row in np.argsort(given, kind="stable").tolist()}
        is_learnt = np.isin(answers[:, 0], self.learnt)
        return np.where(is_learnt, [newest[key] for key in keys], np.arange(len(keys)))

    def followed_by(self, answers: np.ndarray) -> np.ndarray:
        """Its own answers and then these, each once and in its last place."""
        every = np.concatenate([self.answers, answers])[::-1]
        _, places = np.unique(every, axis=0, return_index=True)
        return every[np.sort(places)[::-1]]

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
                "set data.multiple_labels=false, or for a new task train.keep_classes=false",
            )
        places = {label: self.labels.find(label) for row in rows for label in row}
        known = {label: self.labels.names[at] for label, at in places.items() if at is not None}
        spellings = {typed: known.get(label, label) for typed, label in labels.spellings.items()}
        spellings |= {label: other for label, other in known.items() if label != other}
        return dataclasses.replace(labels, spellings=spellings)

    def with_classes(
        self, labels: Labels, rows: Sequence[Cells], keys: np.ndarray, name: str
    ) -> Labels:
        """The earlier classes and any new ones. A row that both have counts once."""
        counts = Counter(dict(zip(self.labels.names, self.labels.counts, strict=True)))
        for row, is_known in zip(rows, np.isin(keys, self.trained), strict=True):
            counts.update(label for label in row if not is_known or label not in self.labels.names)
        check_are_labels(len(counts) - len(self.labels.names), rows, name)
        names = sorted(counts, key=lambda label: (-counts[label], label))
        return dataclasses.replace(labels, names=names, counts=[counts[name] for name in names])

    def is_within(self, keys: np.ndarray) -> bool:
        """Whether its rows are given again, so that nothing need be remembered without them."""
        return self.trained.size > 0 and bool(np.isin(self.trained, keys).mean() >= _NEARLY_ALL)
