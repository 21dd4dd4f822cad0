"""What `jaxlm.load` returns for a classifier."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError, log
from jaxlm.files import write_json
from jaxlm.kernels.platforms import products_in, sizes
from jaxlm.models.classifier import CORRECTION, Classifier, Student
from jaxlm.models.encoder import state_widths_of
from jaxlm.onnx.classifier import classifier_graph, student_graph
from jaxlm.onnx.encoder import Stack
from jaxlm.onnx.portable import GRAPH
from jaxlm.store import migrate
from jaxlm.tasks.classifier import metrics, mistakes
from jaxlm.tasks.classifier.evaluation import Evaluating
from jaxlm.tasks.classifier.history import NO_KEYS, History, Start
from jaxlm.tasks.classifier.methods import (
    LABELS_FILE,
    load_labels,
)
from jaxlm.tasks.classifier.ngrams import Ngrams, Recipe
from jaxlm.tasks.classifier.portable import PortableClassifier
from jaxlm.tasks.classifier.task import (
    ClassifierTask,
    classifier_settings,
    logits_of,
    make_model,
    make_student,
)
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.own_text import NO_TEST_SPLIT, OwnText
from jaxlm.tasks.common.portable import COMPARED_LINES, export_portable, wants_portable
from jaxlm.tasks.common.saving import Saving
from jaxlm.text.batching.sentences import cut
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.documents import (
    Documents,
    answers_in,
    keys_of,
    labelled_documents,
    load_documents,
    validates_on_training_file,
)
from jaxlm.text.datasets.earlier import Earlier
from jaxlm.text.datasets.pairs import spelt_lines
from jaxlm.text.datasets.splits import find_sources
from jaxlm.text.records.columns import NoLabels
from jaxlm.text.records.sources import Source
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree


def to_portable(
    run: "TrainedClassifier",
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
        if ngrams := run._repeated_ngrams():
            ngrams.save_small(folder) if int8 else ngrams.save(folder)
        return {
            "calibration": calibration._asdict(),
            "thresholds": None if thresholds is None else thresholds.tolist(),
        }

    def compare(exported: PortableClassifier) -> str:
        """The n-grams may have learnt the whole texts, which would hide a loss."""
        lines = itertools.islice(spelt_lines(own_documents()["valid"].corpus), COMPARED_LINES)
        spelt = [line[: len(line) // 2 + 1] for line in lines]
        ids = list(map(run._processor.vocabulary.encode, spelt))
        ours, theirs = (one._probabilities(spelt, ids, None) for one in (exported, run))
        is_other = metrics.decide(ours, thresholds) != metrics.decide(theirs, thresholds)
        moves = abs(ours - theirs).max(axis=1)
        return (
            f"Given half of each of {len(spelt):,} validation texts, it differs from the run on "
            f"{is_other.any(axis=1).sum():,}; "
            f"a probability moves by {moves.mean():.4f} on average, and {moves.max():.4f} at most"
        )

    return export_portable(
        out, run.config, int8, write, PortableClassifier, compare, run._figures_that_hold()
    )


class TrainedClassifier(Evaluating, Saving):
    """Every method takes raw text, and tokenizes it as training did."""

    _uses_jax = True
    _reads_later = False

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
        self._history = History.load(folder)
        self._start = Start.load(folder)
        self._lone_idfs = migrate.lone_ngram_idfs(folder)
        self._usual_rows = sizes().classified_texts
        self._own_text = OwnText(config, folder)
        make = make_student if config.train.teacher else partial(make_model, axis_name=None)
        self.module = make(config, len(self._processor.vocabulary), len(self.labels))

    def _lasting_metrics(self) -> Metrics:
        return self._decision.as_metrics(self.labels)

    def _repeated_ngrams(self) -> Ngrams | None:
        """Those that may go into an export or an update."""
        return self._ngrams and self._ngrams.without(self._lone_idfs)

    def _earlier(self) -> Earlier:
        """What it has learnt, as far as that can be known."""
        history = self._history
        if history:
            return Earlier(self._labels, history.trained, history.validated, history.answers)
        try:
            own = self._own_documents()
        except UsageError:
            return Earlier(self._labels, NO_KEYS, NO_KEYS)
        rows = own["train"].rows
        held = own["valid"].rows if validates_on_training_file(own) else []
        return Earlier(self._labels, keys_of(rows), keys_of(held), answers_in(rows + held))

    def _learnt(self, option: str) -> np.ndarray:
        learnt = self._earlier().learnt
        if not learnt.size:
            raise UsageError(
                f"{option} must leave out the texts that the model has learnt, and {self._folder} "
                "has no record of them; put its data back as it was, or train it again"
            )
        return learnt

    @products_in("float32")
    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        rows, width = shape
        pooled = min(width, classifier_settings(self.config).pooled_positions or width)
        return np.asarray(
            logits_of(self.module, self.params, cut(lines, rows, pooled, width - pooled))
        )[: len(lines)]

    def _figures(self, documents: Documents, is_own: bool, batch_size: int | None) -> Metrics:
        settings = classifier_settings(self.config)
        task = ClassifierTask(settings, self.module, self._labels, {"test": documents})
        task.decision = self._decision
        scores = self._valid_scores() if is_own else None
        if scores is not None:
            task.ngram_scores["test"] = scores
        elif self._ngrams:
            task.use_ngrams(self._ngrams, "test")
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _valid_scores(self) -> np.ndarray | None:
        if not self._ngrams:
            return None
        if self._history:
            return self._history.valid_scores
        own = self._own_documents()
        if not validates_on_training_file(own):
            return None
        task = ClassifierTask(classifier_settings(self.config), self.module, self._labels, own)
        ngrams = task.fit_ngrams("train", recipe=Recipe(**migrate.ngram_recipe(self._folder)))
        return ngrams.scores(list(spelt_lines(own["valid"].corpus)))

    def _own_texts(self, data: DataSettings) -> tuple[Documents, Source | None]:
        test = find_sources(data, ("test",), builtin_labelled).get("test")
        if test:
            with contextlib.suppress(NoLabels):
                return labelled_documents(test, self._processor, self._labels), test
        own = self._own_documents()
        if reason := self._start and self._start.why_unvalidated(own):
            raise UsageError(f"there are no validation texts, since {reason}; name a labelled file")
        log.warning(NO_TEST_SPLIT)
        return own["valid"], None

    def _own_documents(self) -> dict[str, Documents]:
        earlier = self._start.earlier if self._start else None
        data = self._own_text.data
        own = load_documents(data, self._processor, True, self._labels, earlier).documents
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
        if "accuracy" not in self._validated:
            raise UsageError("the classifier has no validation figures")
        try:
            rows = self._own_documents()["valid"].rows
        except UsageError:  # The run has left its data behind, and holds none of it.
            rows = []
        return mistakes.render(self._validated, rows, migrate.kept_mistakes(self._folder))
