"""The network's part in an update: it learns the new rows, and rehearses made-up texts."""

from typing import Any

import numpy as np
from jaxtyping import Array

from jaxlm.ops.dropout import Noise
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.classifier.task import ClassifierSettings, ClassifierTask, TargetBuckets
from jaxlm.tasks.classifier.updating import Rehearsal
from jaxlm.text.batching.sentences import Shaping, in_reading_order

_CORRECTED_SHARE = 0.1  # Corrected rows are repeated until they are this many beside the others,
_MOST_REPEATS = 100  # or so often.


class UpdateTask(ClassifierTask):
    def __init__(
        self, settings: ClassifierSettings, model: Any, judge: Judge, rehearsal: Rehearsal | None
    ) -> None:
        if rehearsal:  # Its targets are soft already.
            settings = settings.replace(label_smoothing=0.0)
        super().__init__(settings, model, judge)
        self.rehearsal = rehearsal

    def noise(self, key: Array | None, rows: Array) -> Noise | None:
        """A made-up text has its target only without dropout, and must not enter batch-norm."""
        is_rehearsing = self.rehearsal and len(self.rehearsal.lengths)
        return None if is_rehearsing else super().noise(key, rows)

    def buckets(self, split: str, shaping: Shaping) -> Any:
        rehearsal = self.rehearsal
        if split != "train" or not rehearsal:
            return super().buckets(split, shaping)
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
        shaping = self.with_rows(shaping, self.rows_in_batch(len(order)))
        return TargetBuckets(texts, {"targets": rehearsal.targets}, order, shaping)
