"""The network's part in an update: it learns the new rows, and rehearses made-up texts."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from jaxtyping import Array

from jaxlm.files import write_atomically
from jaxlm.ops.dropout import Noise
from jaxlm.tasks.classifier.task import ClassifierTask, TargetBuckets, class_weights
from jaxlm.text.batching.sentences import in_reading_order
from jaxlm.training.task import Metrics, Tree

_FILE = "rehearsal.safetensors"
_CORRECTED_SHARE = 0.1  # Corrected rows are repeated until they are this many beside the others,
_MOST_REPEATS = 100  # or so often.


class Rehearsal(NamedTuple):
    """What an update trains on besides its rows. It is kept, so that resuming needs no start."""

    ids: np.ndarray  # Of the made-up texts, one after another.
    lengths: np.ndarray
    targets: np.ndarray  # Probabilities: for the training rows, and then for those texts.
    corrected: np.ndarray  # The training rows whose labels replace learnt ones.

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, safetensors.numpy.save(self._asdict()))

    @classmethod
    def load(cls, folder: Path) -> "Rehearsal | None":
        path = folder / _FILE
        return cls(**safetensors.numpy.load_file(path)) if path.exists() else None


class UpdateTask(ClassifierTask):
    rehearsal: Rehearsal | None = None
    is_validated = True  # If not, the model may have learnt the validation texts.

    def stand_for(self, all_rows: int) -> None:
        """The training rows are only some of those that `labels` counts."""
        weights = class_weights(self.settings.class_weights, self.labels, all_rows)
        self.weights = weights.astype(np.float32)

    def rehearse(self, rehearsal: Rehearsal | None) -> None:
        self.rehearsal = rehearsal
        if rehearsal:  # Its targets are soft already.
            self.settings = dataclasses.replace(self.settings, label_smoothing=0.0)

    def noise(self, key: Array | None, rows: Array) -> Noise | None:
        """A made-up text has its target only without dropout, and must not enter batch-norm."""
        is_rehearsing = self.rehearsal and len(self.rehearsal.lengths)
        return None if is_rehearsing else super().noise(key, rows)

    def buckets(self, split: str, rows: int, padding: float, most: int) -> Any:
        rehearsal = self.rehearsal
        if split != "train" or not rehearsal:
            return super().buckets(split, rows, padding, most)
        settings = self.settings
        corpus = self.documents["train"].corpus
        made_up = np.split(rehearsal.ids, rehearsal.lengths.cumsum())[:-1]
        texts = []
        for line in (*corpus.each_line(), *made_up):
            text = in_reading_order(np.r_[line, corpus.vocabulary.end], settings.backwards)
            texts.append(text[-(settings.pooled_positions or len(text)) :])
        added_rows = int(_CORRECTED_SHARE * len(texts))
        repeats = min(added_rows // max(len(rehearsal.corrected), 1), _MOST_REPEATS)
        order = np.r_[: len(texts), np.tile(rehearsal.corrected, repeats)]
        rows = self.rows_in_batch(len(order))
        longest = settings.max_length * settings.batch_size // rows
        batching = rows, longest, padding, most, settings.round_sizes
        return TargetBuckets(texts, {"targets": rehearsal.targets}, order, *batching)

    def whole_split_metrics(
        self, weights: Tree, batches: Any, between: Callable[[], None]
    ) -> Metrics:
        """An accuracy on learnt texts would mislead, so only what loading needs is given."""
        is_valid = batches.buckets.documents is self.documents["valid"]
        if is_valid and self.decision and not self.is_validated:
            return self.decision.as_metrics(self.labels.names)
        return super().whole_split_metrics(weights, batches, between)
