"""What `jaxlm.load` returns for a classifier."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.kernels.precision import products_in
from jaxlm.kernels.sizes import sizes
from jaxlm.store import migrate
from jaxlm.tasks.classifier import mistakes
from jaxlm.tasks.classifier.task import (
    ClassifierTask,
    classifier_settings,
    logits_of,
    make_model,
    make_student,
)
from jaxlm.tasks.classifier.verbs import ClassifierVerbs, load_labels
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.own_text import NO_TEST_SPLIT, OwnText
from jaxlm.tasks.common.portable import wants_portable
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.batching.documents import cut
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.document_splits import held_out_documents, is_held_out, load_documents
from jaxlm.text.datasets.documents import Documents
from jaxlm.text.datasets.splits import find_sources
from jaxlm.text.readers.columns import ANY_LABEL, NoLabels
from jaxlm.text.readers.sources import Source
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree


class TrainedClassifier(ClassifierVerbs):
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree, validation: Metrics) -> None:
        labels, classes = load_labels(folder), validation.get("classes", {})
        tuned = [classes.get(name, {}).get("threshold", 0.5) for name in labels.names]
        super().__init__(config, folder, validation.get("calibration", {}), tuned if labels.multiple else None)
        self.params, self._validated = jax.device_put(weights), validation
        self._folder = folder
        self._own_text = OwnText(config, folder)
        make = make_student if config.train.teacher else make_model
        self.module = make(config, len(self._codec.vocabulary), len(self.labels))

    def _probabilities(self, spelt: list[list[str]], ids: list[np.ndarray], batch_size: int | None) -> np.ndarray:
        return super()._probabilities(spelt, ids, batch_size or sizes().classified_texts)

    @products_in("float32")
    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        rows, width = shape
        pooled = min(width, classifier_settings(self.config).pooled_positions or width)
        return np.asarray(logits_of(self.module, self.params, cut(lines, rows, pooled, width - pooled)))[: len(lines)]

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        label_column: str | None = None,
    ) -> Metrics:
        """Loss, accuracy, F1 and a table by class, beside the majority class's; by default of the test split."""
        check_positive("the batch size", batch_size)
        columns = [label_column] if label_column else self._labels.label_columns or [ANY_LABEL]
        found = self._find_documents(texts, self._reading(format or self.config.data.format, text_column, columns))
        UnknownWatch.check(self._codec, found["test"].corpus)
        found["test"].warn_of_unseen(self._labels)
        settings = classifier_settings(self.config)
        task = ClassifierTask(settings, self.module, self._labels, found)
        task.decision = self._decision
        if self._ngrams:  # The stored n-gram model may have learnt the validation texts.
            task.use_ngrams(task.fit_ngrams("train") if "train" in found else self._ngrams, "test")
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _find_documents(self, texts: tuple[Any, ...], data: DataSettings) -> dict[str, Documents]:
        """The texts to judge, as "test". If they were held out of the training file, the others come too."""
        if texts:
            return {"test": held_out_documents(Source.joined(texts, data), self._codec, self._labels)}
        if test := find_sources(data, ("test",), builtin_labelled).get("test"):
            try:
                return {"test": held_out_documents(test, self._codec, self._labels)}
            except NoLabels:
                pass
        own = self._own_documents()
        log.warning(NO_TEST_SPLIT)
        found = {"test": own["valid"]}
        return found | {"train": own["train"]} if is_held_out(own) else found

    def _own_documents(self) -> dict[str, Documents]:
        own = load_documents(self._own_text.data, self._codec, True, self._labels).documents
        needed = ("train", "valid") if is_held_out(own) else ("valid",)
        self._own_text.check_validation("".join(own[split].fingerprint() for split in needed))
        return own

    def export(self, out: str | Path, format: str | None = None, *, int8: bool = False) -> list[Path]:
        """Write a portable folder, or the embedding as word2vec or word2vec-binary. Returns the files."""
        if wants_portable(format, int8):
            from jaxlm.tasks.classifier.exporting import to_portable

            return to_portable(self, self._own_documents, self.module, jax.device_get(self.params), out, int8)
        vectors = as_vectors(self._codec.vocabulary, np.asarray(self.params["embedding"]))
        return export_vectors(vectors, out, vector_format(out, format, "portable"))

    def _illustration(self) -> str:
        if not self._validated:
            raise UsageError("the classifier has not been validated yet")
        try:
            rows = self._own_documents()["valid"].rows
        except UsageError:  # The run has left its data behind, and holds none of it.
            rows = []
        return mistakes.render(self._validated, rows, migrate.kept_mistakes(self._folder))
