"""A classifier that carries on from another, with new rows and perhaps new classes."""

import contextlib
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.loading import USER, origins
from jaxlm.config.sizing import choose
from jaxlm.errors import FileError, UsageError
from jaxlm.tasks.classifier.history import NO_KEYS, Start
from jaxlm.tasks.classifier.task import ClassifierTask
from jaxlm.tasks.classifier.trained import TrainedClassifier
from jaxlm.text.datasets.documents import DocumentSplits, keys_of, validates_on_training_file
from jaxlm.text.datasets.earlier import Earlier
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.training.task import Tree

# The weights fit no other values of these.
_SHAPE: tuple[str, ...] = (
    "model.head_units",
    "model.batch_norm",
    "model.bidirectional",
    "model.ngrams",
)
_SHAPE += ("train.teacher", "student.size")
_ENOUGH_TO_CALIBRATE = 300  # Validation texts.
_COMPARED_TEXTS = 64  # Of a new class.


def start_of(old: TrainedClassifier) -> Start:
    keys = NO_KEYS, NO_KEYS
    if old._history:
        keys = old._history.trained, old._history.validated
    else:
        with contextlib.suppress(UsageError):  # Its data may still be in place.
            own = old._own_documents()
            held = keys_of(own["valid"].rows) if validates_on_training_file(own) else NO_KEYS
            keys = keys_of(own["train"].rows), held
    calibration, thresholds = old._decision
    by_class = {} if thresholds is None else dict(zip(old.labels, thresholds.tolist(), strict=True))
    return Start(Earlier(old._labels, *keys), calibration._asdict(), by_class)


def take_shape(config: ConfigDict, old: TrainedClassifier) -> None:
    origin_of = origins(config)
    for key in _SHAPE:
        if config[key] != old.config[key]:
            if origin_of[key] == USER:
                problem = f"has {key}={old.config[key]}, and cannot take {config[key]}"
                raise FileError(old._folder, f"{problem}; leave that key out")
            choose(config, key, old.config[key])


class Update:
    def __init__(self, start: Start, splits: DocumentSplits) -> None:
        self.start = start
        self.splits = splits
        earlier = start.earlier
        keys = keys_of(splits.documents["train"].rows)
        self.has_old_rows = earlier.is_within(keys)
        old_rows = len(earlier.trained) or sum(earlier.labels.counts)
        self.all_rows = max(old_rows + int((~np.isin(keys, earlier.trained)).sum()), len(keys))
        self.share = len(keys) / self.all_rows  # Of all that has been learnt, what is at hand.
        self.old_classes = [splits.labels.names.index(name) for name in earlier.labels.names]

    def adapt(self, task: ClassifierTask) -> None:
        """A few rows say little about how common each class is, or how sure to be."""
        task.stand_for(self.all_rows)
        is_enough = len(task.documents["valid"].rows) >= _ENOUGH_TO_CALIBRATE
        if not (self.has_old_rows or is_enough):
            task.decision = self.start.decision(task.labels)

    def notes(self) -> list[str]:
        kept = self.start.earlier.labels.names
        added = [name for name in self.splits.labels.names if name not in kept]
        notes = [f"Classes kept: {_listed(kept)}. Added: {_listed(added)}."]
        if not self.start.earlier.trained.size:
            notes.append(
                "It cannot be known which rows the starting model learnt. "
                "If some are given again, validation's figures are too high."
            )
        return notes

    def first_params(self, old: TrainedClassifier) -> Tree:
        """A new word starts as the unknown one, and a new class as those that it was taken for."""
        params: Any = jax.tree.map(np.array, jax.device_get(old.params))
        vocabulary = self.splits.processor.vocabulary
        table = params["embedding"]
        added = [vocabulary.unknown] * (len(vocabulary) - len(table))
        params["embedding"] = np.concatenate([table, table[added]])
        mix = self._old_classes_of_each(old)
        heads = sorted(name for name in params if name.startswith("head_"))
        for name in heads if old.config.train.teacher else heads[-1:]:
            params[name] |= {part: mix @ params[name][part] for part in ("weight", "bias")}
        return params

    def _old_classes_of_each(self, old: TrainedClassifier) -> np.ndarray:
        """(classes, old classes), whose rows add up to 1."""
        labels = self.splits.labels
        mix = np.zeros((len(labels.names), len(old.labels)), np.float32)
        mix[self.old_classes, range(len(old.labels))] = 1
        train = self.splits.documents["train"]
        lines = list(spelt_lines(train.corpus))
        truth = train.truth(labels)
        for index in np.flatnonzero(~mix.any(axis=1)):
            spelt = [lines[row] for row in np.flatnonzero(truth[:, index])[:_COMPARED_TEXTS]]
            ids = list(map(old._processor.vocabulary.encode, spelt))
            taken_for = old._probabilities(spelt, ids, None).sum(axis=0)
            mix[index] = taken_for / taken_for.sum()
        return mix


def _listed(names: list[str]) -> str:
    return f"{len(names):,} ({', '.join(map(repr, names))})" if names else "none"
