"""What a classifier does both as a run folder and as a portable export.

Nothing here imports JAX.
"""

import abc
import dataclasses
import json
import numbers
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive
from jaxlm.onnx.portable import GRAPH, Session
from jaxlm.tasks.classifier import metrics
from jaxlm.tasks.classifier.metrics import Calibration, Decision
from jaxlm.tasks.classifier.ngrams import Ngrams
from jaxlm.tasks.common.inputs import (
    FROM_PYTHON,
    CaughtUp,
    checked_text,
    in_groups,
    is_one,
    open_input,
    python_items,
)
from jaxlm.tasks.common.pickling import Picklable
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.text.batching.padding import by_length, padded
from jaxlm.text.batching.sentences import in_reading_order
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.documents import joined, with_columns
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.readers.decoding import lines, normalise
from jaxlm.text.readers.kinds import TABLES
from jaxlm.text.readers.line_formats import labelled_records
from jaxlm.text.readers.records import ReadingNotes, Record, is_sequence, make_field
from jaxlm.text.readers.sources import Input
from jaxlm.text.writers.tables import Added, Answer, write_with_columns

LABELS_FILE = "labels.json"


def given_records(texts: Any, data: DataSettings) -> tuple[Iterator[Record], str, CaughtUp]:
    """The records, a name for messages, and when to answer."""
    if isinstance(texts, Input):
        return (
            _whole_files(texts) if Path(texts.name).is_dir() else texts.records(),
            texts.name,
            texts.caught_up,
        )
    items = enumerate(python_items(texts, data), 1)
    return (
        (_as_record(item, Place(FROM_PYTHON, number), data) for number, item in items),
        FROM_PYTHON,
        None,
    )


def _whole_files(folder: Input) -> Iterator[Record]:
    """Each plain file is one text. A table has one in each row, as in training."""
    for file, kind in folder.kinds.items():
        if kind in TABLES:
            yield from folder.source(file).records(keep_blanks=True)
        else:
            yield Record(Place(str(file)), (" ".join(lines(file, folder.data.encoding)),))


