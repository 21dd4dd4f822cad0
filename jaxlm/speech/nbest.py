"""N-best lists as Kaldi, ESPnet and Moses write them, or as a table."""

import dataclasses
import glob
import html
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlm.config import base_config
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, UsageError, suggestion
from jaxlm.text.records.cells import cell_text, is_sequence
from jaxlm.text.records.columns import fold
from jaxlm.text.records.kinds import TABLES
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Source

FORMATS = ("auto", "kaldi", "espnet", "moses", "jsonl")
ID_NAMES = ("id", "utt_id", "uttid", "utterance_id", "utt", "utterance", "key")
_ESCAPE = re.compile("&(?:amp|lt|gt|apos|quot|#124|#91|#93);")
_KALDI_LIST = "words_text"
# As Kaldi's scripts name them.
_KALDI_NAMES = {"acoustic": "acwt", "graph": "lmwt.nolm", "old_lm": "lmwt.lmonly"}


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    utterance: str
    text: str
    scores: dict[str, float]  # Higher is better, so a cost is stored negated.
    rank: int | None = None  # In the first pass, from 1. None if the list is already in that order.
    reference: str | None = None


def read_nbest(
    path: str | Path, kind: str, costs: Mapping[str, str | Path], known: Iterable[str] = ()
) -> list[Hypothesis]:
    """`costs` names Kaldi's cost files, by "acoustic", "graph" and "old_lm".

    Moses's escapes are undone, unless the model's `known` tokens have them too.
    """
    if kind not in FORMATS:
        raise UsageError(f"there is no n-best format {kind}; {suggestion(kind, FORMATS)}")
    path = Path(path).expanduser()
    places = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    jobs = [
        file
        for place in places
        for file in (sorted(place.rglob(_KALDI_LIST)) if place.is_dir() else [place])
    ]
    if jobs and all(file.name == _KALDI_LIST for file in jobs):
        return list(_kaldi_jobs(jobs, costs))
    if any(map(Path.is_dir, places)) or kind == "espnet":
        kind = "espnet"
        hypotheses = _espnet(path, places)
    else:
        source = open_source(path, "jsonl" if kind == "jsonl" else "auto")
        if kind in ("auto", "jsonl") and source.format_of(source.files[0]) in TABLES:
            kind = "table"
            hypotheses = from_table(source)
        elif kind == "moses" or (kind == "auto" and "|||" in _first_line(source)):
            kind = "moses"
            hypotheses = _moses(_lines(source), any(map(_ESCAPE.search, known)))
        else:
            kind = "kaldi"
            hypotheses = _kaldi(source.files, {name: [file] for name, file in costs.items()})
    if costs and kind != "kaldi":
        raise UsageError(
            f"cost files go with a Kaldi list, and {path} is in {kind} form; leave them out"
        )
    return list(hypotheses)


def open_source(given: Any, format: str = "auto") -> Source:
    source = Source(given, DataSettings.of(base_config(), format=format), "the list")
    source.notes.fixed_advice = "give it one column called id, and one called text"
    return source


def _lines(source: Source) -> Iterator[tuple[Place, str]]:
    source.data = source.data.replace(format="text")
    return ((record.place, record.text) for record in source.records() if record.text.strip())


def _first_line(source: Source) -> str:
    return next((line for _, line in _lines(source)), "")


def by_id(records: Iterable[Record]) -> dict[str, Record]:
    """Each record's id is its label."""
    found: dict[str, Record] = {}
    for record in records:
        key = record.labels[0]
        if found.setdefault(key, record) is not record:
            raise FileError(
                record.place, f"{key} is already at {found[key].place}; give each id only one line"
            )
    return found


def _keyed(files: Iterable[Any]) -> dict[str, Record]:
    """From lines that each start with a key."""
    return by_id(record for file in files for record in open_source(file, "kaldi").records())


def _number(place: Place, value: Any) -> float:
    try:
        number = float(value)
        if math.isfinite(number):
            return number
    except (TypeError, ValueError):
        pass
    raise FileError(
        place, f"{value!r} is not a score; write a finite number, with a point for decimals"
    )


def _score_of(key: str, table: Mapping[str, Record], file: str | Path, wanted_at: Place) -> float:
    if key not in table:
        raise FileError(
            wanted_at, f"{key} has no line in {file}; give the score file of the same list"
        )
    text = table[key].text
    # ESPnet writes str() of a PyTorch scalar.
    tensor = re.fullmatch(r"tensor\((\S+?)(?:, .*)?\)", text)
    return _number(table[key].place, tensor[1] if tensor else text)


