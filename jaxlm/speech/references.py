"""Each utterance's right transcript, and the error rates of hypotheses against it.

A file of them has `id words` lines, a table, or plain lines in order.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import FileError, Quoting, UsageError, log
from jaxlm.speech.nbest import ID_NAMES, by_id, open_source, unescaped
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.columns import TEXT_NAMES, fold
from jaxlm.text.records.decoding import normalise, without_case
from jaxlm.text.records.reader import Reader, Record
from jaxlm.text.records.sources import Source, sound_records
from jaxlm.text.records.streams import File
from jaxlm.text.records.tables import Table

_REFERENCE_NAMES = ("reference", "references", "ref", *TEXT_NAMES, "words", "target")
_FIRST_CELL = re.compile(r'\s*"?([^\s",;|]*)"?([\t,;|]?)')
UNITS: dict[str, Any] = {"wer": str.split, "cer": lambda text: " ".join(text.split())}
_RESAMPLINGS = 1000


def read_references(path: str | Path, utterances: Set[str]) -> dict[str, str]:
    """The ids that are wanted show how the file is laid out, and which column has them."""
    files = open_source(path).files
    found = by_id(record for file in files for record in _records(file, utterances))
    return {key: field_text(record.fields[0]).strip() for key, record in found.items()}


def _records(file: File, utterances: Set[str]) -> Iterator[Record]:
    source = _with_layout(open_source(file), utterances)
    for reader in source.readers():
        has_ids = source.data.format == "kaldi" or _use_ids(reader, utterances)
        records = list(sound_records(reader))
        if has_ids:
            yield from (one for one in records if any(one.labels) and _is_id(one, utterances))
        else:
            yield from _in_order(reader.name, records, utterances)


def _with_layout(source: Source, ids: Set[str]) -> Source:
    """A line that starts with an id shows what follows the ids: a space, or a delimiter."""
    kind = source.format_of(source.files[0])
    source.data = source.data.replace(label_column=",".join([*ID_NAMES, *_REFERENCE_NAMES]))
    if kind in ("jsonl", "parquet", "xlsx"):
        return source
    lines = [record.text for record in open_source(source.files[0], "text").records()]
    starts = [start for start in map(_FIRST_CELL.match, lines) if start and start[0].strip()]
    marks = [start[2] for start in starts if start[1] in ids]
    is_keyed = len(marks) > min(len(ids), len(starts)) / 2
    if is_keyed and 2 * marks.count("") <= len(marks):
        kind = "tsv" if max(",\t;|", key=marks.count) == "\t" else "csv"
    elif is_keyed or not (kind in ("csv", "tsv") or _are_numbers(ids)):
        kind = "kaldi"
    elif kind not in ("csv", "tsv"):
        kind = "kaldi" if _are_numbers(start[1] for start in starts) else "text"
    header = False if starts and starts[0][1] in ids else None
    source.data = source.data.replace(format=kind, header=header)
    return source


def _are_numbers(ids: Iterable[str]) -> bool:
    return all(map(str.isdecimal, ids))


def _is_id(record: Record, utterances: Set[str]) -> bool:
    """As against the first word of a header."""
    return record.labels[0] in utterances or fold(record.labels[0]) not in ID_NAMES


def _use_ids(reader: Reader, utterances: Set[str]) -> bool:
    """Choose a table's columns, and say whether one has ids."""
    columns = reader.columns if isinstance(reader, Table) else None
    if not isinstance(reader, Table) or columns is None:
        return False
    hits = [len(utterances & {*columns.texts(at)}) for at in range(len(columns.names))]
    is_named = columns.called(*ID_NAMES)
    kinds = [[is_named, hits.__getitem__], [lambda at: hits[at] == max(hits) > 0], [is_named]]
    ids = columns.fitting(kinds)[:1] or ([] if _are_numbers(utterances) else [0])
    others = [at for at in range(len(hits)) if at not in ids]
    reader.use(others if len(others) == 1 else [columns.guess_text(_REFERENCE_NAMES, ids)], ids)
    return bool(ids)


def _in_order(name: str, rows: list[Record], utterances: Set[str]) -> Iterator[Record]:
    """Moses numbers its lists from 0 and may skip one, and its references have no ids."""
    if not _are_numbers(utterances):
        raise FileError(name, "has no ids; give each utterance's id and then its words")
    by_number = {int(utterance): utterance for utterance in utterances}
    first = min(by_number, default=0)
    count = max(by_number, default=-1) + 1 - first
    while len(rows) > count and not rows[-1].text.strip():
        rows.pop()
    if len(rows) > count and fold(rows[0].text.strip('"')) in _REFERENCE_NAMES:
        rows.pop(0)
    if by_number and (len(rows) != count or (first and count != len(by_number))):
        raise FileError(
            name,
            f"has {len(rows):,} lines and no ids, which cannot be matched to {len(by_number):,} "
            f"utterances numbered {first} to {first + count - 1}; start each line with its id",
        )
    for number, row in enumerate(rows, first):
        yield row._replace(labels=(by_number.get(number, str(number)),))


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
