"""Finding the source and the target of parallel text: two files, or two columns of a table."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError
from jaxlm.files import paired_names
from jaxlm.text.datasets.dates import builtin_pairs
from jaxlm.text.datasets.splits import named_splits, uses_builtin
from jaxlm.text.readers.columns import ANY_PAIR
from jaxlm.text.readers.discovery import find_splits, has_suffix
from jaxlm.text.readers.sources import Source, as_line
from jaxlm.text.readers.streams import COMPRESSED, File, find_files

Sides = tuple[Source, Source]


class Column(Source):
    """The first or second of a table's two text columns. Both sides skip the same rows."""

    def __init__(self, given: Any, data: DataSettings, name: str, side: int) -> None:
        super().__init__(given, data, name)
        self.side = side

    def digest(self) -> str:
        return hashlib.sha256(f"{super().digest()} {self.side}".encode()).hexdigest()

    def pieces(self) -> Iterator[str | list[str]]:
        for record in self.records():
            if len(record.fields) != 2:
                raise FileError(
                    record.place,
                    "this is not a pair; give a table with two columns in data.text_column, "
                    "or two files, as FILE,FILE or with their suffixes in data.source and data.target",
                )
            yield as_line(record._replace(fields=(record.fields[self.side],)))


def two_files(source: Any, target: Any, data: DataSettings) -> Sides:
    """No line is skipped and no layout is guessed, since either could put the sides out of step."""
    plain = data.replace(format="kaldi" if data.format == "kaldi" else "text", drop_titles=False)
    return Source(source, plain, "the sources"), Source(target, plain, "the targets")


def pair_columns(data: DataSettings) -> str:
    return data.text_column or (f"{data.source},{data.target}" if data.source else ANY_PAIR)


def two_columns(given: Any, data: DataSettings, name: str) -> Sides:
    columns = pair_columns(data)
    if isinstance(given, Mapping):
        given = [given]
    if isinstance(given, list | tuple | Iterator):
        given = list(given)
        if given and all(isinstance(row, list | tuple) and len(row) == 2 for row in given):
            given, columns = [{"source": row[0], "target": row[1]} for row in given], ANY_PAIR
    table = data.replace(text_column=columns)
    return Column(given, table, name, 0), Column(given, table, name, 1)


def sides_of(given: Any, data: DataSettings, name: str) -> Sides:
    """From FILE,FILE; from the name of one of two files, or what their names share; or from a table."""
    if isinstance(given, str | os.PathLike) and (files := paired_names(str(given)) or _by_suffix(str(given), data)):
        return two_files(files[0], files[1], data)
    return two_columns(given, data, name)


def _by_suffix(name: str, data: DataSettings) -> list[str]:
    if not data.source:
        return []
    stem, suffixes = os.path.splitext(name)[0] if name.endswith(COMPRESSED) else name, _suffixes(data)
    stem = next((stem.removesuffix(suffix) for suffix in suffixes if stem.endswith(suffix)), name)
    found = [next(filter(_exists, (stem + suffix + end for end in ("", *COMPRESSED))), None) for suffix in suffixes]
    if not any(found) and (name.startswith("tfds:") or _exists(name)):
        return []
    return [file or stem + suffix for file, suffix in zip(found, suffixes, strict=True)]


def _suffixes(data: DataSettings) -> list[str]:
    return [f".{side.lstrip('.')}" for side in (data.source, data.target) if side]


def _exists(name: str) -> list[File]:
    try:
        return find_files(name)
    except UsageError:
        return []


def find_sides(data: DataSettings, wanted: tuple[str, ...]) -> dict[str, Sides]:
    """The wanted splits that exist. A split's own key wins over `data.dir`."""
    if uses_builtin(data):
        return {split: two_columns(builtin_pairs()[split], data, f"the built-in {split} dates") for split in wanted}
    found = {split: sides_of(given, data, f"data.{split}") for split, given in named_splits(data, wanted).items()}
    if data.dir is not None and (missing := set(wanted) - set(found)):
        found |= _in_folder(data.dir, data, missing)
    return {split: found[split] for split in wanted if split in found}


def _in_folder(folder: str, data: DataSettings, splits: set[str]) -> dict[str, Sides]:
    if not data.source or not any(has_suffix(folder, suffix) for suffix in _suffixes(data)):
        advice = "for parallel files, give their suffixes as --config.data.source=de --config.data.target=en, or else "
        tables = find_splits(folder, splits, advice=advice)
        return {split: two_columns(path, data, f"data.{split}") for split, path in tables.items()}
    sources, targets = (find_splits(folder, splits, suffix) for suffix in _suffixes(data))
    if alone := sorted(set(sources) ^ set(targets)):
        raise UsageError(f"{(sources | targets)[alone[0]]} has no other side in {folder}; add it, or move this away")
    return {split: two_files(sources[split], targets[split], data) for split in sources}
