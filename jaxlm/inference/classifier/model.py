"""What `jaxlm.load` returns for a classifier."""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy import special

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError, check_positive
from jaxlm.inference.classifier import metrics, routing
from jaxlm.inference.classifier.choosing import most_uncertain
from jaxlm.inference.classifier.evaluation import evaluate
from jaxlm.inference.classifier.explaining import word_effects
from jaxlm.inference.classifier.inputs import given_records
from jaxlm.inference.classifier.metrics import Decision
from jaxlm.inference.classifier.ngrams import Ngrams
from jaxlm.inference.classifier.own_rows import OwnRows
from jaxlm.inference.classifier.prediction import Prediction
from jaxlm.inference.inputs import (
    CaughtUp,
    in_groups,
    is_one,
    open_input,
)
from jaxlm.inference.model import Model
from jaxlm.inference.origin import Origin, unpacked
from jaxlm.inference.unknown_words import UnknownWatch
from jaxlm.store import migrate
from jaxlm.store.progress import Metrics
from jaxlm.text.batching.padding import by_length
from jaxlm.text.batching.sentences import in_reading_order
from jaxlm.text.datasets.documents import joined, with_columns
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.columns import ANY_LABEL
from jaxlm.text.records.decoding import normalise
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Input
from jaxlm.text.records.writing.answers import Added, write_with_columns
from jaxlm.text.records.writing.texts import Answer

LABELS_FILE = "labels.json"
_LEAST_CHANCE = 1e-15


