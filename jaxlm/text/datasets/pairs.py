"""Parallel text as ids: two corpora whose lines correspond."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError
from jaxlm.text.corpus.codec import Codec, read_part
from jaxlm.text.corpus.ids import Corpus, Part
from jaxlm.text.corpus.word_draws import random_bits
from jaxlm.text.datasets.holding_out import each_line, held_lines, line_key
from jaxlm.text.datasets.sides import Sides, find_sides
from jaxlm.text.datasets.splits import SPLITS, make_vocabulary
from jaxlm.text.tokenizers.rules import Tokenizer
from jaxlm.text.tokenizers.table import make_tokenizer

_SOURCE_FOLDER = "source"


class Pairs(NamedTuple):
    source: Corpus
    target: Corpus

    def fingerprint(self) -> str:
        return self.source.fingerprint() + self.target.fingerprint()


class Codecs(NamedTuple):
    """The target's is kept where a language model's is, and the source's in a folder of its own."""

    source: Codec
    target: Codec

    def save(self, folder: Path) -> None:
        (folder / _SOURCE_FOLDER).mkdir(exist_ok=True)
        self.source.save(folder / _SOURCE_FOLDER)
        self.target.save(folder)

    @classmethod
    def load(cls, folder: Path, data: DataSettings) -> "Codecs":
        return cls(Codec.load(folder / _SOURCE_FOLDER, _for_source(data).tokenizer), Codec.load(folder, data.tokenizer))

    def pairs(self, sides: Sides) -> Pairs:
        source, target = _aligned(sides, [codec.tokenizer for codec in self])
        return Pairs(Corpus(source, self.source.vocabulary), Corpus(target, self.target.vocabulary))


def _for_source(data: DataSettings) -> DataSettings:
    return data.replace(tokenizer=data.source_tokenizer or data.tokenizer, vocabulary=None)


def _aligned(sides: Sides, tokenizers: list[Tokenizer]) -> list[Part]:
    source, target = (read_part(side, tokenizer) for side, tokenizer in zip(sides, tokenizers, strict=True))
    check_aligned(source.name, len(source.tokens.ends) - 1, target.name, len(target.tokens.ends) - 1)
    return [source, target]


def check_aligned(source: str, source_lines: int, target: str, target_lines: int) -> None:
    if source_lines != target_lines:
        raise UsageError(
            f"{source} has {source_lines:,} lines and {target} has {target_lines:,}; "
            "line n of one must translate line n of the other, blank lines included"
        )


def load_pairs(data: DataSettings, earlier: Path | None) -> tuple[Codecs, dict[str, Pairs], list[str]]:
    """Also returns a line about each split. Only training leaves any pair out. `earlier` is a run whose codecs stay."""
    sides, settings = find_sides(data, SPLITS), [_for_source(data), data]
    folders = [earlier and earlier / _SOURCE_FOLDER, earlier]
    kept = [Codec.kept(folder, keys) for folder, keys in zip(folders, settings, strict=True)]
    tokenizers = [
        codec.tokenizer if codec else make_tokenizer(keys, side)
        for codec, keys, side in zip(kept, settings, sides["train"], strict=True)
    ]
    parts = {split: _aligned(both, tokenizers) for split, both in sides.items()}

    whole, held = parts["train"], np.zeros(len(parts["train"][0].tokens.ends) - 1, bool)
    if "valid" not in parts:
        if data.holdout_by == "text":
            keys = np.fromiter(map(line_key, each_line(sides["train"][0].pieces())), np.uint64)
            held = held_lines(keys, data.holdout, data.split_seed)
        else:
            held = _held_by_position(whole[0], data.holdout, data.split_seed)
        parts["valid"] = [part.select(held, f"the held-out share of {part.name}") for part in whole]
    lengths = np.stack([np.diff(part.tokens.ends) - 1 for part in whole])
    empty, long = (lengths.min(axis=0) == 0) & ~held, (lengths.max(axis=0) > data.max_length) & ~held
    skipped = f"{empty.sum():,} with an empty side, {(long & ~empty).sum():,} over {data.max_length:,} tokens"
    if (held | empty | long).all():
        raise UsageError(
            f"{whole[0].name} has no pair to train on ({skipped}, {held.sum():,} held out); "
            "give more, or raise data.max_length"
        )
    parts["train"] = [part.select(~(held | empty | long), part.name) for part in whole]

    vocabularies = [
        codec.vocabulary if codec else make_vocabulary(keys, tokenizer, part)
        for codec, keys, tokenizer, part in zip(kept, settings, tokenizers, parts["train"], strict=True)
    ]
    if earlier is None and data.vocabulary is None and not vocabularies[1].by_number:
        vocabularies[1] = vocabularies[1].with_start()
    pairs = {split: Pairs(*map(Corpus, parts[split], vocabularies)) for split in SPLITS if split in parts}
    codecs = Codecs(*map(Codec, tokenizers, vocabularies, (side.unknown_share for side in pairs["valid"])))
    return codecs, pairs, [*_describe(pairs), f"Training pairs skipped: {skipped}."]


def _held_by_position(source: Part, share: float, seed: int) -> np.ndarray:
    """A seeded share of the lines. Pairs with the same source stay together."""
    ends, numbers = np.asarray(source.tokens.ends), source.tokens.numbers[1:].astype(np.int64)
    places = np.arange(len(numbers)) - ends[:-1].repeat(np.diff(ends))
    hashes = np.add.reduceat(random_bits(numbers + (places << 32), (seed, 0))[0], ends[:-1])
    distinct, groups = np.unique(hashes, return_inverse=True)
    return np.random.default_rng([seed, 0]).permutation(len(distinct))[groups] < max(round(share * len(distinct)), 1)


def _describe(pairs: Mapping[str, Pairs]) -> Iterator[str]:
    for split, both in pairs.items():
        for side, corpus in both._asdict().items():
            yield corpus.report(f"{split.capitalize()} {side}")


def spelt_lines(corpus: Corpus) -> Iterator[list[str]]:
    """Each line's tokens as the text has them, unknown ones too."""
    tokens = corpus.part.tokens
    for a, b in corpus.part.spans:
        line: list[str] = []
        for number in tokens.numbers[a + 1 : b + 1].tolist():
            if number:
                line.append(tokens.types[number])
            else:
                yield line
                line = []
