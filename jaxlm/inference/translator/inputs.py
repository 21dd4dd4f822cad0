"""The sources that `translate` is given, and the pairs that `score` is."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.inference.inputs import FROM_PYTHON, Given, given_lines, open_input, python_items
from jaxlm.text.datasets.pairs import check_aligned, pair_columns
from jaxlm.text.records.cells import field_text
from jaxlm.text.records.columns import ANY_PAIR, ANY_SOURCE, NoColumn
from jaxlm.text.records.kinds import TABLES, has_header
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Input


def given_sources(
    lines: Any, data: DataSettings, format: str | None, text_column: str | None
) -> Given:
    data = data.replace(text_column=pair_columns(data).split(",")[0] or ANY_SOURCE)
    if not isinstance(lines, Path):
        return given_lines(lines, data, None, text_column, ANY_SOURCE)
    given = _opened(lines, data, format, text_column)
    records = _records(given, None if text_column else ANY_SOURCE)
    texts = (" ".join(map(field_text, record.fields)) for record in records)
    return Given(texts, given.name, given.caught_up)


def is_pair(given: Any) -> bool:
    """Whether it is one source with its target, and not two lines that each have both."""
    is_two = type(given) is tuple and len(given) == 2
    return is_two and all(isinstance(side, str) and "\t" not in side for side in given)


def given_pairs(
    pairs: Any, targets: Any, data: DataSettings, format: str | None, text_column: str | None
) -> Given:
    """Each item is a source and a target: from sources and `targets`, or from pairs."""
    # As in training, nothing is guessed that could put two files out of step.
    if targets is not None:
        lines, name, caught_up = given_lines(pairs, data, format or "text", text_column)
        others, other_name, _ = given_lines(targets, data, format or "text", text_column)
        return Given(_as_pairs(_zipped(lines, others, [name, other_name]), name), name, caught_up)
    if not isinstance(pairs, Path):
        data = data.replace(text_column=text_column or pair_columns(data))
        items = python_items(
            [pairs] if is_pair(pairs) else pairs, data, None if text_column else ANY_PAIR
        )
        sides = (
            list(map(field_text, item.fields)) if isinstance(item, Record) else item
            for item in items
        )
        return Given(_as_pairs(sides, FROM_PYTHON), FROM_PYTHON, None)
    given = _opened(pairs, data.replace(text_column=pair_columns(data)), format, text_column)
    for file, kind in given.kinds.items():
        if kind == "tsv" and not (format or text_column or has_header(file, given.data)):
            given.kinds[file] = "text"  # Lines with a tab between their sides.
    rows = (
        list(map(field_text, record.fields))
        for record in _records(given, None if text_column else ANY_PAIR)
    )
    found = _as_pairs((row if row[1:] else row[0] for row in rows), given.name)
    return Given(found, given.name, given.caught_up)


def _opened(path: Path, data: DataSettings, format: str | None, text_column: str | None) -> Input:
    """As in training, a number at the start of a line is a part of it, and never a label."""
    given = open_input(path, data, format, text_column)
    if format in (None, "auto"):
        kept = (*TABLES, "lexicon", *["kaldi"] * (data.format == "kaldi"))
        given.kinds = {file: kind if kind in kept else "text" for file, kind in given.kinds.items()}
    return given


def _records(given: Input, other_columns: str | None) -> Iterator[Record]:
    """The run's `data.source` may have been a file's suffix, so a table need not have a column of
    that name.
    """
    try:
        yield from given.records(keep_blanks=True)
    except NoColumn:
        if other_columns is None or len(given.kinds) > 1:
            raise
        given.data = given.data.replace(text_column=other_columns)
        yield from given.records(keep_blanks=True)


def _as_pairs(lines: Iterable[Any], name: str) -> Iterator[tuple[str, str]]:
    """Each is (source, target), or the two with a tab between. A blank line is two empty sides."""
    for number, line in enumerate(lines, 1):
        sides = line
        if isinstance(line, str):
            sides = line.removesuffix("\n").split("\t") if line.strip() else ("", "")
        is_two = isinstance(sides, list | tuple) and len(sides) == 2
        if not is_two or not all(isinstance(side, str) for side in sides):
            raise FileError(
                Place(name, number),
                "expected a source and a target with one tab between; "
                "for two files, give the second with --targets",
            )
        yield sides[0], sides[1]


def _zipped(
    sources: Iterable[Any], targets: Iterable[Any], names: list[str]
) -> Iterator[tuple[Any, Any]]:
    sides = iter(sources), iter(targets)
    for count, pair in enumerate(itertools.zip_longest(*sides, fillvalue=...)):
        if any(line is ... for line in pair):
            left, right = (
                count + (x is not ...) + sum(1 for _ in side)
                for x, side in zip(pair, sides, strict=True)
            )
            check_aligned(names[0], left, names[1], right)
        yield pair
