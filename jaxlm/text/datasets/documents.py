"""From the `data.*` keys to a classifier's splits, so that no held-out text is trained on."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, log, warn_once
from jaxlm.text.corpus.cache import Piece
from jaxlm.text.corpus.ids import Corpus, Part
from jaxlm.text.corpus.processor import TextProcessor, read_part
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.builtin import builtin_labelled
from jaxlm.text.datasets.earlier import NO_KEYS, Earlier, answers_of
from jaxlm.text.datasets.holding_out import draws, line_key
from jaxlm.text.datasets.labels import Cells, Labels, row_weight
from jaxlm.text.datasets.splits import (
    Tokenized,
    describe_splits,
    extended_vocabulary,
    find_sources,
    is_closed,
    make_vocabulary,
)
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.columns import ANY_LABEL, NoLabels
from jaxlm.text.records.kinds import TABLES, kind_of
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Source, as_line
from jaxlm.text.tokenizers.rules import Tokenizer

FIELD = "xxfld"
_UNLABELLED_FOLDERS = ("unsup", "unlabelled", "unlabeled")
_EXCERPT = 300
_ROUND_VOCABULARY = 512


def joined(record: Record, mark_fields: bool) -> str | list[str]:
    """A record's fields as one line of text, or as ready tokens."""
    if mark_fields:
        marked = (
            part
            for number, field in enumerate(record.fields, 1)
            for part in (f"{FIELD} {number}", field)
        )
        record = record._replace(fields=tuple(marked))
    return as_line(record)


class Row(NamedTuple):
    """A text's place, its beginning for the report, and its labels or None."""

    place: Place
    excerpt: str
    labels: Cells | None
    key: int = 0  # See `holding_out.line_key`.
    weight: float = 1.0


class Texts(Source):
    """One or more sources as one, with exactly one line for each record."""

    def __init__(self, *sources: Source) -> None:
        self.sources = sources
        self.name = sources[0].name
        self.data = sources[0].data
        self.notes = sources[0].notes
        for source in sources:  # Beside folders of classes, loose files are lists and notes.
            in_classes = [file for file in source.files if file.folder]
            if in_classes and len(in_classes) < len(source.files):
                loose = [file for file in source.files if not file.folder]
                warn_once(
                    f"{len(loose):,} files are in no class's folder, "
                    f"and are left out, such as {loose[0]}."
                )
                source.files = in_classes

    @functools.cached_property
    def _kept(self) -> list[Piece] | None:
        """The lines of rows that are in memory anyway, so that they are read only once."""
        in_memory = all(isinstance(source.objects, list) for source in self.sources)
        return list(self._read()) if in_memory else None

    def digest(self) -> str:
        if self._kept is not None:
            parts: list[object] = [self._kept, self.notes.summary()]
        else:
            folders = [bool(file.folder) for source in self.sources for file in source.files]
            digests = (source.digest() for source in self.sources)
            parts = ["texts", self.data.mark_fields, folders, *digests]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def pieces(self) -> Iterator[Piece]:
        return self._read() if self._kept is None else iter(self._kept)

    def _read(self) -> Iterator[Piece]:
        for source in self.sources:
            yield from (joined(record, self.data.mark_fields) for record in source.records())
        self.notes = self.sources[0].notes


def with_columns(
    data: DataSettings, text_columns: Sequence[str], label_columns: Sequence[str]
) -> DataSettings:
    """The settings that find these columns again, and no weights."""
    texts = ",".join(text_columns)
    labels = ",".join(label_columns)
    return data.replace(
        text_column=texts or data.text_column, label_column=labels or None, weight_column=None
    )


def read_cells(source: Source, optional: bool = False) -> list[Row]:
    """Each record's label cells, as they stand.

    If `optional`, a table may lack the label column.
    """
    try:
        rows = list(map(_weighted_row if source.data.weight_column else _row, source.records()))
    except NoLabels:
        if not optional:
            raise
        source.data = with_columns(source.data, (), ())
        return [row._replace(labels=()) for row in read_cells(source)]
    loose = {str(file) for file in source.files if file.folder.lower() in _UNLABELLED_FOLDERS}
    return [row._replace(labels=()) if str(row.place) in loose else row for row in rows]


