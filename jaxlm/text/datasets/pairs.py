"""Parallel text: finding its two sides in files or columns, and their lines as ids."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError
from jaxlm.files import paired_names
from jaxlm.text.corpus.ids import Corpus, Part
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.word_draws import random_bits
from jaxlm.text.datasets.builtin import builtin_pairs
from jaxlm.text.datasets.holding_out import each_line, held_lines, line_key
from jaxlm.text.datasets.splits import SPLITS, Tokenized, named_splits, uses_builtin
from jaxlm.text.records.columns import ANY_PAIR
from jaxlm.text.records.discovery import find_splits, has_suffix
from jaxlm.text.records.lexicons import without_variant_marks
from jaxlm.text.records.listing import find_files
from jaxlm.text.records.sources import Source, as_line
from jaxlm.text.records.streams import COMPRESSED, File

Sides = tuple[Source, Source]
_SOURCE_FOLDER = "source"


class Column(Source):
    """The first or second of a table's two text columns. Both sides skip the same rows."""

    def __init__(self, given: Any, data: DataSettings, name: str, side: int) -> None:
        super().__init__(given, data, name)
        self.side = side

    def digest(self) -> str:
        return hashlib.sha256(f"{super().digest()} {self.side}".encode()).hexdigest()

    def pieces(self) -> Iterator[str | list[str]]:
        for record in without_variant_marks(self.records()):
            if len(record.fields) != 2:
                raise FileError(
                    record.place,
                    "this is not a pair; give two files as FILE,FILE, "
                    f"or a table with two columns in {self.notes.setting('text_column')}",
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
            given = [{"source": row[0], "target": row[1]} for row in given]
            columns = ANY_PAIR
    table = data.replace(text_column=columns)
    return Column(given, table, name, 0), Column(given, table, name, 1)


def sides_of(given: Any, data: DataSettings, name: str) -> Sides:
    """From FILE,FILE; from the name of one of two files, or what their names share; or from a
    table.
    """
    if isinstance(given, str | os.PathLike) and (
        files := paired_names(str(given)) or _by_suffix(str(given), data)
    ):
        return two_files(files[0], files[1], data)
    return two_columns(given, data, name)


def _by_suffix(name: str, data: DataSettings) -> list[str]:
    if not data.source:
        return []
    stem = os.path.splitext(name)[0] if name.endswith(COMPRESSED) else name
    suffixes = _suffixes(data)
    stem = next((stem.removesuffix(suffix) for suffix in suffixes if stem.endswith(suffix)), name)
    found = [
        next(filter(_exists, (stem + suffix + end for end in ("", *COMPRESSED))), None)
        for suffix in suffixes
    ]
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
        return {
            split: two_columns(builtin_pairs()[split], data, f"the built-in {split} dates")
            for split in wanted
        }
    found = {
        split: sides_of(given, data, f"data.{split}")
        for split, given in named_splits(data, wanted).items()
    }
    if data.dir is not None and (missing := set(wanted) - set(found)):
        found |= _in_folder(data.dir, data, missing)
    return {split: found[split] for split in wanted if split in found}


def _in_folder(folder: str, data: DataSettings, splits: set[str]) -> dict[str, Sides]:
    if not data.source or not any(has_suffix(folder, suffix) for suffix in _suffixes(data)):
        advice = (
            "for parallel files, "
            "give their suffixes as --config.data.source=de --config.data.target=en, or else "
        )
        tables = find_splits(folder, splits, advice=advice)
        return {split: two_columns(path, data, f"data.{split}") for split, path in tables.items()}
    sources, targets = (find_splits(folder, splits, suffix) for suffix in _suffixes(data))
    alone = sorted(set(sources) ^ set(targets))
    if alone:
        raise UsageError(
            f"{(sources | targets)[alone[0]]} has no other side in {folder}; "
            "add it, or move this away"
        )
    return {split: two_files(sources[split], targets[split], data) for split in sources}


class Pairs(NamedTuple):
    source: Corpus
    target: Corpus

    def fingerprint(self) -> str:
        return self.source.fingerprint() + self.target.fingerprint()


class PairProcessors(NamedTuple):
    """The target's is kept where a language model's is, and the source's in a folder of its own."""

    source: TextProcessor
    target: TextProcessor

    def save(self, folder: Path) -> None:
        (folder / _SOURCE_FOLDER).mkdir(exist_ok=True)
        self.source.save(folder / _SOURCE_FOLDER)
        self.target.save(folder)

    @classmethod
    def load(cls, folder: Path, data: DataSettings) -> "PairProcessors":
        return cls(
            TextProcessor.load(folder / _SOURCE_FOLDER, _for_source(data).tokenizer),
            TextProcessor.load(folder, data.tokenizer),
        )

    def pairs(self, sides: Sides) -> Pairs:
        pairs = Pairs(*map(TextProcessor.corpus, self, sides))
        _check_parts(pairs.source.part, pairs.target.part)
        return pairs


def _for_source(data: DataSettings) -> DataSettings:
    return data.replace(tokenizer=data.source_tokenizer or data.tokenizer, vocabulary=None)


def _check_parts(source: Part, target: Part) -> None:
    source_lines, target_lines = (len(part.tokens.ends) - 1 for part in (source, target))
    check_aligned(source.name, source_lines, target.name, target_lines)


def check_aligned(source: str, source_lines: int, target: str, target_lines: int) -> None:
    if source_lines != target_lines:
        raise UsageError(
            f"{source} has {source_lines:,} lines and {target} has {target_lines:,}; "
            "line n of one must translate line n of the other, blank lines included"
        )


def load_pairs(
    data: DataSettings, previous_run: Path | None
) -> tuple[PairProcessors, dict[str, Pairs], list[str]]:
    """Also returns a line about each split.

    Only training leaves any pair out. `previous_run` is a run whose processors stay.
    """
    sides = find_sides(data, SPLITS)
    source = _tokenized(_for_source(data), sides, 0, previous_run and previous_run / _SOURCE_FOLDER)
    target = _tokenized(data, sides, 1, previous_run)
    for split in sides:
        _check_parts(source.parts[split], target.parts[split])

    whole = source.parts["train"]
    lengths = np.stack([np.diff(side.parts["train"].tokens.ends) - 1 for side in (source, target)])
    held = np.zeros(lengths.shape[1], bool) if "valid" in sides else _held_pairs(whole, data)
    empty = (lengths.min(axis=0) == 0) & ~held
    long = (lengths.max(axis=0) > data.max_length) & ~held
    skipped = (
        f"{empty.sum():,} with an empty side, "
        f"{(long & ~empty).sum():,} over {data.max_length:,} tokens"
    )
    if (held | empty | long).all():
        raise UsageError(
            f"{whole.name} has no pair to train on ({skipped}, {held.sum():,} held out); "
            "give more, or raise data.max_length"
        )
    for parts in source.parts, target.parts:
        if "valid" not in parts:
            parts["valid"] = parts["train"].select(held).as_held_out()
        parts["train"] = parts["train"].select(~(held | empty | long))

    source_processor, sources = source.as_ids(source.vocabulary())
    vocabulary = target.vocabulary()
    if previous_run is None and data.vocabulary is None and not vocabulary.by_number:
        vocabulary = vocabulary.with_start()
    target_processor, targets = target.as_ids(vocabulary)
    pairs = {split: Pairs(sources[split], targets[split]) for split in sources}
    notes = [*_describe(pairs), f"Training pairs skipped: {skipped}."]
    return PairProcessors(source_processor, target_processor), pairs, notes


def _tokenized(
    data: DataSettings, sides: Mapping[str, Sides], side: int, earlier: Path | None
) -> Tokenized:
    sources = {split: both[side] for split, both in sides.items()}
    return Tokenized(data, sources, TextProcessor.kept(earlier, data))


def _held_pairs(source: Part, data: DataSettings) -> np.ndarray:
    """A seeded share of the lines. Pairs with the same source stay together."""
    seed = data.split_seed
    if data.holdout_by == "text":
        keys = np.fromiter(map(line_key, each_line(source.source.pieces())), np.uint64)
        return held_lines(keys, data.holdout, seed)
    ends = np.asarray(source.tokens.ends)
    numbers = source.tokens.numbers[1:].astype(np.int64)
    places = np.arange(len(numbers)) - ends[:-1].repeat(np.diff(ends))
    hashes = np.add.reduceat(random_bits(numbers + (places << 32), (seed, 0))[0], ends[:-1])
    distinct, groups = np.unique(hashes, return_inverse=True)
    held_count = max(round(data.holdout * len(distinct)), 1)
    return np.random.default_rng([seed, 0]).permutation(len(distinct))[groups] < held_count


def _describe(pairs: Mapping[str, Pairs]) -> Iterator[str]:
    for split, both in pairs.items():
        for side, corpus in both._asdict().items():
            yield corpus.report(f"{split.capitalize()} {side}")


def spelt_lines(corpus: Corpus) -> Iterator[list[str]]:
    """Each line's tokens as the text has them, unknown ones too."""
    tokens = corpus.part.tokens
    types = np.array(tokens.types, object)
    numbers = np.asarray(tokens.numbers)
    for first, last in corpus.part.spans.tolist():
        span = numbers[first + 1 : last + 1]
        ends = (span == 0).nonzero()[0].tolist()
        for before, end in itertools.pairwise([-1, *ends]):
            yield types.take(span[before + 1 : end]).tolist()
