"""Texts with labels: reading them, and dividing them so that no held-out text is trained on."""

import dataclasses
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import Place, UsageError, log
from jaxlm.text.corpus.ids import Corpus, Part
from jaxlm.text.datasets.holding_out import draws, line_key
from jaxlm.text.datasets.labels import Cells, Labels
from jaxlm.text.readers.columns import NoLabels
from jaxlm.text.readers.decoding import warn_once
from jaxlm.text.readers.records import Record, field_text
from jaxlm.text.readers.sources import Source, as_line

FIELD = "xxfld"
_UNLABELLED_FOLDERS = ("unsup", "unlabelled", "unlabeled")
_EXCERPT = 300


def joined(record: Record, mark_fields: bool) -> str | list[str]:
    """A record's fields as one line of text, or as ready tokens."""
    if mark_fields:
        marked = (part for number, field in enumerate(record.fields, 1) for part in (f"{FIELD} {number}", field))
        record = record._replace(fields=tuple(marked))
    return as_line(record)


class Row(NamedTuple):
    """A text's place, its beginning for the report, and its labels or None."""

    place: Place
    excerpt: str
    labels: Cells | None
    key: int = 0  # See `holding_out.line_key`.


class Texts(Source):
    """One or more sources as one, with exactly one line for each record."""

    def __init__(self, *sources: Source) -> None:
        self.sources, self.name, self.data = sources, sources[0].name, sources[0].data
        self.notes = sources[0].notes
        for source in sources:  # Beside folders of classes, loose files are lists and notes.
            in_classes = [file for file in source.files if file.folder]
            if in_classes and len(in_classes) < len(source.files):
                loose = [file for file in source.files if not file.folder]
                warn_once(f"{len(loose):,} files are in no class's folder, and are left out, such as {loose[0]}.")
                source.files = in_classes

    def digest(self) -> str:
        folders = [bool(file.folder) for source in self.sources for file in source.files]
        parts = ["texts", self.data.mark_fields, folders, *(source.digest() for source in self.sources)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def pieces(self) -> Iterator[str | list[str]]:
        for source in self.sources:
            yield from (joined(record, self.data.mark_fields) for record in source.records())
        self.notes = self.sources[0].notes


def with_columns(data: DataSettings, text_columns: Sequence[str], label_columns: Sequence[str]) -> DataSettings:
    """The settings that find these columns again."""
    texts, labels = ",".join(text_columns), ",".join(label_columns)
    return data.replace(text_column=texts or data.text_column, label_column=labels or None)


def read_cells(source: Source, optional: bool = False) -> list[Row]:
    """Each record's label cells, as they stand. If `optional`, a table may lack the label column."""
    try:
        rows = list(map(_row, source.records()))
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


def parsed(rows: Sequence[Row], labels: Labels) -> list[Row]:
    """The rows, with their label cells turned into labels."""
    return [row._replace(labels=labels.parse(row.labels or (), row.place)) for row in rows]


def distinct_cells(rows: Sequence[Row]) -> dict[Cells, Place]:
    """Each combination of label cells, with the place where it first comes."""
    found: dict[Cells, Place] = {}
    for row in rows:
        found.setdefault(row.labels or (), row.place)
    return found


def is_labelled(rows: Sequence[Row]) -> np.ndarray:
    return np.array([row.labels is not None for row in rows], bool)


def text_keys(part: Part) -> list[bytes]:
    """For each line of a whole source, a value that is equal where the tokens are."""
    tokens = part.tokens
    codes = np.frombuffer(b"".join(_hashed(token.encode()) for token in tokens.types), np.uint64)
    numbers, ends = np.asarray(tokens.numbers), tokens.ends.tolist()
    return [_hashed(codes[numbers[a + 1 : b]].tobytes()) for a, b in itertools.pairwise(ends)]


def _hashed(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


def hold_out(rows: Sequence[Row], token_keys: Sequence[bytes], data: DataSettings) -> np.ndarray:
    """About `data.holdout` of each class, never the whole of one. Equal texts go together, under their rarest label."""
    by_text = data.holdout_by == "text"
    keys: Sequence[object] = [row.key for row in rows] if by_text else token_keys
    drawn = draws((row.key for row in rows), data.split_seed)
    counts = Counter(label for row in rows for label in row.labels or ())
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for index in np.flatnonzero(is_labelled(rows)).tolist():
        groups[keys[index]].append(index)
    strata: defaultdict[str, list[list[int]]] = defaultdict(list)
    for group in groups.values():
        labels = (label for index in group for label in rows[index].labels or ())
        strata[min(labels, key=lambda label: (counts[label], label), default="")].append(group)
    held, random, owed = np.zeros(len(rows), bool), np.random.default_rng([data.split_seed, 0]), 0.0
    for _, stratum in sorted(strata.items(), key=lambda item: (len(item[1]), item[0])):
        owed += data.holdout * len(stratum)
        taken = min(max(round(owed), len(stratum) >= 5), len(stratum) - 1)
        owed -= taken
        firsts = [group[0] for group in stratum]
        order = np.argsort(drawn[firsts]) if by_text else random.permutation(len(stratum))
        for chosen in order[:taken]:
            held[stratum[chosen]] = True
    if not held.any():
        raise UsageError("there are too few labelled rows to hold out a share; give more, or set data.valid")
    return held


@dataclasses.dataclass(frozen=True)
class Documents:
    """Line i of the corpus is row i."""

    corpus: Corpus
    rows: list[Row]

    def classes(self, labels: Labels) -> tuple[list[str], list[list[int]]]:
        """The classes' names and each row's classes. Labels that training never saw come after the others."""
        unseen: dict[str, int] = {}

        def find(label: str) -> int:
            known = labels.find(label)
            return unseen.setdefault(label, len(labels.names) + len(unseen)) if known is None else known

        ids = [[find(label) for label in row.labels or ()] for row in self.rows]
        return [*labels.names, *unseen], ids

    def warn_of_unseen(self, labels: Labels) -> None:
        found = [(row, label) for row in self.rows for label in row.labels or () if labels.find(label) is None]
        for row, label in found[:10]:
            log.warning(f"Warning: {row.place}: {label[:40]!r} is not a label of training, so it counts as a mistake.")
        if found[10:]:
            log.warning(f"Warning: {self.corpus.part.name} has {len(found) - 10:,} more such labels.")

    def fingerprint(self) -> str:
        return self.corpus.fingerprint() + _hashed(json.dumps([row.labels for row in self.rows]).encode()).hex()
