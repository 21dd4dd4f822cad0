"""From the `data.*` keys to a tokenizer, a vocabulary and each split's ids."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError
from jaxlm.text.corpus.ids import Corpus, Part
from jaxlm.text.corpus.processor import TextProcessor, given_vocabulary, read_part
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.builtin import builtin_corpus
from jaxlm.text.datasets.holding_out import Division, Share
from jaxlm.text.records.discovery import find_splits
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.rules import UNKNOWN, UNSPACED, Ids, Tokenizer, as_spoken, usual_case
from jaxlm.text.tokenizers.table import describe_choice, make_tokenizer

SPLITS = ("train", "valid", "test")
BUILTIN_NOTE = (
    "No data was given, so this is the built-in corpus. For your own: --config.data.dir=FOLDER"
)


def uses_builtin(data: DataSettings) -> bool:
    builtin = data.dir is None and data.train is None
    if builtin and (data.valid is not None or data.test is not None):
        raise UsageError(
            "data.valid or data.test is set, but there is no training text; set data.train too"
        )
    return builtin


def named_splits(data: DataSettings, wanted: tuple[str, ...]) -> dict[str, Any]:
    return {split: getattr(data, split) for split in wanted if getattr(data, split) is not None}


def find_sources(
    data: DataSettings,
    wanted: tuple[str, ...] = SPLITS,
    builtin: Callable[[], Mapping[str, Any]] = builtin_corpus,
) -> dict[str, Source]:
    """The wanted splits that exist. A split's own key wins over `data.dir`."""
    given = named_splits(data, wanted)
    missing = {split for split in wanted if split not in given}
    if uses_builtin(data):
        return {
            split: Source(builtin()[split], data, f"the built-in {split} text") for split in wanted
        }
    if data.dir is not None and missing:
        given |= find_splits(data.dir, missing, data.target or data.source or "")
    return {
        split: Source(given[split], data, f"data.{split}") for split in wanted if split in given
    }


def load_splits(
    data: DataSettings, processor: TextProcessor | None = None, wanted: tuple[str, ...] = SPLITS
) -> tuple[TextProcessor, dict[str, Corpus]]:
    """Without a `processor`, one is made from the training text alone.

    Validation text is always returned.
    """
    sources = find_sources(data, tuple(split for split in SPLITS if split in ("valid", *wanted)))
    if "valid" not in sources and "train" not in sources:
        sources |= find_sources(data, ("train",))
    return read_splits(data, sources, processor, wanted)


def count_characters(source: Source) -> int:
    pieces = source.pieces()
    return sum(len(piece if isinstance(piece, str) else " ".join(piece)) for piece in pieces)


def read_splits(
    data: DataSettings,
    sources: dict[str, Source],
    processor: TextProcessor | None,
    wanted: tuple[str, ...] = SPLITS,
) -> tuple[TextProcessor, dict[str, Corpus]]:
    if "valid" not in sources and data.holdout_by == "text":
        division = Division(sources["train"], data)
        if division.is_possible():
            sources = sources | {
                "train": Share(division, is_held=False),
                "valid": Share(division, is_held=True),
            }
            if "train" not in wanted:
                del sources["train"]
    text = Tokenized(data, sources, processor)
    parts = text.parts
    if "valid" not in parts:
        parts["train"], parts["valid"] = parts["train"].hold_out(data.holdout, data.split_seed)
    return text.as_ids(text.vocabulary())


class Tokenized:
    """Each split's tokens, on their way to ids. A task may first divide or shorten the `parts`."""

    def __init__(
        self, data: DataSettings, sources: Mapping[str, Source], kept: TextProcessor | None
    ) -> None:
        """`kept` is an earlier run's, which is used in place of a new one."""
        self._data = data
        self._kept = kept
        self.tokenizer = kept.tokenizer if kept else _new_tokenizer(data, sources["train"])
        self.parts = {split: read_part(text, self.tokenizer) for split, text in sources.items()}

    def vocabulary(self) -> Vocabulary:
        if self._kept:
            return self._kept.vocabulary
        return make_vocabulary(self._data, self.tokenizer, self.parts["train"])

    def as_ids(self, vocabulary: Vocabulary) -> tuple[TextProcessor, dict[str, Corpus]]:
        parts = self.parts
        corpora = {split: Corpus(parts[split], vocabulary) for split in SPLITS if split in parts}
        return TextProcessor(self.tokenizer, vocabulary, corpora["valid"].unknown_share), corpora


