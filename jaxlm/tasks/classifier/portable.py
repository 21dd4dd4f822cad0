"""What `jaxlm.load` returns for a classifier's portable export."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.onnx.portable import GRAPH, Session
from jaxlm.tasks.classifier.verbs import ClassifierVerbs
from jaxlm.text.batching.padding import padded


class PortableClassifier(ClassifierVerbs):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(config, folder, settings["calibration"], settings["thresholds"])
        self._session = Session(folder / GRAPH)

    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        ids, lengths = padded(lines, (len(lines), max(map(len, lines))))
        return self._session(["logits"], ids=ids, lengths=lengths)[0]
