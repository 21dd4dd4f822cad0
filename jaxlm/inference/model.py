"""What every kind of loaded model has."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.inference.origin import Origin
from jaxlm.store.progress import Metrics, Tree
from jaxlm.store.weights import flattened
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.records.sources import Source


class Model:
    """A pickle holds the model's files and weights, so it needs no folder where it arrives."""

    def __init__(self, origin: Origin, processor: TextProcessor | None = None) -> None:
        self.config = origin.config
        self._origin = origin
        self._processor = processor or TextProcessor.load(origin.folder, self.config.data.tokenizer)

    @property
    def _backend(self) -> Any:
        return self._origin.backend(self._processor.vocabulary)

    @property
    def _jax_backend(self) -> Any:
        return self._origin.jax_backend(self._processor.vocabulary)

    @property
    def module(self) -> Any:
        """The Flax module that `params` are for."""
        self._check_is_run("module")
        return self._jax_backend.module

    @property
    def params(self) -> Tree:
        """The weights. Assigning others changes every method."""
        self._check_is_run("params")
        return self._origin.params()

    @params.setter
    def params(self, weights: Tree) -> None:
        self._origin.assign(weights)

    def _check_is_run(self, attribute: str) -> None:
        if self._origin.is_export:
            raise AttributeError(f"an export has no {attribute}; load its run folder")

    def save(self, folder: str | Path) -> None:
        """Write a new run folder with the present `params`. Every command opens it.

        Args:
            folder: It must be new or empty. To train on, name it as `train.init_from`.

        Raises:
            UsageError: The folder holds something, or `params` do not have the model's shapes.
        """
        self._origin.save(folder, self._lasting_metrics())

    def _text_to_measure(self, texts: Sequence[Any], **options: Any) -> Corpus:
        """The given texts as one, or else the run's own. `options` say how to read them."""
        if not texts:
            return self._origin.own_text.test_split(self._processor, **options)
        data = DataSettings.of(self.config).unless_given(**options)
        return self._processor.corpus(Source.joined(texts, data))

    def _lasting_metrics(self) -> Metrics:
        """What loading needs of the validation, whose figures other weights would not have."""
        return {}

    def _digest(self) -> str:
        """The same only for the same model."""
        digest = hashlib.sha256(str(sorted(self._origin.checksums.items())).encode())
        for array in flattened(self._origin.weights or {}).values():
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.pickled()
