"""How often a language model prefers the good sentence of a pair."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import FileError, UsageError
from jaxlm.inference.intervals import wilson_interval
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.sources import Source
from jaxlm.text.scores import LineScore

# The usual names of columns.
_GOOD = ("sentence_good", "good", "good_sentence", "grammatical", "acceptable", "correct")
_BAD = (
    "sentence_bad",
    "bad",
    "bad_sentence",
    "ungrammatical",
    "unacceptable",
    "incorrect",
    "wrong",
)
_PARADIGM = ("uid", "paradigm")
_PHENOMENON = ("linguistics_term", "phenomenon")
_TIE = 1e-9  # Nats.


class Pair(NamedTuple):
    good: str
    bad: str
    paradigm: str
    phenomenon: str


def read_pairs(source: Source, text_column: str | None) -> Iterator[Pair]:
    """One file or table. With no column for the paradigm, that is the file's name."""
    columns = source.columns([*_GOOD, *_BAD, *(text_column or "").split(",")])
    if columns is None:
        return
    sides = text_column.split(",") if text_column else []
    if len(sides) not in (0, 2):
        raise UsageError("name two columns, as in --text-column=GOOD,BAD")
    for side, names in [("good", _GOOD), ("bad", _BAD)][len(sides) :]:
        found = columns.fitting([[columns.called(*names), columns.has_letters]])
        if len(found) != 1:
            raise FileError(
                source.name,
                f"has no one column of {side} sentences among {columns.listed(found)}; "
                "name the two, as in --text-column=GOOD,BAD",
            )
        sides.append(columns.setting_for(found[0]))
    paradigm, phenomenon = (
        next((name for name in names if name in columns.folded), "")
        for names in (_PARADIGM, _PHENOMENON)
    )
    kinds = list(filter(None, [paradigm, phenomenon]))
    source.data = source.data.replace(text_column=",".join(sides), label_column=",".join(kinds))
    for record in source.records():
        texts = [field_text(field).strip() for field in record.fields]
        if len(texts) != 2 or not all(texts):
            raise FileError(record.place, "a pair lacks a sentence; add it, or remove the row")
        cells = dict(zip(kinds, record.labels, strict=False))
        own_paradigm = cells.get(paradigm) or Path(source.name).name.partition(".")[0]
        yield Pair(texts[0], texts[1], own_paradigm, cells.get(phenomenon, ""))


def _figures(points: Sequence[float]) -> dict[str, Any]:
    count = len(points)
    accuracy = sum(points) / count
    interval = wilson_interval(accuracy, count)
    return {"accuracy": accuracy, "interval": interval, "pairs": count, "ties": points.count(0.5)}


def judge_pairs(
    pairs: Sequence[Pair], score: Callable[[Iterable[str]], Iterable[LineScore]]
) -> dict[str, Any]:
    """Sentences with the same tokens get one score, so that rounding breaks no tie."""
    by_tokens: dict[tuple[str, ...], float] = {}
    totals = []
    for line in score(text for pair in pairs for text in pair[:2]):
        seen = tuple(np.where(line.is_unknown, "", line.tokens).tolist())
        totals.append(by_tokens.setdefault(seen, line.log_prob - line.spelling) + line.spelling)
    margins = np.subtract(totals[::2], totals[1::2])
    points = np.where(abs(margins) <= _TIE, 0.5, margins > 0).tolist()
    found = _figures(points)
    for title, field in {"paradigms": "paradigm", "phenomena": "phenomenon"}.items():
        groups = defaultdict(list)
        for pair, point in zip(pairs, points, strict=True):
            groups[getattr(pair, field)].append(point)
        found[title] = {name: _figures(groups[name]) for name in sorted(groups) if name}
    return found
