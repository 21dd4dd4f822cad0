"""A classifier's portable export, as onnxruntime runs it. Nothing here imports JAX."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.errors import UsageError
from jaxlm.onnx.portable import GRAPH, Session
from jaxlm.tasks.classifier import metrics
from jaxlm.tasks.classifier.evaluation import Evaluating
from jaxlm.text.batching.padding import padded
from jaxlm.text.datasets.documents import Documents
from jaxlm.text.records.sources import Source


class PortableClassifier(Evaluating):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(config, folder, settings["calibration"], settings["thresholds"])
        self._session = Session(folder / GRAPH)

    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        ids, lengths = padded(lines, (len(lines), max(map(len, lines))))
        return self._session(["logits"], ids=ids, lengths=lengths)[0]

    def _learnt(self, option: str) -> np.ndarray:
        """Any record of them would let a stranger confirm a guessed text."""
        raise UsageError(
            f"{option} must leave out the texts that the model has learnt, "
            "and an export keeps no record of them; use its run folder"
        )

    def _own_texts(self, data: Any) -> tuple[Documents, Source | None]:
        raise UsageError("an export has no texts of its own; name a file of labelled ones")

    def _figures(
        self, documents: Documents, is_own: bool, batch_size: int | None
    ) -> dict[str, Any]:
        probabilities, chosen, truth = self._judged(documents, is_own, batch_size)
        names = documents.classes(self._labels)[0]
        return {
            "texts": len(truth),
            **metrics.summary(names, truth, chosen, self._decision.thresholds),
            "calibration_error": metrics.calibration_error(probabilities, truth),
        }
