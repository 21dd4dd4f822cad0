"""The verbs that a classifier has both as a run folder and as a portable export. Nothing here imports JAX."""

import abc
import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive
from jaxlm.tasks.classifier import figures
from jaxlm.tasks.classifier.calibration import Calibration
from jaxlm.tasks.classifier.figures import Decision
from jaxlm.tasks.classifier.inputs import given_records
from jaxlm.tasks.classifier.ngrams import Ngrams
from jaxlm.tasks.common.inputs import CaughtUp, in_groups, is_one, open_input
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.batching.documents import in_reading_order
from jaxlm.text.batching.padding import by_length
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.datasets.documents import joined, with_columns
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.readers.inputs import Input
from jaxlm.text.readers.records import Record
from jaxlm.text.tokenizers.rules import normalise
from jaxlm.text.writers.tables import write_with_predictions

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
        shown: list[Any] = [self.probabilities[label] for label in self.labels] or [self._withheld]
        return self.label, self._delimiter.join(f"{value:.6f}" for value in shown if value is not None)


class ClassifierVerbs(abc.ABC):
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, config: ConfigDict, folder: Path, calibration: Mapping[str, float], thresholds: Any) -> None:
        """`thresholds` has one for each class, or is None if a text has just one label."""
        self.config, self._labels = config, load_labels(folder)
        self._codec, self.labels = Codec.load(folder, config.data.tokenizer), tuple(self._labels.names)
        self._ngrams = Ngrams.load(folder) if config.model.ngrams else None
        self._watch = UnknownWatch(self._codec)
        self._decision = Decision(Calibration(**calibration), None if thresholds is None else np.array(thresholds))

    @abc.abstractmethod
    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        """The network's (lines, classes) scores. The lines fit in `shape`, which is one of a few."""

    def classify(self, texts: Any, **options: Any) -> Any:
        """The `Prediction` of one text, or a list for many. The options are those of `iter_predictions`."""
        found = list(self.iter_predictions(texts, **options))
        text_column = options.get("text_column") or ",".join(self._labels.text_columns)
        return found[0] if is_one(texts, text_column) else found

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
        if not isinstance(file, str | Path | Input):
            raise UsageError(f"expected a table's name, not {type(file).__name__}; classify takes a data frame")
        given = file if isinstance(file, Input) else self._open(Path(file), format, text_column, is_table=True)
        write_with_predictions(
            given, out, lambda records: self._predictions(records, given.name, None, batch_size, min_probability)
        )

    def _open(self, file: Path, format: str | None, text_column: str | None, is_table: bool = False) -> Input:
        data = with_columns(DataSettings.of(self.config), self._labels.text_columns, ())
        return open_input(file, data, format, text_column or (data.text_column if is_table else None))

    def _reading(self, format: str | None, text_column: str | None, label_columns: Iterable[str]) -> DataSettings:
        data = DataSettings.of(self.config, format=format or "auto")
        return with_columns(data, [text_column] if text_column else self._labels.text_columns, [*label_columns])

    def _predictions(
        self, records: Iterator[Record], name: str, caught_up: CaughtUp, batch_size: int | None, least: float
    ) -> Iterator[Prediction]:
        check_positive("the batch size", batch_size)
        if not 0 <= least <= 1:
            raise UsageError(f"the least probability is {least}, but must be from 0 to 1")
        codec, watch, data = self._codec, self._watch.of(name), self.config.data
        for group in in_groups(records, caught_up):
            lines, spelt = {}, []
            for index, record in enumerate(group):
                if any(field.strip() if isinstance(field, str) else field for field in record.fields):
                    line = joined(record, data.mark_fields)
                    tokens = codec.tokenizer(line) if isinstance(line, str) else list(map(normalise, line))
                    spelt.append(tokens)
                    lines[index] = watch.ids(tokens, record.place)
            watch.end_group()
            found = dict(zip(lines, self._probabilities(spelt, list(lines.values()), batch_size), strict=True))
            yield from (self._prediction(found.get(index), record.place, least) for index, record in enumerate(group))
        watch.end_input()

    def _probabilities(self, spelt: list[list[str]], ids: list[np.ndarray], batch_size: int | None) -> np.ndarray:
        """(texts, classes), from each text's tokens and their ids."""
        end, backwards = self._codec.vocabulary.end, self.config.data.backwards
        lines = [in_reading_order(np.append(line, end), backwards) for line in ids]
        lengths, found = np.array([len(line) for line in lines]), np.zeros((len(lines), len(self.labels)))
        for chosen, shape in by_length(lengths, batch_size or 64):
            found[chosen] = self._logits([lines[index] for index in chosen], shape)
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


def load_labels(folder: Path) -> Labels:
    try:
        return Labels(**json.loads((folder / LABELS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise FileError(folder / LABELS_FILE, "is missing or damaged; copy the whole run folder again") from None