def _row(record: Record) -> Row:
    text = " ".join(map(field_text, record.fields))
    return Row(record.place, text[:_EXCERPT], record.labels, line_key(text))


def _weighted_row(record: Record) -> Row:
    """The weight comes after the labels. A row of weight 0 loses its labels."""
    if record.row is None or isinstance(record.row, str):
        raise FileError(record.place, "only a table has weights; leave out data.weight_column")
    labels = record.labels[:-1]
    weight = row_weight(record.labels[-1], record.place) if any(labels) else 1.0
    return _row(record)._replace(labels=labels if weight else (), weight=weight)


def parsed(rows: Sequence[Row], labels: Labels) -> list[Row]:
    """The rows, with their label cells turned into labels."""
    found = {cells: labels.parse(cells, place) for cells, place in distinct_cells(rows).items()}
    return [row._replace(labels=found[row.labels or ()]) for row in rows]


def distinct_cells(rows: Sequence[Row]) -> dict[Cells, Place]:
    """Each combination of label cells, with the place where it first comes."""
    found: dict[Cells, Place] = {}
    for row in rows:
        found.setdefault(row.labels or (), row.place)
    return found


def is_labelled(rows: Sequence[Row]) -> np.ndarray:
    return np.array([row.labels is not None for row in rows], bool)


def _token_keys(part: Part) -> np.ndarray:
    """For each line of a whole source, a number that is equal where the tokens are."""
    tokens = part.tokens
    codes = np.frombuffer(b"".join(_hashed(token.encode()) for token in tokens.types), np.uint64)
    numbers = np.asarray(tokens.numbers)
    lines = (numbers[a + 1 : b] for a, b in itertools.pairwise(tokens.ends.tolist()))
    return np.frombuffer(b"".join(_hashed(codes[line].tobytes()) for line in lines), np.uint64)


