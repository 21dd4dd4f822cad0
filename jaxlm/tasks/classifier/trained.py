"""What `jaxlm.load` returns for a classifier."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, check_positive, log
from jaxlm.files import write_json
from jaxlm.kernels.platforms import products_in, sizes
from jaxlm.models.classifier import CORRECTION, Classifier, Student
from jaxlm.models.encoder import state_widths_of
from jaxlm.onnx.classifier import classifier_graph, student_graph
from jaxlm.onnx.encoder import Stack
from jaxlm.onnx.portable import GRAPH
from jaxlm.store import migrate
from jaxlm.tasks.classifier import metrics, mistakes
from jaxlm.tasks.classifier.methods import (
    LABELS_FILE,
    ClassifierMethods,
    PortableClassifier,
    load_labels,
)
from jaxlm.tasks.classifier.task import (
    ClassifierTask,
    classifier_settings,
    logits_of,
    make_model,
    make_student,
    truth_of,
)
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.own_text import NO_TEST_SPLIT, OwnText
from jaxlm.tasks.common.portable import COMPARED_LINES, export_portable, wants_portable
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.batching.sentences import cut
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.documents import (
    Documents,
    labelled_documents,
    load_documents,
    validates_on_training_file,
)
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.datasets.splits import find_sources
from jaxlm.text.readers.columns import ANY_LABEL, NoLabels
from jaxlm.text.readers.sources import Source
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree


def to_portable(
    run: ClassifierMethods,
    own_documents: Callable[[], dict[str, Documents]],
    module: Classifier | Student,
    params: Tree,
    out: str | Path,
    int8: bool,
) -> list[Path]:
    calibration, thresholds = run._decision

    def write(folder: Path) -> dict[str, Any]:
        stack = Stack(
            run.config.model.cell, module.encoder.zoneout, state_widths_of(module.encoder)
        )
        if isinstance(module, Student):
            graph = student_graph(params, stack, CORRECTION, int8)
        else:
            graph = classifier_graph(
                params, stack, classifier_settings(run.config).pooled_positions, int8
            )
        (folder / GRAPH).write_bytes(graph)
        run._processor.save(folder)
        write_json(folder / LABELS_FILE, dataclasses.asdict(run._labels))
        if run._ngrams:
            run._ngrams.save_small(folder) if int8 else run._ngrams.save(folder)
        return {
            "calibration": calibration._asdict(),
            "thresholds": None if thresholds is None else thresholds.tolist(),
        }

    def compare(exported: PortableClassifier) -> str:
        valid = own_documents()["valid"]
        spelt = list(itertools.islice(spelt_lines(valid.corpus), COMPARED_LINES))
        ids = list(map(run._processor.vocabulary.encode, spelt))
        truth = truth_of(valid, run._labels)[: len(spelt)]
        chosen = [
            metrics.decide(one._probabilities(spelt, ids, None), thresholds)
            for one in (exported, run)
        ]
        unseen = [(0, 0), (0, truth.shape[1] - len(run.labels))]
        ours, theirs = (
            100 * metrics.overall(truth, np.pad(some, unseen))["accuracy"] for some in chosen
        )
        change = f"{ours:.2f}% against the run's {theirs:.2f}% ({ours - theirs:+.2f} points)"
        differing = np.count_nonzero((chosen[0] != chosen[1]).any(axis=1))
        return (
            f"On {len(spelt):,} validation texts, "
            f"its accuracy is {change}, and {differing:,} get other labels"
        )

    return export_portable(out, run.config, int8, write, PortableClassifier, compare)


class TrainedClassifier(ClassifierMethods):
    """Every method takes raw text, and tokenizes it as training did."""

    _uses_jax = True

    def __init__(
        self, config: ConfigDict, folder: Path, weights: Tree, validation: Metrics
    ) -> None:
        labels = load_labels(folder)
        classes = validation.get("classes", {})
        tuned = [classes.get(name, {}).get("threshold", 0.5) for name in labels.names]
        super().__init__(
            config, folder, validation.get("calibration", {}), tuned if labels.multiple else None
        )
        self.params = jax.device_put(weights)
        self._validated = validation
        self._folder = folder
        self._own_text = OwnText(config, folder)
        make = make_student if config.train.teacher else make_model
        self.module = make(config, len(self._processor.vocabulary), len(self.labels))

    def _probabilities(
        self, spelt: list[list[str]], ids: list[np.ndarray], batch_size: int | None
    ) -> np.ndarray:
        return super()._probabilities(spelt, ids, batch_size or sizes().classified_texts)

    @products_in("float32")
    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        rows, width = shape
        pooled = min(width, classifier_settings(self.config).pooled_positions or width)
        return np.asarray(
            logits_of(self.module, self.params, cut(lines, rows, pooled, width - pooled))
        )[: len(lines)]

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        label_column: str | None = None,
    ) -> Metrics:
        """Measure the classifier on labelled texts.

        Args:
            *texts: Files' names, records or a data frame. By default, the run's test split.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            label_column: A table's column of labels, likewise.

        Returns:
            What `jaxlm eval` prints: loss, accuracy, F1, a table by class, and the majority
                class's.

        Raises:
            UsageError: A file cannot be read or has no labels, or the run's own data has changed.
        """
        check_positive("the batch size", batch_size)
        columns = [label_column] if label_column else self._labels.label_columns or [ANY_LABEL]
        found = self._find_documents(
            texts, self._reading(format or self.config.data.format, text_column, columns)
        )
        UnknownWatch.check(self._processor, found["test"].corpus)
        found["test"].warn_of_unseen(self._labels)
        settings = classifier_settings(self.config)
        task = ClassifierTask(settings, self.module, self._labels, found)
        task.decision = self._decision
        if self._ngrams:  # The stored n-gram model may have learnt the validation texts.
            task.use_ngrams(task.fit_ngrams("train") if "train" in found else self._ngrams, "test")
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _find_documents(self, texts: tuple[Any, ...], data: DataSettings) -> dict[str, Documents]:
        """The texts to judge, as "test".

        If they were held out of the training file, the others come too.
        """
        if texts:
            return {
                "test": labelled_documents(
                    Source.joined(texts, data), self._processor, self._labels
                )
            }
        test = find_sources(data, ("test",), builtin_labelled).get("test")
        if test:
            try:
                return {"test": labelled_documents(test, self._processor, self._labels)}
            except NoLabels:
                pass
        own = self._own_documents()
        log.warning(NO_TEST_SPLIT)
        found = {"test": own["valid"]}
        return found | {"train": own["train"]} if validates_on_training_file(own) else found

    def _own_documents(self) -> dict[str, Documents]:
        own = load_documents(self._own_text.data, self._processor, True, self._labels).documents
        needed = ("train", "valid") if validates_on_training_file(own) else ("valid",)
        self._own_text.check_validation("".join(own[split].fingerprint() for split in needed))
        return own

    def export(
        self, out: str | Path, format: str | None = None, *, int8: bool = False
    ) -> list[Path]:
        """Write the classifier for use without JAX, or its embedding.

        Args:
            out: The folder or file to write.
            format: portable, word2vec or word2vec-binary.
            int8: Make a portable export smaller and quicker, at a small cost that is logged.

        Returns:
            The files that were written.

        Raises:
            UsageError: The format is unknown or does not suit this model, or a file is in the way.
        """
        if wants_portable(format, int8):
            return to_portable(
                self, self._own_documents, self.module, jax.device_get(self.params), out, int8
            )
        vectors = as_vectors(self._processor.vocabulary, np.asarray(self.params["embedding"]))
        return export_vectors(vectors, out, vector_format(out, format, "portable"))

    def _illustration(self) -> str:
        if not self._validated:
            raise UsageError("the classifier has not been validated yet")
        try:
            rows = self._own_documents()["valid"].rows
        except UsageError:  # The run has left its data behind, and holds none of it.
            rows = []
        return mistakes.render(self._validated, rows, migrate.kept_mistakes(self._folder))