def _as_record(item: Any, place: Place, data: DataSettings) -> Record:
    """An item is a record, a text, or a list of its tokens."""
    if isinstance(item, Record):
        return item
    if is_sequence(item) and all(isinstance(token, str | numbers.Integral) for token in item):
        return Record(place, (make_field(item, place),))
    text = checked_text(item, place)
    if data.format == "labelled":
        text = " ".join(
            str(record.fields[0]) for record in labelled_records(place.file, [text], ReadingNotes())
        )
    return Record(place, (make_field(text, place),))


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A text's labels. A blank text has no labels and no probabilities.

    Attributes:
        labels: The likeliest first. There is one, unless a text may have several.
        probabilities: Every class's probability.
        place: Where the text came from.
    """

    labels: tuple[str, ...]
    probabilities: dict[str, float]
    place: str = ""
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
        return self.label, self._delimiter.join(
            f"{value:.6f}" for value in shown if value is not None
        )


class ClassifierMethods(Picklable, abc.ABC):
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(
        self, config: ConfigDict, folder: Path, calibration: Mapping[str, float], thresholds: Any
    ) -> None:
        """`thresholds` has one for each class, or is None if a text has just one label."""
        self.config = config
        self._labels = load_labels(folder)
        self._processor = TextProcessor.load(folder, config.data.tokenizer)
        self.labels = tuple(self._labels.names)
        self._ngrams = Ngrams.load(folder) if config.model.ngrams else None
        self._watch = UnknownWatch(self._processor)
        self._decision = Decision(
            Calibration(**calibration), None if thresholds is None else np.array(thresholds)
        )

    @abc.abstractmethod
    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        """The network's (lines, classes) scores.

        The lines fit in `shape`, which is one of a few.
        """

    def classify(self, texts: Any, **options: Any) -> Any:
        """Label texts.

        Args:
            texts: One text or record; or a list, iterator or data frame of them; or the `Path` of a
                file. That may be lines, a table, or a folder of texts.
            **options: Those of `iter_predictions`.

        Returns:
            A `Prediction` for one text, or a list of them for many.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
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
        """Label any number of texts in bounded memory.

        Args:
            texts: As for `classify`.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            min_probability: Leave out a label that is less likely than this.

        Returns:
            A `Prediction` for each text, in order.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        texts = self._open(texts, format, text_column) if isinstance(texts, Path) else texts
        return self._predictions(
            *given_records(texts, self._reading(format, text_column, ())),
            batch_size,
            min_probability,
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
        """Write a table again, with columns for the label and its probability.

        Args:
            file: The table's name.
            out: The file to write. By default, standard output.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            min_probability: Leave out a label that is less likely than this.

        Raises:
            UsageError: The file is no table or lacks the column, or `out` cannot be written.
        """
        if not isinstance(file, str | Path | Input):
            raise UsageError(
                f"expected a table's name, not {type(file).__name__}; classify takes a data frame"
            )
        given = (
            file
            if isinstance(file, Input)
            else self._open(Path(file), format, text_column, is_table=True)
        )

        def answer(records: Iterator[Record]) -> Iterator[Answer]:
            for found in self._predictions(records, given.name, None, batch_size, min_probability):
                yield Answer((found.label, found.probability), found.cells())

        write_with_columns(
            given, out, Added({"predicted_label": str, "probability": float}, answer)
        )

    def _open(
        self, file: Path, format: str | None, text_column: str | None, is_table: bool = False
    ) -> Input:
        data = with_columns(DataSettings.of(self.config), self._labels.text_columns, ())
        return open_input(
            file, data, format, text_column or (data.text_column if is_table else None)
        )

    def _reading(
        self, format: str | None, text_column: str | None, label_columns: Iterable[str]
    ) -> DataSettings:
        data = DataSettings.of(self.config, format=format or "auto")
        return with_columns(
            data, [text_column] if text_column else self._labels.text_columns, [*label_columns]
        )

    def _predictions(
        self,
        records: Iterator[Record],
        name: str,
        caught_up: CaughtUp,
        batch_size: int | None,
        least: float,
    ) -> Iterator[Prediction]:
        check_positive("the batch size", batch_size)
        if not 0 <= least <= 1:
            raise UsageError(f"the least probability is {least}, but must be from 0 to 1")
        processor = self._processor
        watch = self._watch.of(name)
        data = self.config.data
        for group in in_groups(records, caught_up):
            lines = {}
            spelt = []
            for index, record in enumerate(group):
                if any(
                    field.strip() if isinstance(field, str) else field for field in record.fields
                ):
                    line = joined(record, data.mark_fields)
                    tokens = (
                        processor.tokenizer(line)
                        if isinstance(line, str)
                        else list(map(normalise, line))
                    )
                    spelt.append(tokens)
                    lines[index] = watch.ids(tokens, record.place)
            watch.end_group()
            found = dict(
                zip(
                    lines, self._probabilities(spelt, list(lines.values()), batch_size), strict=True
                )
            )
            yield from (
                self._prediction(found.get(index), record.place, least)
                for index, record in enumerate(group)
            )
        watch.end_input()

    def _probabilities(
        self, spelt: list[list[str]], ids: list[np.ndarray], batch_size: int | None
    ) -> np.ndarray:
        """(texts, classes), from each text's tokens and their ids."""
        end = self._processor.vocabulary.end
        backwards = self.config.data.backwards
        lines = [in_reading_order(np.append(line, end), backwards) for line in ids]
        lengths = np.array([len(line) for line in lines])
        found = np.zeros((len(lines), len(self.labels)))
        for chosen, shape in by_length(lengths, batch_size or 64):
            found[chosen] = self._logits([lines[index] for index in chosen], shape)
        scores = self._ngrams.scores(spelt) if self._ngrams else 0.0
        return self._decision.calibration.probabilities(found, scores, self._labels.multiple)

    def _prediction(
        self, probabilities: np.ndarray | None, place: Place, least: float
    ) -> Prediction:
        if probabilities is None:
            return Prediction((), {}, str(place))
        chosen = np.flatnonzero(
            metrics.decide(probabilities[None], self._decision.thresholds)[0]
        ).tolist()
        every = probabilities.tolist()
        labels = tuple(
            self.labels[i] for i in sorted(chosen, key=lambda i: -every[i]) if every[i] >= least
        )
        withheld = max((every[index] for index in chosen), default=None)
        return Prediction(
            labels,
            dict(zip(self.labels, every, strict=True)),
            str(place),
            self._labels.delimiter or ",",
            withheld,
        )


def load_labels(folder: Path) -> Labels:
    try:
        return Labels(**json.loads((folder / LABELS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise FileError(
            folder / LABELS_FILE, "is missing or damaged; copy the whole run folder again"
        ) from None


class PortableClassifier(ClassifierMethods):
    def __init__(self, config: ConfigDict, folder: Path, settings: dict[str, Any]) -> None:
        super().__init__(config, folder, settings["calibration"], settings["thresholds"])
        self._session = Session(folder / GRAPH)

    def _logits(self, lines: list[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
        ids, lengths = padded(lines, (len(lines), max(map(len, lines))))
        return self._session(["logits"], ids=ids, lengths=lengths)[0]
