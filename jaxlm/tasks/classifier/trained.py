"""What `jaxlm.load` returns for a classifier."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive, log
from jaxlm.tasks.classifier import figures, mistakes
from jaxlm.tasks.classifier.calibration import Calibration
from jaxlm.tasks.classifier.inputs import given_records
from jaxlm.tasks.classifier.ngrams import Ngrams
from jaxlm.tasks.classifier.tables import label_table
from jaxlm.tasks.classifier.task import (
    ClassifierTask,
    Decision,
    classifier_settings,
    logits_of,
    make_model,
    make_student,
)
from jaxlm.tasks.common.embeddings import as_vectors, export_vectors, vector_format
from jaxlm.tasks.common.held_out import NO_TEST_SPLIT, UnknownWatch, open_input
from jaxlm.text.batching.documents import cut, in_reading_order
from jaxlm.text.batching.padding import GROUP_LINES, by_length
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.document_splits import held_out_documents, load_documents
from jaxlm.text.datasets.documents import Documents, joined, with_columns
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.datasets.splits import find_sources
from jaxlm.text.readers.columns import ANY_LABEL, NoLabels
from jaxlm.text.readers.inputs import Input
from jaxlm.text.readers.records import Record
from jaxlm.text.readers.sources import Source
from jaxlm.text.tokenizers.rules import normalise
from jaxlm.training.runner import evaluate_once
from jaxlm.training.task import Metrics, Tree

LABELS_FILE = "labels.json"


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A blank text has no labels and no probabilities."""

    labels: tuple[str, ...]  # The likeliest first. One, unless the model was trained on several for a text.
    probabilities: dict[str, float]  # Every class's.
    place: str = ""  # Where the text came from.
    _delimiter: str = dataclasses.field(default=",", repr=False)
    _withheld: float | None = dataclasses.field(default=None, repr=False)

    @property
    def label(self) -> str:
        """The labels as one cell."""
        return self._delimiter.join(self.labels)

    @property
    def probability(self) -> float | None:
        """That of the first label, or of the one that `min_probability` withheld."""
        return self.probabilities[self.labels[0]] if self.labels else self._withheld

    def cells(self) -> tuple[str, str]:
        shown = [self.probabilities[label] for label in self.labels] or [self._withheld]
        return self.label, self._delimiter.join(f"{value:.6f}" for value in shown if value is not None)