def _hashed(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


def hold_out(rows: Sequence[Row], token_keys: Sequence[int], data: DataSettings) -> np.ndarray:
    """About `data.holdout` of each class, never the whole of one.

    Equal texts go together, under their rarest label.
    """
    by_text = data.holdout_by == "text"
    keys = [row.key for row in rows] if by_text else token_keys
    drawn = draws((row.key for row in rows), data.split_seed)
    counts = Counter(label for row in rows for label in row.labels or ())
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for index in np.flatnonzero(is_labelled(rows)).tolist():
        groups[keys[index]].append(index)
    strata: defaultdict[str, list[list[int]]] = defaultdict(list)
    for group in groups.values():
        labels = (label for index in group for label in rows[index].labels or ())
        strata[min(labels, key=lambda label: (counts[label], label), default="")].append(group)
    held = np.zeros(len(rows), bool)
    random = np.random.default_rng([data.split_seed, 0])
    owed = 0.0
    for _, stratum in sorted(strata.items(), key=lambda item: (len(item[1]), item[0])):
        owed += data.holdout * len(stratum)
        taken = min(max(round(owed), len(stratum) >= 5), len(stratum) - 1)
        owed -= taken
        firsts = [group[0] for group in stratum]
        order = np.argsort(drawn[firsts]) if by_text else random.permutation(len(stratum))
        for chosen in order[:taken]:
            held[stratum[chosen]] = True
    return held


def keys_of(rows: Sequence[Row]) -> np.ndarray:
    return np.array([row.key for row in rows], np.uint64)


def _cells(rows: Sequence[Row]) -> list[Cells]:
    return [row.labels or () for row in rows]


def answers_in(rows: Sequence[Row]) -> np.ndarray:
    return answers_of(keys_of(rows), _cells(rows))


def _only(rows: Sequence[Row], marks: np.ndarray) -> list[Row]:
    """The others lose their labels."""
    pairs = zip(rows, marks, strict=True)
    return [row if is_marked else row._replace(labels=None) for row, is_marked in pairs]


def _hold_out_unlearnt(
    rows: Sequence[Row], token_keys: Sequence[int], data: DataSettings, earlier: Earlier
) -> np.ndarray:
    """A share of the new rows; and the earlier share too, if the n-grams are to start afresh."""
    keys = keys_of(rows)
    relabelled = keys[earlier.is_relabelled(answers_in(rows)) & is_labelled(rows)]
    was_held = np.isin(keys, earlier.validated) & ~np.isin(keys, np.r_[earlier.trained, relabelled])
    is_new = ~np.isin(keys, earlier.learnt)
    held = hold_out(_only(rows, is_new), token_keys, data)
    if not held.any():  # Each class may have but one new row, which a new class cannot spare.
        is_spare = [set(row.labels or ()) <= set(earlier.labels.names) for row in rows]
        held[np.flatnonzero(is_new & is_labelled(rows))[1::10]] = True
        held &= is_spare
    return held | (was_held & is_labelled(rows) & earlier.is_within(keys))


@dataclasses.dataclass(frozen=True)
class Documents:
    """Line i of the corpus is row i."""

    corpus: Corpus
    rows: list[Row]

    def classes(self, labels: Labels) -> tuple[list[str], list[list[int]]]:
        """The classes' names and each row's classes.

        Labels that training never saw come after the others.
        """
        unseen: dict[str, int] = {}

        def find(label: str) -> int:
            known = labels.find(label)
            if known is not None:
                return known
            return unseen.setdefault(label, len(labels.names) + len(unseen))

        ids = {cells: list(map(find, cells)) for cells in distinct_cells(self.rows)}
        return [*labels.names, *unseen], [ids[cells] for cells in _cells(self.rows)]

    def truth(self, labels: Labels) -> np.ndarray:
        """(texts, classes), with a column after the others for any class that `labels` lacks."""
        names, classes = self.classes(labels)
        truth = np.zeros((len(classes), len(names)), bool)
        rows = np.arange(len(classes)).repeat(list(map(len, classes)))
        truth[rows, list(itertools.chain.from_iterable(classes))] = True
        return truth

    @property
    def weights(self) -> np.ndarray:
        return np.array([row.weight for row in self.rows])

    def without(self, keys: np.ndarray) -> "Documents":
        """Less the rows of these texts."""
        is_kept = ~np.isin(keys_of(self.rows), keys)
        if is_kept.all():
            return self
        part = self.corpus.part
        ends = np.asarray(part.tokens.ends)
        lines = np.concatenate([np.arange(*span) for span in ends.searchsorted(part.spans)])
        chosen = np.isin(np.arange(len(ends) - 1), lines[is_kept])
        corpus = Corpus(part.select(chosen), self.corpus.vocabulary)
        return Documents(corpus, list(itertools.compress(self.rows, is_kept)))

    def warn_of_unseen(self, labels: Labels) -> None:
        found = [
            (row, label)
            for row in self.rows
            for label in row.labels or ()
            if labels.find(label) is None
        ]
        for row, label in found[:10]:
            log.warning(
                f"Warning: {row.place}: "
                f"{label[:40]!r} is not a label of training, so it counts as a mistake."
            )
        if found[10:]:
            log.warning(
                f"Warning: {self.corpus.part.name} has {len(found) - 10:,} more such labels."
            )

    def fingerprint(self) -> str:
        labels = json.dumps([row.labels for row in self.rows])
        weights = self.weights.tobytes() if (self.weights != 1).any() else b""
        return self.corpus.fingerprint() + _hashed(labels.encode() + weights).hex()


class DocumentSplits(NamedTuple):
    processor: TextProcessor
    labels: Labels
    documents: dict[str, Documents]
    # What a language model may learn from: the training texts, with or without labels.
    text: Corpus
    notes: list[str]


def _training_sources(
    data: DataSettings, earlier: Earlier | None
) -> tuple[dict[str, Texts], list[Row]]:
    """Each split's texts, and the training rows.

    A few rows may not show which column is which, so an update first tries its start's names.
    """

    def read(texts: Sequence[str], labels: Sequence[str]) -> tuple[dict[str, Texts], list[Row]]:
        sources = find_sources(with_columns(data, texts, labels), builtin=builtin_labelled)
        sources["train"].data = sources["train"].data.replace(weight_column=data.weight_column)
        splits = {split: Texts(source) for split, source in sources.items()}
        return splits, read_cells(sources["train"])

    if earlier and not (data.text_column or data.label_column):
        texts = earlier.labels.text_columns
        labels = earlier.labels.label_columns
        if len(labels) == 1 and not any(map(str.isdecimal, texts + labels)):
            with contextlib.suppress(UsageError):
                return read(texts, labels)
    return read((), [data.label_column or ANY_LABEL])


def _find_labels(
    source: Source, cells: list[Row], data: DataSettings, earlier: Earlier | None
) -> Labels:
    """How to read them."""
    columns = source.notes.text_columns, source.notes.label_columns
    labels = Labels.guess(
        distinct_cells(cells), *columns, earlier.reading(data) if earlier else data
    )
    labels = labels.joining_spellings(_cells(parsed(cells, labels)))
    if earlier:
        return earlier.with_spellings(labels, _cells(parsed(cells, labels)), source.name)
    return labels


def _conflicts(rows: Sequence[Row]) -> list[str]:
    """A line for the log, if the copies of any text have different labels."""
    firsts: dict[int, Row] = {}
    conflicts: dict[int, Row] = {}
    for row in itertools.compress(rows, is_labelled(rows)):
        first = firsts.setdefault(row.key, row)
        if set(first.labels or ()) != set(row.labels or ()):
            conflicts.setdefault(row.key, row)
    if not conflicts:
        return []
    key, row = next(iter(conflicts.items()))
    example = f"{firsts[key].place} and {row.place}"
    return [f"Texts with conflicting labels: {len(conflicts):,}, such as at {example}."]


def load_documents(
    data: DataSettings,
    inherited: TextProcessor | None,
    keep_vocabulary: bool,
    stored: Labels | None = None,
    earlier: Earlier | None = None,
    needs_validation: bool = True,
) -> DocumentSplits:
    """`inherited` gives the tokenizer.

    `stored` is the run's own reading of its labels, if it has been started. `earlier` is the
    classifier that it starts from.
    """
    if stored and stored.label_columns:  # A run keeps its columns, however they were found.
        data = with_columns(data, stored.text_columns, stored.label_columns)
    texts, cells = _training_sources(data, earlier)
    sources = {split: some.sources[0] for split, some in texts.items()}
    labels = stored or _find_labels(sources["train"], cells, data, earlier)
    rows = {"train": parsed(cells, labels)}
    for split in list(sources)[1:]:
        sources[split].data = with_columns(
            data, labels.text_columns, labels.label_columns or [ANY_LABEL]
        )
        rows[split] = parsed(read_cells(sources[split], optional=split == "test"), labels)
    if data.unlabelled is not None:
        texts["train"] = Texts(sources["train"], _unlabelled(data, labels))

    tokenized = Tokenized(data, texts, inherited)
    parts = tokenized.parts
    keys = {split: _token_keys(part) for split, part in parts.items()}
    rows["train"] += [Row(Place(""), "", None)] * (len(keys["train"]) - len(rows["train"]))
    chosen = {split: is_labelled(some) for split, some in rows.items()}
    for split in "train", "valid":
        if split in chosen and not chosen[split].any():
            raise _no_labels(parts[split].name)
    notes = _conflicts(rows["train"])
    if heavy := sum(row.weight >= 2 for row in rows["train"]):
        notes.append(
            f"{heavy:,} rows have a weight of 2 or more. They count as repeated, so the n-grams "
            "keep even their rarest words."
        )
    if earlier and "valid" in parts:
        learnt = np.isin(keys_of(rows["valid"]), earlier.learnt)
        chosen["valid"] &= ~learnt
        keys["valid"] = keys["valid"][~learnt]
        if not chosen["valid"].any():
            raise FileError(
                parts["valid"].name, "was learnt by the starting model; give other texts"
            )
        if learnt.any():
            notes.append(f"Left out of validation, as learnt before: {learnt.sum():,} rows.")
    free = ~np.isin(keys["train"], np.r_[keys.get("valid", NO_KEYS), keys.get("test", NO_KEYS)])
    if copies := np.count_nonzero(~free):
        notes.append(
            f"Left out of training, as copies of validation or test texts: {copies:,} rows."
        )
    free &= [row.weight > 0 for row in rows["train"]]
    name = parts["train"].name
    if not (free & chosen["train"]).any():
        raise UsageError(
            f"every text of {name} is also held out; give other data.valid and data.test"
        )
    if "valid" not in parts:
        usable = _only(rows["train"], free)
        if earlier:
            held = _hold_out_unlearnt(usable, keys["train"].tolist(), data, earlier)
        else:
            held = hold_out(usable, keys["train"].tolist(), data)
        if needs_validation and not (held.any() or earlier):
            raise UsageError(
                "there are too few labelled rows to hold out a share; give more, or set data.valid"
            )
        free &= ~np.isin(keys["train"], keys["train"][held])
        rows["valid"] = rows["train"]
        parts["valid"] = parts["train"].as_held_out()
        chosen["valid"] = held if held.any() else chosen["train"] & free  # See `lacks_validation`.
    chosen["train"] &= free
    if "test" in chosen and not chosen["test"].any():
        notes.append(
            f"{parts.pop('test').name} has no labels, so there is no test figure; "
            "jaxlm classify labels it."
        )

    text = parts["train"].select(free)
    if inherited is not None and keep_vocabulary:
        vocabulary = inherited.vocabulary
    elif inherited is not None and earlier:
        vocabulary = extended_vocabulary(data, inherited, text)
    else:
        vocabulary = _new_vocabulary(data, tokenized.tokenizer, text)
    tokenized.parts = {split: part.select(chosen[split]) for split, part in parts.items()}
    processor, corpora = tokenized.as_ids(vocabulary)
    documents = {
        split: Documents(corpus, list(itertools.compress(rows[split], chosen[split])))
        for split, corpus in corpora.items()
    }
    trained_on = documents["train"].rows
    if earlier:
        labels = earlier.with_classes(labels, _cells(trained_on), keys_of(trained_on), name)
    else:
        labels = labels.with_classes(_cells(trained_on), name)
    notes = describe_splits(data, processor, corpora) + notes
    notes += labels.describe(unlabelled=int((free & ~chosen["train"]).sum()))
    return DocumentSplits(processor, labels, documents, Corpus(text, vocabulary), notes)


def _new_vocabulary(data: DataSettings, tokenizer: Tokenizer, text: Part) -> Vocabulary:
    """An export lists the vocabulary, so no word that was seen once enters it unasked."""
    vocabulary = make_vocabulary(data.replace(min_count=data.min_count or 2), tokenizer, text)
    is_rounded = data.round_sizes and not is_closed(data, tokenizer, vocabulary)
    return vocabulary.padded(_ROUND_VOCABULARY) if is_rounded else vocabulary


def _unlabelled(data: DataSettings, labels: Labels) -> Source:
    """A table of it has the training table's text columns; plain lines stay plain."""
    source = Source(data.unlabelled, with_columns(data, labels.text_columns, ()), "data.unlabelled")
    kinds = (
        kind_of(file, source.data.replace(format="auto"), may_be_lines=True)
        for file in source.files
    )
    has_table = any(kind in TABLES for kind in kinds)
    plain = all(file.name.endswith(".txt") for file in source.files) and not has_table
    if data.format == "labelled" or plain:
        source.data = source.data.replace(format="text")
    return source


def _no_labels(name: str) -> NoLabels:
    return NoLabels(
        name,
        "has no labels; give a table with data.label_column, a folder for each class, "
        "or lines that start with their label and data.format=labelled",
    )


def labelled_documents(source: Source, processor: TextProcessor, labels: Labels) -> Documents:
    """The labelled rows of new text."""
    texts = Texts(source)
    rows = parsed(read_cells(source), labels)
    chosen = is_labelled(rows)
    if not chosen.any():
        raise _no_labels(texts.name)
    corpus = Corpus(read_part(texts, processor.tokenizer).select(chosen), processor.vocabulary)
    return Documents(corpus, list(itertools.compress(rows, chosen)))


def validates_on_training_file(documents: Mapping[str, Documents]) -> bool:
    """Whether the validation texts are a share of the training file."""
    return documents["valid"].corpus.part.tokens is documents["train"].corpus.part.tokens


def learns_from_validation(documents: Mapping[str, Documents]) -> bool:
    """Whether the n-grams learn the validation texts in the end."""
    return validates_on_training_file(documents) and not lacks_validation(documents)


def lacks_validation(documents: Mapping[str, Documents]) -> bool:
    """A run with no row to spare has its training rows in place of validation texts."""
    return documents["valid"].rows == documents["train"].rows
