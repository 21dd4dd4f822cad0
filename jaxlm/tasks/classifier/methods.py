"""What a classifier does both as a run folder and as a portable export.

Nothing here imports JAX.
"""

import abc
import dataclasses
import itertools
import json
import numbers
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from scipy import special

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive
from jaxlm.tasks.classifier import metrics
from jaxlm.tasks.classifier.choosing import most_uncertain
from jaxlm.tasks.classifier.explaining import word_effects
from jaxlm.tasks.classifier.metrics import Calibration, Decision
from jaxlm.tasks.classifier.ngrams import Ngrams
from jaxlm.tasks.classifier.prediction import Prediction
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
from jaxlm.text.batching.padding import by_length
from jaxlm.text.batching.sentences import in_reading_order
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.documents import joined, with_columns
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.records.cells import field_text, is_sequence, make_field
from jaxlm.text.records.decoding import lines, normalise
from jaxlm.text.records.kinds import TABLES
from jaxlm.text.records.line_formats import without_labels
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Input
from jaxlm.text.records.writing.answers import Added, write_with_columns
from jaxlm.text.records.writing.texts import Answer

LABELS_FILE = "labels.json"
_LEAST_CHANCE = 1e-15


def given_records(texts: Any, data: DataSettings) -> tuple[Iterator[Record], str, CaughtUp]:
    """The records, a name for messages, and when to answer."""
    if isinstance(texts, Input):
        return (
            _whole_files(texts)
            if Path(texts.name).is_dir()
            else texts.records(keep_blanks=True, keep_rows=True),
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
            yield from Input(file, folder.data).records(keep_blanks=True)
        else:
            yield Record(Place(str(file)), (" ".join(lines(file, folder.data.encoding)),))


def _as_record(item: Any, place: Place, data: DataSettings) -> Record:
    """An item is a record, a text, or a list of its tokens."""
    if isinstance(item, Record):
        return item
    if is_sequence(item) and all(isinstance(token, str | numbers.Integral) for token in item):
        return Record(place, (make_field(item, place),))
    text = checked_text(item, place)
    text = without_labels(text) if data.format == "labelled" else text
    return Record(place, (make_field(text, place),))


class ClassifierMethods(Picklable, abc.ABC):
    """Every method takes raw text, and tokenizes it as training did."""

    _usual_rows = 64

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

    @abc.abstractmethod
    def _learnt(self, option: str) -> np.ndarray:
        """The keys of the texts that it has learnt. If they are unknown, `option` is refused."""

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
        return found[0] if is_one(texts, text_column) and not options.get("uncertain") else found

    def explain(self, texts: Any, **options: Any) -> Any:
        """Label texts, and find the words that most raised and lowered each one's label.

        Args:
            texts: As for `classify`.
            **options: Those of `iter_predictions`.

        Returns:
            As `classify`, with `words`, `raised_by` and `lowered_by`. A notebook shades the words.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        return self.classify(texts, explain=True, **options)

    def iter_predictions(
        self,
        texts: Any,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        min_probability: float = 0.0,
        uncertain: int | None = None,
        explain: bool = False,
    ) -> Iterator[Prediction]:
        """Label any number of texts in bounded memory.

        Args:
            texts: As for `classify`.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            min_probability: Leave out a label that is less likely than this.
            uncertain: Give only this many: those whose labels would teach most, the best first.
            explain: Find each word's effect on the label.

        Returns:
            A `Prediction` for each text, in order.

        Raises:
            UsageError: An input is not text, a file cannot be read, or an option is out of range.
        """
        texts = self._open(texts, format, text_column) if isinstance(texts, Path) else texts
        check_positive("the number of uncertain texts", uncertain)
        given = given_records(texts, self._reading(format, text_column, ()))
        found = self._predictions(*given, batch_size, min_probability, explain)
        if uncertain is None:
            return found
        learnt = self._learnt("--uncertain")
        return iter(most_uncertain(found, uncertain, self._decision.thresholds, learnt))

    def classify_table(
        self,
        file: str | Path | Input,
        out: str | Path | None = None,
        *,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        min_probability: float = 0.0,
        top: int = 1,
        uncertain: int | None = None,
        explain: bool = False,
    ) -> None:
        """Write a table again, with columns for the label and its probability.

        Args:
            file: The table's name.
            out: The file to write. By default, standard output.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            min_probability: Leave out a label that is less likely than this.
            top: Give this many choices, each with its probability.
            uncertain: Keep only this many rows: those whose labels would teach most.
            explain: Add the words that most raised and lowered the label.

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
        check_positive("top", top)
        more = min(top, len(self.labels)) - 1
        types = {"predicted_label": str, "probability": float}
        for rank in range(2, more + 2):
            types |= {f"choice_{rank}": str, f"choice_{rank}_probability": float}
        if explain:
            types |= {"raised_by": str, "lowered_by": str}
        wanted = None
        if uncertain is not None:
            picked = self.iter_predictions(given, batch_size=batch_size, uncertain=uncertain)
            wanted = {found.text for found in picked}

        def answer(records: Iterator[Record]) -> Iterator[Answer | None]:
            options = batch_size, min_probability, explain
            for found in self._predictions(records, given.name, None, *options):
                if found.probabilities and (wanted is None or found.text in wanted):
                    reasons = found._reasons() if explain else []
                    yield Answer([*found._values(more), *reasons], [*found.cells(more), *reasons])
                else:
                    yield None
                if wanted:
                    wanted.discard(found.text)

        write_with_columns(given, out, Added(types, answer, picks_rows=wanted is not None))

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
        explain: bool,
    ) -> Iterator[Prediction]:
        check_positive("the batch size", batch_size)
        if not 0 <= least <= 1:
            raise UsageError(f"the least probability is {least}, but must be from 0 to 1")
        watch = self._watch.of(name)
        numbers = itertools.count()
        for group in in_groups(records, caught_up):
            lines = {}
            spelt = []
            for index, record in enumerate(group):
                if any(
                    field.strip() if isinstance(field, str) else field for field in record.fields
                ):
                    tokens = self._tokens(record)
                    spelt.append(tokens)
                    lines[index] = watch.ids(tokens, record.place)
            watch.end_group()
            found = dict(
                zip(
                    lines, self._probabilities(spelt, list(lines.values()), batch_size), strict=True
                )
            )
            for index, record in enumerate(group):
                prediction = self._prediction(found.get(index), record, next(numbers), least)
                yield self._explained(prediction, record) if explain else prediction
        watch.end_input()

    def _tokens(self, record: Record) -> list[str]:
        line = joined(record, self.config.data.mark_fields)
        if isinstance(line, str):
            return self._processor.tokenizer(line)
        return list(map(normalise, line))

    def _explained(self, found: Prediction, record: Record) -> Prediction:
        """A text that gets no label is explained by its likeliest class."""
        if not found.probabilities:
            return found
        label = max(found.labels or self.labels, key=found.probabilities.__getitem__)
        column = self.labels.index(label)

        def log_odds(records: list[Record]) -> np.ndarray:
            spelt = list(map(self._tokens, records))
            ids = list(map(self._processor.vocabulary.encode, spelt))
            chances = self._probabilities(spelt, ids, None)[:, column].astype(float)
            return special.logit(chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))

        return dataclasses.replace(found, words=word_effects(record, log_odds))

    def _probabilities(
        self,
        spelt: list[list[str]],
        ids: list[np.ndarray],
        batch_size: int | None,
        scores: Any = None,
    ) -> np.ndarray:
        """(texts, classes), from each text's tokens and their ids, and any n-grams' `scores`."""
        found = self._network_logits(ids, batch_size)
        if scores is None:
            scores = self._ngrams.scores(spelt) if self._ngrams else 0.0
        return self._decision.calibration.probabilities(found, scores, self._labels.multiple)

    def _network_logits(self, ids: list[np.ndarray], batch_size: int | None) -> np.ndarray:
        end = self._processor.vocabulary.end
        backwards = self.config.data.backwards
        lines = [in_reading_order(np.concatenate([line, [end]]), backwards) for line in ids]
        lengths = np.array([len(line) for line in lines])
        found = np.zeros((len(lines), len(self.labels)))
        for chosen, shape in by_length(lengths, batch_size or self._usual_rows):
            found[chosen] = self._logits([lines[index] for index in chosen], shape)
        return found

    def _prediction(
        self, probabilities: np.ndarray | None, record: Record, index: int, least: float
    ) -> Prediction:
        about: dict[str, Any] = {"text": " ".join(map(field_text, record.fields))}
        about |= {"index": index, "_row": record.row}
        if probabilities is None:
            return Prediction((), {}, str(record.place), **about)
        chosen = np.flatnonzero(
            metrics.decide(probabilities[None], self._decision.thresholds)[0]
        ).tolist()
        every = probabilities.tolist()
        labels = tuple(
            self.labels[i] for i in sorted(chosen, key=lambda i: -every[i]) if every[i] >= least
        )
        withheld = max((every[i] for i in chosen), default=None)
        return Prediction(
            labels,
            dict(zip(self.labels, every, strict=True)),
            str(record.place),
            self._labels.delimiter or ",",
            withheld,
            **about,
        )


def load_labels(folder: Path) -> Labels:
    try:
        return Labels(**json.loads((folder / LABELS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise FileError(
            folder / LABELS_FILE, "is missing or damaged; copy the whole run folder again"
        ) from None