class ClassifierBackend(Protocol):
    rows: int  # Texts in a batch, unless its size is given.

    def logits(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """The network's (lines, classes) scores."""


class Classifier(Model):
    """Every method takes raw text, and tokenizes it as training did."""

    def __init__(self, origin: Origin) -> None:
        if origin.weights and "head_0" not in origin.weights:
            raise FileError(
                origin.folder,
                "has not got past its language model; run its training command again to go on",
            )
        super().__init__(origin)
        self._labels = load_labels(origin.folder)
        self.labels = tuple(self._labels.names)
        self._ngrams = Ngrams.load(origin.folder) if self.config.model.ngrams else None
        self._decision = Decision.of(origin.facts, self._labels)
        self._own_rows = OwnRows(origin, self._processor, self._labels)
        self._watch = UnknownWatch(self._processor)
        self._has_network = self.config.train.epochs > 0
        self._data = DataSettings.of(self.config)
        self._usual_reading = self._reading(None, None, ())

    @property
    def _jax_backend(self) -> Any:
        self._check_has_network()
        return super()._jax_backend

    def _check_has_network(self) -> None:
        if not self._has_network:
            raise UsageError(
                "this classifier is its n-grams alone, with no network or embedding; export it "
                "with --format=portable, or train one with train.epochs over 0"
            )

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
        is_usual = not (format or text_column)
        data = self._usual_reading if is_usual else self._reading(format, text_column, ())
        given = given_records(texts, data)
        found = self._predictions(*given, batch_size, min_probability, explain)
        if uncertain is None:
            return found
        learnt = self._own_rows.learnt("--uncertain")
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

    def eval(
        self,
        *texts: Any,
        batch_size: int | None = None,
        format: str | None = None,
        text_column: str | None = None,
        label_column: str | None = None,
        precision: float | None = None,
        against: Any = None,
    ) -> dict[str, Any]:
        """Measure the classifier on labelled texts.

        Args:
            *texts: Files' names, records or a data frame. By default, the run's test split.
            batch_size: The most rows at a time.
            format: How to read a file, as `data.format` names it. By default that is worked out.
            text_column: A table's column of text. By default it is the one that training read.
            label_column: A table's column of labels, likewise.
            precision: Find the lowest `threshold` at which labels are right this often.
            against: An older classifier, or its folder, with which to compare.

        Returns:
            What `jaxlm eval` prints: accuracy, F1, a table by class, and the majority class's.

        Raises:
            UsageError: A file cannot be read or has no labels, or the run's own data has changed.
        """
        check_positive("the batch size", batch_size)
        routing.check_precision(precision)
        is_name = isinstance(against, str | os.PathLike)
        old = self._origin.open_other(against) if is_name else against
        if old is not None and not isinstance(old, Classifier):
            raise UsageError("--against is not a classifier; give an older run or export of one")
        columns = [label_column] if label_column else self._labels.label_columns or [ANY_LABEL]
        data = self._reading(format or self.config.data.format, text_column, columns)
        return evaluate(self, texts, data, batch_size, precision, old)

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
        if format != "portable":
            self._check_has_network()
        return self._origin.export(self, out, format, int8)

    def _lasting_metrics(self) -> Metrics:
        return self._decision.as_metrics(self.labels)

    def _repeated_ngrams(self) -> Ngrams | None:
        """Those that may go into an export or an update."""
        with unpacked(self._origin.files) as folder:
            return self._ngrams and self._ngrams.without(migrate.lone_ngram_idfs(folder))

    def _open(
        self, file: Path, format: str | None, text_column: str | None, is_table: bool = False
    ) -> Input:
        data = with_columns(self._data, self._labels.text_columns, ())
        return open_input(
            file, data, format, text_column or (data.text_column if is_table else None)
        )

    def _reading(
        self, format: str | None, text_column: str | None, label_columns: Iterable[str]
    ) -> DataSettings:
        data = self._data.replace(format=format or "auto")
        return with_columns(
            data, [text_column] if text_column else self._labels.text_columns, [*label_columns]
        )

    def _predictions(
        self,
        records: Iterable[Record],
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
            is_text, probabilities = self._of_group(group, watch, batch_size)
            marks = metrics.decide(probabilities, self._decision.thresholds)
            answers = zip(probabilities.tolist(), marks, strict=True)
            for record, has_answer in zip(group, is_text, strict=True):
                answer = next(answers) if has_answer else None
                prediction = self._prediction(answer, record, next(numbers), least)
                yield self._explained(prediction, record) if explain else prediction
        watch.end_input()

    def _of_group(
        self, records: Sequence[Record], watch: UnknownWatch, batch_size: int | None
    ) -> tuple[list[bool], np.ndarray]:
        """Which records are not blank, and the (texts, classes) probabilities of those."""
        is_text = [bool(record.text.strip()) for record in records]
        texts = list(itertools.compress(records, is_text))
        spelt = list(map(self._tokens, texts))
        ids = watch.ids(spelt, (record.place for record in texts))
        return is_text, self._probabilities(spelt, ids, batch_size)

    def _table(self, texts: Sequence[str]) -> np.ndarray:
        """The (texts, classes) probabilities. A blank text has NaN."""
        table = np.full((len(texts), len(self.labels)), np.nan)
        records = given_records(texts, self._usual_reading).items
        start = 0
        for group in in_groups(records, None):
            is_text, probabilities = self._of_group(group, self._watch, None)
            table[start : start + len(group)][is_text] = probabilities
            start += len(group)
        return table

    def _tokens(self, record: Record) -> list[str]:
        line = joined(record, self._data.mark_fields)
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
            chances = self._of_tokens(list(map(self._tokens, records)))[:, column]
            return special.logit(chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))

        return dataclasses.replace(found, words=word_effects(record, log_odds))

    def _of_tokens(self, spelt: list[list[str]]) -> np.ndarray:
        """The probabilities of texts that are no user's input, and so need no warning."""
        return self._probabilities(spelt, list(map(self._processor.vocabulary.encode, spelt)), None)

    def _probabilities(
        self, spelt: list[list[str]], ids: list[np.ndarray], batch_size: int | None
    ) -> np.ndarray:
        """(texts, classes), from each text's tokens and their ids."""
        logits = self._network_logits(ids, batch_size)
        scores = self._ngrams.scores(spelt) if self._ngrams else 0.0
        return self._decision.calibration.probabilities(logits, scores, self._labels.multiple)

    def _network_logits(self, ids: list[np.ndarray], batch_size: int | None) -> np.ndarray | None:
        if not self._has_network:
            return None
        end = np.array([self._processor.vocabulary.end], np.int32)
        backwards = self.config.data.backwards
        lines = [in_reading_order(np.concatenate([line, end]), backwards) for line in ids]
        lengths = np.array([len(line) for line in lines])
        found = np.zeros((len(lines), len(self.labels)))
        backend: ClassifierBackend = self._backend
        for chosen in by_length(lengths, batch_size or backend.rows):
            found[chosen] = backend.logits([lines[index] for index in chosen])
        return found

    def _prediction(
        self,
        answer: tuple[list[float], np.ndarray] | None,
        record: Record,
        index: int,
        least: float,
    ) -> Prediction:
        """`answer` has each class's probability, and whether it is chosen."""
        about: dict[str, Any] = {"text": " ".join(map(field_text, record.fields))}
        about |= {"index": index, "_row": record.row}
        if answer is None:
            return Prediction((), {}, str(record.place), **about)
        every, marks = answer
        chosen = marks.nonzero()[0].tolist()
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
