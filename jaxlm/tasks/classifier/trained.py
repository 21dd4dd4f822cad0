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
from jaxlm.tasks.classifier.inputs import given_records
from jaxlm.tasks.classifier.tables import label_table
from jaxlm.tasks.classifier.task import ClassifierSettings, ClassifierTask, make_model, predict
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

    @property
    def label(self) -> str:
        """The labels as one cell."""
        return self._delimiter.join(self.labels)

    @property
    def probability(self) -> float | None:
        """That of the first label."""
        return self.probabilities[self.labels[0]] if self.labels else None

    def cells(self) -> tuple[str, str]:
        return self.label, self._delimiter.join(f"{self.probabilities[label]:.6f}" for label in self.labels)


class TrainedClassifier:
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, folder: Path, weights: Tree, validation: Metrics) -> None:
        self.config, self.params, self._validated = config, jax.device_put(weights), validation
        self._codec, self._labels = Codec.load(folder, config.data.tokenizer), load_labels(folder)
        self.labels = tuple(self._labels.names)
        self.module = make_model(self.config, len(self._codec.vocabulary), len(self.labels))
        tuned = [self._validated.get("classes", {}).get(name, {}).get("threshold", 0.5) for name in self.labels]
        self._thresholds = np.array(tuned) if self._labels.multiple else None

    def classify(self, texts: Any, **options: Any) -> Any:
        """The `Prediction` of one text, or a list for many. The options are those of `iter_predictions`."""
        found = list(self.iter_predictions([texts] if isinstance(texts, str) else texts, **options))
        return found[0] if isinstance(texts, str) else found

    def iter_predictions(
        self, texts: Any, *, batch_size: int | None = None, format: str | None = None, text_column: str | None = None
    ) -> Iterator[Prediction]:
        """One for each item of a list or row of a data frame. A `Path` is lines, a table, or a folder of texts."""
        texts = self._open(texts, format, text_column) if isinstance(texts, Path) else texts
        return self._predictions(*given_records(texts, self._reading(format, text_column, ())), batch_size)

    def classify_table(
        self,
        file: str | Path | Input,
        out: str | Path | None = None,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
    ) -> None:
        """Write a table again, to `out` or standard output, with columns for the label and its probability."""
        given = file if isinstance(file, Input) else self._open(Path(file), format, text_column, is_table=True)
        label_table(given, out, lambda records: self._predictions(records, given.name, False, batch_size))

    def _open(self, file: Path, format: str | None, text_column: str | None, is_table: bool = False) -> Input:
        data = with_columns(DataSettings.of(self.config), self._labels.text_columns, ())
        return open_input(file, data, format, text_column or (data.text_column if is_table else None))

    def _reading(self, format: str | None, text_column: str | None, label_columns: Iterable[str]) -> DataSettings:
        data = DataSettings.of(self.config, format=format or "auto")
        return with_columns(data, [text_column] if text_column else self._labels.text_columns, [*label_columns])

    def _predictions(
        self, records: Iterator[Record], name: str, live: bool, batch_size: int | None
    ) -> Iterator[Prediction]:
        check_positive("the batch size", batch_size)
        codec, watch, data = self._codec, UnknownWatch(self._codec, name), self.config.data
        while group := list(itertools.islice(records, 1 if live else GROUP_LINES)):
            lines = {}
            for index, record in enumerate(group):
                if any(field.strip() if isinstance(field, str) else field for field in record.fields):
                    line = joined(record, data.mark_fields)
                    tokens = codec.tokenizer(line) if isinstance(line, str) else list(map(normalise, line))
                    ids = watch.ids(tokens, record.place)
                    lines[index] = in_reading_order(np.append(ids, codec.vocabulary.end), data.backwards)
            watch.end_group()
            found = dict(zip(lines, self._probabilities(list(lines.values()), batch_size or 64), strict=True))
            yield from (self._prediction(found.get(index), record.place) for index, record in enumerate(group))

    def _probabilities(self, lines: list[np.ndarray], batch_size: int) -> np.ndarray:
        lengths, found = np.array([len(line) for line in lines]), np.zeros((len(lines), len(self.labels)))
        for chosen, (rows, width) in by_length(lengths, batch_size):
            pooled = min(width, ClassifierSettings.of(self.config).pooled_positions or width)
            batch = cut([lines[index] for index in chosen], rows, pooled, width - pooled)
            found[chosen] = np.asarray(predict(self.module, self._labels.multiple, self.params, batch))[: len(chosen)]
        return found

    def _prediction(self, probabilities: np.ndarray | None, place: Place) -> Prediction:
        if probabilities is None:
            return Prediction((), {}, str(place))
        chosen = figures.decide(probabilities[None], self._thresholds)[0]
        labels = tuple(self.labels[index] for index in np.argsort(-probabilities, kind="stable") if chosen[index])
        every = dict(zip(self.labels, probabilities.tolist(), strict=True))
        return Prediction(labels, every, str(place), self._labels.delimiter or ",")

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
        documents = self._find_documents(texts, self._reading(format or self.config.data.format, text_column, columns))
        UnknownWatch.check(self._codec, documents.corpus)
        documents.warn_of_unseen(self._labels)
        settings = ClassifierSettings.of(self.config)
        task = ClassifierTask(settings, self.module, self._labels, {"test": documents}, self._thresholds)
        return evaluate_once(task, self.params, task.eval_batches("test", batch_size))

    def _find_documents(self, texts: tuple[Any, ...], data: DataSettings) -> Documents:
        if texts:
            return held_out_documents(Source.joined(texts, data), self._codec, self._labels)
        if test := find_sources(data, ("test",), builtin_labelled).get("test"):
            try:
                return held_out_documents(test, self._codec, self._labels)
            except NoLabels:
                pass
        log.warning(NO_TEST_SPLIT)
        return load_documents(DataSettings.of(self.config), self._codec, True, self._labels).documents["valid"]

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
