"""N-best lists as Kaldi, ESPnet and Moses write them, or as JSON Lines."""

import dataclasses
import glob
import html
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlm.errors import FileError, Place, UsageError, suggestion
from jaxlm.text.readers.decoding import read_lines
from jaxlm.text.readers.kinds import nbest_kind

FORMATS = ("auto", "kaldi", "espnet", "moses", "jsonl")
_ESCAPE = re.compile("&(?:amp|lt|gt|apos|quot|#124|#91|#93);")
_KALDI_LIST = "words_text"
_KALDI_NAMES = {
    "acoustic": "acwt",
    "graph": "lmwt.nolm",
    "old_lm": "lmwt.lmonly",
}  # As its scripts name them.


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
        rows = list(_numbered(path))
        if kind == "auto":
            kind = nbest_kind([line for _, line in rows[:5]])
        if kind == "kaldi":
            hypotheses = _kaldi(rows, {name: [file] for name, file in costs.items()})
        else:
            hypotheses = (
                _moses(rows, any(map(_ESCAPE.search, known))) if kind == "moses" else _json(rows)
            )
    if costs and kind != "kaldi":
        raise UsageError(
            f"cost files go with a Kaldi list, and {path} is in {kind} form; leave them out"
        )
    return list(hypotheses)


def _numbered(path: str | Path) -> Iterator[tuple[Place, str]]:
    name = "standard input" if str(path) == "-" else str(path)
    return (
        (Place(name, number), line)
        for number, line in enumerate(read_lines(path), 1)
        if line.strip()
    )


def _keyed(rows: Iterable[tuple[Place, str]]) -> dict[str, tuple[Place, str]]:
    """From `key rest` lines, each key's place and rest."""
    found: dict[str, tuple[Place, str]] = {}
    for place, line in rows:
        key, *rest = line.split(None, 1)
        if key in found:
            raise FileError(
                place, f"{key} is already at {found[key][0]}; each line must start with its own id"
            )
        found[key] = place, "".join(rest).strip()
    return found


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


def _score_of(
    key: str, table: Mapping[str, tuple[Place, str]], file: str | Path, wanted_at: Place
) -> float:
    if key not in table:
        raise FileError(
            wanted_at, f"{key} has no line in {file}; give the score file of the same list"
        )
    place, text = table[key]
    # ESPnet writes str() of a PyTorch scalar.
    tensor = re.fullmatch(r"tensor\((\S+?)(?:, .*)?\)", text)
    return _number(place, tensor[1] if tensor else text)


def _kaldi_jobs(lists: list[Path], costs: Mapping[str, str | Path]) -> Iterator[Hypothesis]:
    """Each decoding job has a folder. A cost that one has beside its list, all must have."""
    files: dict[str, Sequence[str | Path]] = {}
    for name, file_name in _KALDI_NAMES.items():
        beside = [path.with_name(file_name) for path in lists]
        if name in costs or any(map(Path.exists, beside)):
            files[name] = [costs[name]] if name in costs else beside
    return _kaldi([row for path in lists for row in _numbered(path)], files)


def _kaldi(
    rows: list[tuple[Place, str]], costs: Mapping[str, Sequence[str | Path]]
) -> Iterator[Hypothesis]:
    tables = {
        name: _keyed(row for file in files for row in _numbered(file))
        for name, files in costs.items()
    }
    names = {name: " or ".join(map(str, files[:3])) for name, files in costs.items()}
    for key, (place, text) in _keyed(rows).items():
        utterance, _, rank = key.rpartition("-")
        if not utterance or not rank.isdecimal():
            raise FileError(
                place,
                f"{key[:40]} does not end in a rank; a Kaldi list has lines such as `utt7-1 words`",
            )
        scores = {
            name: -_score_of(key, table, names[name], place) for name, table in tables.items()
        }
        yield Hypothesis(utterance, text, scores, int(rank))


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
        scores = _keyed(_numbered(path / "score"))
        for key, (place, text) in _keyed(_numbered(path / "text")).items():
            score = _score_of(key, scores, path / "score", place)
            yield Hypothesis(key, text, {"score": score}, int(path.name.removesuffix("best_recog")))


def _moses(rows: list[tuple[Place, str]], keeps_escapes: bool) -> Iterator[Hypothesis]:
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


def _json(rows: list[tuple[Place, str]]) -> Iterator[Hypothesis]:
    def parsed() -> Iterator[tuple[Place, Any]]:
        for place, line in rows:
            try:
                yield place, json.loads(line)
            except (ValueError, RecursionError):
                raise FileError(place, "not JSON; write one whole object on each line") from None

    if not rows or not rows[0][1].lstrip().startswith("["):
        return from_objects(parsed())
    try:
        items = json.loads("\n".join(line for _, line in rows))
    except (ValueError, RecursionError) as error:
        place = rows[getattr(error, "lineno", 1) - 1][0]
        raise FileError(
            place, "not JSON; write one whole object on each line, or one array of objects"
        ) from None
    return from_objects(
        (Place(rows[0][0].file, number, "item"), item) for number, item in enumerate(items, 1)
    )


def from_objects(objects: Iterable[tuple[Place, Any]]) -> Iterator[Hypothesis]:
    """Each is {"id", "text", "score"} or {"id", "hypotheses": [{"text", "score"}]}, perhaps with a
    "reference".
    """
    scored = None
    for place, value in objects:
        entries = (
            value.get("hypotheses", [value])
            if isinstance(value, Mapping) and "id" in value
            else None
        )
        if not entries or not isinstance(entries, list):
            raise UsageError(
                f'{place}: expected an object with "id", and "text" or a list of "hypotheses"'
            )
        for entry in entries:
            if not isinstance(entry, Mapping) or not isinstance(entry.get("text"), str):
                raise UsageError(
                    f'{place}: a hypothesis has no "text"; '
                    f'write it as {{"text": "words", "score": -1.5}}'
                )
            scored = "score" in entry if scored is None else scored
            if scored != ("score" in entry):
                raise UsageError(
                    f'{place}: only some hypotheses have a "score"; '
                    "give it for all of them or for none"
                )
            scores = {"score": _number(place, entry["score"])} if scored else {}
            reference = None if value.get("reference") is None else str(value["reference"])
            yield Hypothesis(
                str(value["id"]), " ".join(entry["text"].split()), scores, reference=reference
            )