class TrainedClassifier:
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree, validation: Metrics) -> None:
        self.config, self.params, self._validated = config, jax.device_put(weights), validation
        self._codec, self._labels = Codec.load(folder, config.data.tokenizer), load_labels(folder)
        self.labels = tuple(self._labels.names)
        make = make_student if config.train.get("teacher") else make_model
        self.module = make(config, len(self._codec.vocabulary), len(self.labels))
        self._ngrams = Ngrams.load(folder) if config.model.get("ngrams") else None
        tuned = [self._validated.get("classes", {}).get(name, {}).get("threshold", 0.5) for name in self.labels]
        thresholds = np.array(tuned) if self._labels.multiple else None
        self._decision = Decision(Calibration(**validation.get("calibration", {})), thresholds)

    def classify(self, texts: Any, **options: Any) -> Any:
        """The `Prediction` of one text, or a list for many. The options are those of `iter_predictions`."""
        found = list(self.iter_predictions([texts] if isinstance(texts, str) else texts, **options))
        return found[0] if isinstance(texts, str) else found

    def iter_predictions(
        self,
        texts: Any,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        min_probability: float = 0.0,
    ) -> Iterator[Prediction]:
        """One for each item of a list or row of a data frame. A `Path` is lines, a table, or a folder of texts."""
        texts = self._open(texts, format, text_column) if isinstance(texts, Path) else texts
        return self._predictions(
            *given_records(texts, self._reading(format, text_column, ())), batch_size, min_probability
        )

    def classify_table(
        self,
        file: str | Path | Input,
        out: str | Path | None = None,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        min_probability: float = 0.0,
    ) -> None:
        """Write a table again, to `out` or standard output, with columns for the label and its probability."""
        given = file if isinstance(file, Input) else self._open(Path(file), format, text_column, is_table=True)
        label_table(
            given, out, lambda records: self._predictions(records, given.name, False, batch_size, min_probability)
        )

    def _open(self, file: Path, format: str | None, text_column: str | None, is_table: bool = False) -> Input:
        data = with_columns(DataSettings.of(self.config), self._labels.text_columns, ())
        return open_input(file, data, format, text_column or (data.text_column if is_table else None))

    def _reading(self, format: str | None, text_column: str | None, label_columns: Iterable[str]) -> DataSettings:
        data = DataSettings.of(self.config, format=format or "auto")
        return with_columns(data, [text_column] if text_column else self._labels.text_columns, [*label_columns])

    def _predictions(
        self, records: Iterator[Record], name: str, live: bool, batch_size: int | None, least: float
    ) -> Iterator[Prediction]:
        check_positive("the batch size", batch_size)
        if not 0 <= least <= 1:
            raise UsageError(f"the least probability is {least}, but must be from 0 to 1")
        codec, watch, data = self._codec, UnknownWatch(self._codec, name), self.config.data
        while group := list(itertools.islice(records, 1 if live else GROUP_LINES)):
            lines, spelt = {}, []
            for index, record in enumerate(group):
                if any(field.strip() if isinstance(field, str) else field for field in record.fields):
                    line = joined(record, data.mark_fields)
                    tokens = codec.tokenizer(line) if isinstance(line, str) else list(map(normalise, line))
                    ids = watch.ids(tokens, record.place)
                    spelt.append(tokens)
                    lines[index] = in_reading_order(np.append(ids, codec.vocabulary.end), data.backwards)
            watch.end_group()
            found = dict(zip(lines, self._probabilities(list(lines.values()), spelt, batch_size or 64), strict=True))
            yield from (self._prediction(found.get(index), record.place, least) for index, record in enumerate(group))

    def _probabilities(self, lines: list[np.ndarray], spelt: list[list[str]], batch_size: int) -> np.ndarray:
        lengths, found = np.array([len(line) for line in lines]), np.zeros((len(lines), len(self.labels)))
        for chosen, (rows, width) in by_length(lengths, batch_size):
            pooled = min(width, classifier_settings(self.config).pooled_positions or width)
            batch = cut([lines[index] for index in chosen], rows, pooled, width - pooled)
            found[chosen] = np.asarray(logits_of(self.module, self.params, batch))[: len(chosen)]
        scores = self._ngrams.scores(spelt) if self._ngrams else 0.0
        return self._decision.calibration.probabilities(found, scores, self._labels.multiple)

    def _prediction(self, probabilities: np.ndarray | None, place: Place, least: float) -> Prediction:
        if probabilities is None:
            return Prediction((), {}, str(place))
        chosen = np.flatnonzero(figures.decide(probabilities[None], self._decision.thresholds)[0]).tolist()
        every = probabilities.tolist()
        labels = tuple(self.labels[i] for i in sorted(chosen, key=lambda i: -every[i]) if every[i] >= least)
        withheld = max((every[index] for index in chosen), default=None)
        return Prediction(
            labels, dict(zip(self.labels, every, strict=True)), str(place), self._labels.delimiter or ",", withheld
        )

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
        """The texts to judge, as "test". If they are the run's validation texts, its training texts come too."""
        if texts:
            return {"test": held_out_documents(Source.joined(texts, data), self._codec, self._labels)}
        if test := find_sources(data, ("test",), builtin_labelled).get("test"):
            try:
                return {"test": held_out_documents(test, self._codec, self._labels)}
            except NoLabels:
                pass
        log.warning(NO_TEST_SPLIT)
        own = load_documents(DataSettings.of(self.config), self._codec, True, self._labels).documents
        return {"train": own["train"], "test": own["valid"]}

    def export(self, out: str | Path, format: str | None = None) -> list[Path]:
        """Write the embedding as word2vec or word2vec-binary. Returns the file."""
        vectors = as_vectors(self._codec.vocabulary, np.asarray(self.params["embedding"]))
        return export_vectors(vectors, out, vector_format(out, format))

    def _illustration(self) -> str:
        if not self._validated:
            raise UsageError("the classifier has not been validated yet")
        return mistakes.render(self._validated)


def load_labels(folder: Path) -> Labels:
    try:
        return Labels(**json.loads((folder / LABELS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise FileError(folder / LABELS_FILE, "is missing or damaged; copy the whole run folder again") from None