def _new_tokenizer(data: DataSettings, train: Source) -> Tokenizer:
    """Spoken text takes the letter case of any tokens that are given."""
    if not data.normalize:
        return make_tokenizer(data, train)
    case = usual_case(
        given_vocabulary(data.vocabulary, data.encoding).tokens if data.vocabulary else ()
    )

    def spoken_pieces() -> Iterator[str]:
        for piece in train.pieces():
            yield as_spoken(piece if isinstance(piece, str) else " ".join(piece) + "\n", case)

    spoken = SimpleNamespace(
        name=train.name, digest=lambda: case + train.digest(), pieces=spoken_pieces
    )
    tokenizer = make_tokenizer(data, spoken)
    tokenizer._spoken_case = case if data.vocabulary else usual_case(tokenizer.inventory() or ())
    return tokenizer


def describe_splits(
    data: DataSettings, processor: TextProcessor, corpora: Mapping[str, Corpus]
) -> list[str]:
    lines: list[str] = [corpus.report(split.capitalize()) for split, corpus in corpora.items()]
    return [BUILTIN_NOTE] * uses_builtin(data) + describe_choice(processor.tokenizer) + lines


def mostly_unknown(processor: TextProcessor, train: Corpus, valid: Corpus) -> str | None:
    """Why most of the validation tokens are unknown, and what to do; or None if they are not."""
    unknown = valid.unknown_counts()
    if not processor.tokenizer.hides_unknown_text:
        del unknown[UNKNOWN]
    words = valid.size - valid.part.counts[0]
    if unknown.total() <= words / 2:
        return None
    cause = _why_unknown(processor, train.part, unknown)
    return (
        f"{unknown.total() / words:.0%} of the tokens of {valid.part.name} would be unknown: "
        f"{cause}"
    )


def _why_unknown(processor: TextProcessor, train: Part, unknown: Counter[str]) -> str:
    text = "".join(unknown)
    if len(UNSPACED.findall(text)) > max(len(text) / 2, 2 * len(unknown)):
        return "its script has no spaces; leave data.tokenizer unset, or set it to characters"
    if UNKNOWN in unknown:
        return "the tokenizer lacks its letters; choose one for this language"
    trained_on = {train.tokens.types[number] for number in np.flatnonzero(train.counts)}
    left_out = sum(count for token, count in unknown.items() if token in trained_on)
    if left_out <= unknown.total() / 2:
        return (
            "the training text lacks them; give text of one language and letter case, "
            "more of it, or data.tokenizer=sentencepiece"
        )
    if trained_on.issuperset(processor.vocabulary.words):
        return "the vocabulary is cut too short; lower data.min_count, or raise data.max_vocab"
    return "the vocabulary that was given is for other text, or another tokenizer; start without it"


def make_vocabulary(data: DataSettings, tokenizer: Tokenizer, train: Part) -> Vocabulary:
    types = train.tokens.types[1:]
    counts = train.counts[1:].tolist()
    if data.vocabulary is not None:
        return given_vocabulary(
            data.vocabulary, data.encoding, by_number=isinstance(tokenizer, Ids)
        )
    if isinstance(tokenizer, Ids):
        return Vocabulary.of_numbers(max(map(int, types)) + 1)
    inventory = tokenizer.inventory()
    if inventory is not None:
        seen = dict(zip(types, counts, strict=True))
        return Vocabulary.build(inventory, [seen.get(token, 0) for token in inventory], min_count=0)
    # A model that never meets the unknown token in training gives it almost no probability
    # afterwards.
    min_count = data.min_count or (1 if UNKNOWN in types else 2)
    vocabulary = Vocabulary.build(types, counts, min_count, data.max_vocab)
    if len(vocabulary) == len(vocabulary.specials):
        raise UsageError(
            f"no word occurs {min_count} times in {train.name}; lower data.min_count, "
            "or for text without spaces set data.tokenizer=characters"
        )
    return vocabulary


def is_closed(data: DataSettings, tokenizer: Tokenizer, vocabulary: Vocabulary) -> bool:
    """Whether something other than the text decides its rows, so that none may be added."""
    return bool(data.vocabulary or tokenizer.inventory() or vocabulary.by_number)


def extended_vocabulary(
    data: DataSettings, earlier: TextProcessor, train: Part, most: int | None = None
) -> Vocabulary:
    """An earlier run's, with the text's new words after it, for as long as it has under `most`."""
    vocabulary = earlier.vocabulary
    if is_closed(data, earlier.tokenizer, vocabulary):
        return vocabulary
    counts = dict(zip(train.tokens.types[1:], train.counts[1:].tolist(), strict=True))
    room = None if most is None else max(most - len(vocabulary) + len(vocabulary.specials), 0)
    return vocabulary.extended(counts, data.min_count or 2, room)
