"""What a classifier's folder keeps of its rows, and of the classifier that it started from."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from jaxlm.files import read_json, write_atomically, write_json
from jaxlm.inference.classifier.metrics import Calibration, Decision
from jaxlm.store.progress import Tree
from jaxlm.text.arrays import StoredArrays
from jaxlm.text.datasets.documents import Documents, lacks_validation, validates_on_training_file
from jaxlm.text.datasets.earlier import NO_ANSWERS, Earlier
from jaxlm.text.datasets.labels import Labels

_START = "start.json"
_START_ROWS = "start.safetensors"
ENOUGH_CLASSES = 0.9  # An update's validation texts speak for the model if they have this share.


@dataclasses.dataclass(frozen=True)
class History(StoredArrays):
    """All but `valid_scores` are as in `Earlier`, and take in those of any start."""

    FILE = "rows.safetensors"
    trained: np.ndarray
    validated: np.ndarray
    valid_scores: np.ndarray  # Of the n-grams, before they learnt from the validation texts.
    answers: np.ndarray = dataclasses.field(default_factory=NO_ANSWERS.copy)


@dataclasses.dataclass(frozen=True)
class HeadShift(StoredArrays):
    """What a student's head has learnt from the held-out texts."""

    FILE = "head_shift.safetensors"
    weight: np.ndarray
    bias: np.ndarray


def without_shift(weights: Tree, shift: Mapping[str, Any]) -> Tree:
    head = {name: array - shift[name] for name, array in weights["head_0"].items()}
    return weights | {"head_0": head}


class Start(NamedTuple):
    """As much of the starting classifier as a resumed update needs."""

    earlier: Earlier
    calibration: dict[str, float]
    thresholds: dict[str, float]  # By class, if a text may have several labels.

    def decision(self, labels: Labels) -> Decision:
        thresholds = np.array([self.thresholds.get(name, 0.5) for name in labels.names])
        return Decision(Calibration(**self.calibration), thresholds if labels.multiple else None)

    def why_unvalidated(self, documents: Mapping[str, Documents]) -> str | None:
        """Why an update's validation texts would give too good an accuracy, if they would."""
        if lacks_validation(documents):
            return "the update has too few rows to hold any out"
        if validates_on_training_file(documents) and not self.earlier.trained.size:
            return "the starting model has no record of which rows it learnt"
        return None

    def save(self, folder: Path) -> None:
        arrays = self.earlier._asdict()
        labels = dataclasses.asdict(arrays.pop("labels"))
        about = {"calibration": self.calibration, "thresholds": self.thresholds}
        write_json(folder / _START, about | {"labels": labels})
        write_atomically(folder / _START_ROWS, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Path) -> "Start | None":
        """None unless the run is an update."""
        if not (folder / _START).exists():
            return None
        about: dict[str, Any] = read_json(folder / _START)
        keys = safetensors.numpy.load_file(folder / _START_ROWS)
        return cls(Earlier(Labels(**about.pop("labels")), **keys), **about)
