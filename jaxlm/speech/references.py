"""Each utterance's right transcript, and the error rates of hypotheses against it.

A file of them has `id words` lines, a table, or plain lines in order.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.config import base_config
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, Quoting, UsageError, log
from jaxlm.speech.nbest import unescaped
from jaxlm.text.readers.columns import TEXT_NAMES, fold
from jaxlm.text.readers.decoding import lines, normalise, without_case
from jaxlm.text.readers.delimited import Row, delimited_rows
from jaxlm.text.readers.kinds import are_numbers, kind_of, transcript_kind
from jaxlm.text.readers.records import ReadingNotes, Record, cell_text, field_text, is_sequence
from jaxlm.text.readers.sources import Source
from jaxlm.text.readers.streams import File
from jaxlm.text.readers.tables import table_records
from jaxlm.text.readers.workbooks import workbook_sheets

_ID_NAMES = ("id", "utt_id", "uttid", "utterance_id", "utt", "utterance", "key")
_REFERENCE_NAMES = ("reference", "references", "ref", *TEXT_NAMES, "words", "target")
_DEEPEST_HEADER = 20
UNITS: dict[str, Any] = {"wer": str.split, "cer": lambda text: " ".join(text.split())}
_RESAMPLINGS = 1000


def read_references(path: str | Path, utterances: Set[str]) -> dict[str, str]:
    """The ids that are wanted show how the file is laid out, and which column has them."""
    source = Source(Path(path), DataSettings.of(base_config()))
    found: dict[str, Record] = {}
    for file in source.files:
        for record in _records(source, file, utterances):
            key = record.labels[0]
            if key in found:
                raise FileError(
                    record.place,
                    f"{key} is already at {found[key].place}; give each id only one line",
                )
            found[key] = record
    return {key: field_text(record.fields[0]).strip() for key, record in found.items()}


def _records(source: Source, file: File, utterances: Set[str]) -> Iterator[Record]:
    name = str(file)
    kind = kind_of(file, source.data)
    if kind in ("jsonl", "parquet"):
        return _from_table(name, _as_rows(source.objects_in(file, kind)), source.data, utterances)
    if kind == "xlsx":
        sheets = workbook_sheets(file, source.data, source.notes)
        tables = (_from_table(name, list(rows), source.data, utterances) for _, rows in sheets)
        return itertools.chain.from_iterable(tables)
    every = list(lines(file))
    kind = transcript_kind(file, kind, every, utterances)
    if kind == "text":
        return _in_order(name, list(enumerate(every, 1)), utterances)
    if kind != "kaldi":
        rows = list(delimited_rows(name, every[:500], iter(every[500:]), kind)[1])
        return _from_table(name, rows, source.data, utterances)
    words = [line.split(None, 1) for line in every]
    rows = [(number, some) for number, some in enumerate(words, 1) if some]
    has_header = bool(rows) and rows[0][1][0] not in utterances and fold(rows[0][1][0]) in _ID_NAMES
    return (
        Record(Place(name, number), ("".join(text),), (key,))
        for number, (key, *text) in rows[has_header:]
    )


def _as_rows(objects: Iterable[tuple[Place, Any]]) -> list[Row]:
    """Their keys are the header, as row 0."""
    values: list[tuple[int, Any]] = [
        (place.row or 0, value if isinstance(value, Mapping) else {"text": value})
        for place, value in objects
    ]
    names = list({str(key): None for _, value in values for key in value})
    cells = [(number, [value.get(key) for key in names]) for number, value in values]

    def as_text(cell: Any) -> str:
        return " ".join(map(cell_text, cell)) if is_sequence(cell) else cell_text(cell)

    joined = [(number, list(map(as_text, row))) for number, row in cells]
    return [(0, names), *joined]


def _from_table(
    name: str, rows: list[Row], data: DataSettings, utterances: Set[str]
) -> Iterator[Record]:
    width = max((len(cells) for _, cells in rows), default=0)
    rows = [
        (n, [*cells, ""] if len(cells) == 1 < width and cells[0] in utterances else cells)
        for n, cells in rows
    ]
    hits = []
    for place in range(width):
        values = {cells[place].strip() for _, cells in rows if len(cells) > place}
        hits.append(len(values & utterances))
    headers = (
        [fold(cell) for cell in cells]
        for _, cells in rows[:_DEEPEST_HEADER]
        if not utterances & {*cells}
    )
    header = max(headers, key=lambda row: len({*row} & {*_ID_NAMES, *_REFERENCE_NAMES}), default=[])
    text = next((column for column in _REFERENCE_NAMES if column in header), None)
    named_id = next((header.index(column) for column in _ID_NAMES if column in header), None)
    id_column = hits.index(max(hits)) if any(hits) else None
    if named_id is not None and hits[named_id]:
        id_column = named_id
    if id_column is None and named_id is None and are_numbers(utterances):
        records = table_records(
            name, rows, data.replace(text_column=text), ReadingNotes(keeps_blanks=True)
        )
        return _in_order(
            name, [(r.place.row or 0, field_text(r.fields[0])) for r in records], utterances
        )
    id_column = (named_id or 0) if id_column is None else id_column
    if not text and width == 2:
        text = str(1 - id_column)
    first_row = next((cells for _, cells in rows if any(cells)), [])
    starts_with_id = len(first_row) > id_column and first_row[id_column].strip() in utterances
    data = data.replace(
        text_column=text, label_column=str(id_column), header=False if starts_with_id else None
    )
    records = table_records(name, rows, data, ReadingNotes(keeps_blanks=True))
    return (record for record in records if any(record.labels))


def _in_order(name: str, rows: list[tuple[int, str]], utterances: Set[str]) -> Iterator[Record]:
    """Moses numbers its lists from 0 and may skip one, and its references have no ids."""
    by_number = {int(utterance): utterance for utterance in utterances}
    first = min(by_number, default=0)
    count = max(by_number, default=-1) + 1 - first
    while len(rows) > count and not rows[-1][1].strip():
        rows.pop()
    if len(rows) > count and fold(rows[0][1].strip('"')) in _REFERENCE_NAMES:
        rows.pop(0)
    if by_number and (len(rows) != count or (first and count != len(by_number))):
        raise FileError(
            name,
            f"has {len(rows):,} lines and no ids, which cannot be matched to {len(by_number):,} "
            f"utterances numbered {first} to {first + count - 1}; start each line with its id",
        )
    return (
        Record(Place(name, number), (text,), (by_number.get(index, str(index)),))
        for index, (number, text) in enumerate(rows, first)
    )


def check_references(
    references: Mapping[str, str] | None, utterances: Collection[str], tune: bool
) -> None:
    if tune and references is None:
        raise UsageError("tuning needs references; give them with --references")
    missing = [name for name in utterances if references is not None and name not in references]
    if missing:
        raise UsageError(
            f"the references lack {missing[0]} ({len(missing):,} in all); "
            f"add a line `{missing[0]} its words`"
        )
    if references and not any(map(str.strip, references.values())):
        raise UsageError(
            "every reference is empty; "
            "give each id its words, on the same line or in a column called text"
        )
    extra = [utterance for utterance in references or () if utterance not in utterances]
    if extra:
        message = (
            f"Warning: references that match no utterance are left out ({len(extra):,} in all)."
        )
        log.warning(Quoting(message, map(str, extra[:5])))


def edits(
    lists: Sequence[Sequence[str]], references: Sequence[str], rate: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each hypothesis's edit distance from its list's reference, and each reference's length.

    Letter case is ignored if one side is all in capitals and the other is not.
    """
    from rapidfuzz.distance import Levenshtein

    sides = " ".join(texts[0] for texts in lists), " ".join(references)
    folds = len({side.replace("<unk>", "").isupper() for side in sides}) == 2

    def units(text: str) -> Sequence[str]:
        return UNITS[rate]((without_case if folds else normalise)(unescaped(text)))

    truths = list(map(units, references))
    pairs = ((truth, text) for truth, texts in zip(truths, lists, strict=True) for text in texts)
    distances = [Levenshtein.distance(truth, units(text)) for truth, text in pairs]
    return np.array(distances), np.array([len(truth) for truth in truths])


def interval(changes: np.ndarray, lengths: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the change in the rate, from resampling the utterances (Bisani and Ney,
    2004).
    """
    random = np.random.default_rng(0)
    drawn = (random.integers(len(changes), size=len(changes)) for _ in range(_RESAMPLINGS))
    rates = [changes[some].sum() / max(lengths[some].sum(), 1) for some in drawn]
    low, high = np.percentile(rates, [2.5, 97.5])
    return float(low), float(high)