def _kaldi_jobs(lists: list[Path], costs: Mapping[str, str | Path]) -> Iterator[Hypothesis]:
    """Each decoding job has a folder. A cost that one has beside its list, all must have."""
    files: dict[str, Sequence[str | Path]] = {}
    for name, file_name in _KALDI_NAMES.items():
        beside = [path.with_name(file_name) for path in lists]
        if name in costs or any(map(Path.exists, beside)):
            files[name] = [costs[name]] if name in costs else beside
    return _kaldi(lists, files)


def _kaldi(lists: list[Any], costs: Mapping[str, Sequence[str | Path]]) -> Iterator[Hypothesis]:
    tables = {name: _keyed(files) for name, files in costs.items()}
    names = {name: " or ".join(map(str, files[:3])) for name, files in costs.items()}
    for key, line in _keyed(lists).items():
        place = line.place
        utterance, _, rank = key.rpartition("-")
        if not utterance or not rank.isdecimal():
            raise FileError(
                place,
                f"{key[:40]} does not end in a rank; a Kaldi list has lines such as `utt7-1 words`",
            )
        scores = {
            name: -_score_of(key, table, names[name], place) for name, table in tables.items()
        }
        yield Hypothesis(utterance, line.text, scores, int(rank))


def _espnet(folder: Path, places: list[Path]) -> Iterator[Hypothesis]:
    """Any `Nbest_recog` folders below these places, as there is a set for each decoding job."""
    ranks = [
        path
        for place in places
        for path in place.rglob("*best_recog")
        if path.name.removesuffix("best_recog").isdecimal()
    ]
    if not ranks:
        raise FileError(
            folder,
            "has neither ESPnet's 1best_recog/text nor Kaldi's words_text; give the list itself",
        )
    for path in sorted(ranks):
        rank = int(path.name.removesuffix("best_recog"))
        scores = _keyed([path / "score"])
        for key, line in _keyed([path / "text"]).items():
            score = _score_of(key, scores, path / "score", line.place)
            yield Hypothesis(key, line.text, {"score": score}, rank)


def _moses(rows: Iterable[tuple[Place, str]], keeps_escapes: bool) -> Iterator[Hypothesis]:
    for place, line in rows:
        fields = [field.strip() for field in line.split("|||")]
        if len(fields) < 4:
            raise FileError(
                place,
                "a Moses line is `id ||| words ||| features ||| total`; "
                f"this has {len(fields)} parts",
            )
        text = fields[1] if keeps_escapes else unescaped(fields[1])
        yield Hypothesis(fields[0], text, {"score": _number(place, fields[3])})


def unescaped(text: str) -> str:
    """Undo the eight escapes of Moses's tokenizer."""
    return _ESCAPE.sub(lambda found: html.unescape(found[0]), text)


def moses_line(index: int, text: str, features: Mapping[str, float], total: float) -> str:
    """Bars in the text that would end its field are escaped, as Moses escapes every bar."""
    named = " ".join(f"{name}= {value:.6f}" for name, value in features.items())
    return f"{index} ||| {text.replace('|||', '&#124;' * 3)} ||| {named} ||| {total:.6f}"


def from_table(source: Source) -> Iterator[Hypothesis]:
    """A row has "id", "text" and "score"; or "id", and "hypotheses" that each have the other two.

    It may also have a "reference".
    """
    source.data = source.data.replace(text_column="id")
    scored = None
    for record in source.records(keep_rows=True):
        row = {fold(key): cell for key, cell in (record.row or {}).items()}
        entries = row.get("hypotheses", [row])
        if "id" not in row or not is_sequence(entries) or not len(entries):
            raise FileError(record.place, 'expected "id", and "text" or a list of "hypotheses"')
        reference = None if row.get("reference") is None else cell_text(row["reference"])
        for entry in entries:
            if not isinstance(entry, Mapping) or not isinstance(entry.get("text"), str):
                raise FileError(
                    record.place,
                    'a hypothesis has no "text"; write it as {"text": "words", "score": -1.5}',
                )
            scored = "score" in entry if scored is None else scored
            if scored != ("score" in entry):
                raise FileError(
                    record.place, 'only some hypotheses have a "score"; give it for all or for none'
                )
            scores = {"score": _number(record.place, entry["score"])} if scored else {}
            yield Hypothesis(record.text, " ".join(entry["text"].split()), scores, None, reference)
