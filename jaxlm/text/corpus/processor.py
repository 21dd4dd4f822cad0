"""A tokenizer and a vocabulary together, as a run folder keeps them."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.files import write_json
from jaxlm.text.corpus.cache import cached_tokens
from jaxlm.text.corpus.ids import Corpus, Part, locate
from jaxlm.text.corpus.spelling import Speller
from jaxlm.text.corpus.vocabulary import MISSING, Vocabulary, not_in_list, read_token_list
from jaxlm.text.records.decoding import utf8_size
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.rules import BYTE_PIECE, SPACE, UNKNOWN, Characters, Ids, Tokenizer
from jaxlm.text.tokenizers.table import find_tokenizer

_NOT_THE_RUNS = "is not what the earlier run was trained with; put that back, or start a new run"
_MOST_IDS = 10_000_000


@dataclasses.dataclass(frozen=True)
class TextProcessor:
    """All that it takes to treat new text as training did."""

    tokenizer: Tokenizer
    vocabulary: Vocabulary
    # The unknown share of the validation text, which new text is compared with.
    valid_unknown: float = 0.0

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)
        about = {"tokenizer": self.tokenizer.name, "valid_unknown": self.valid_unknown}
        about |= {"spoken_case": self.tokenizer._spoken_case} if self.tokenizer._spoken_case else {}
        write_json(folder / "vocabulary.json", about | dataclasses.asdict(self.vocabulary))

    @classmethod
    def load(cls, folder: Path, setting: Any = None) -> "TextProcessor":
        """`setting` is the run's `data.tokenizer`, which is needed only if that is a class of the
        user's own.
        """
        name, vocabulary, valid_unknown, spoken_case = read_stored(folder)
        tokenizer = find_tokenizer(setting if callable(setting) else name).load(folder)
        if spoken_case:
            tokenizer._spoken_case = "upper" if spoken_case == "upper" else "lower"
        return cls(tokenizer, vocabulary, valid_unknown)

    @classmethod
    def kept(cls, previous_run: Path | None, data: DataSettings) -> "TextProcessor | None":
        """That of the run which training resumes or starts from, if any.

        A named file that differs is refused.
        """
        if previous_run is None:
            return None
        processor = cls.load(previous_run, data.tokenizer)
        kind = find_tokenizer(data.tokenizer)
        if (
            _exists(data.vocabulary)
            and given_vocabulary(str(data.vocabulary), data.encoding).tokens
            != processor.vocabulary.tokens
        ):
            raise FileError(data.vocabulary, _NOT_THE_RUNS)
        names_a_file = kind.file_ending and data.tokenizer != kind.name and _exists(data.tokenizer)
        if names_a_file and kind.make(data, None).identity() != processor.tokenizer.identity():
            raise FileError(data.tokenizer, _NOT_THE_RUNS)
        return processor

    def ids(self, tokens: list[str], place: Place) -> np.ndarray:
        ids = self.vocabulary.encode(tokens)
        if self.vocabulary.unknown is None and MISSING in ids:
            raise not_in_list(place, tokens[ids.argmin()])
        return ids

    def tokens(self, ids: Iterable[int]) -> list[str]:
        """As the tokenizer spells them, which for the space is not always as a recogniser's list
        does.
        """
        space = (
            self.vocabulary.encode([SPACE])[0] if isinstance(self.tokenizer, Characters) else None
        )
        return [
            SPACE if i == space != self.vocabulary.unknown else self.vocabulary.tokens[i]
            for i in ids
        ]

    def corpus(self, source: Source) -> Corpus:
        return Corpus(read_part(source, self.tokenizer), self.vocabulary)

    @functools.cached_property
    def speller(self) -> Speller:
        return Speller(self.vocabulary.words)

    @functools.cached_property
    def word_starts(self) -> np.ndarray | None:
        """For each id, whether it shows that the word before it is over; or None if all do."""
        starts = self.tokenizer._word_starts(self.tokens(range(len(self.vocabulary))))
        if starts is None:
            return None
        return np.array(starts) | (np.arange(len(starts)) == self.vocabulary.end)

    def spellings(self, line: str, tokens: list[str], is_unknown: np.ndarray) -> np.ndarray:
        """The log-probability of each token's spelling, which is 0 for a known one."""
        found = np.zeros(len(is_unknown))
        places = is_unknown.nonzero()[0].tolist()
        for place in places:
            if tokens[place] != UNKNOWN:
                found[place] = self.speller.log_prob(tokens[place])
        if places and self.tokenizer.hides_unknown_text:
            hidden = map(self._hidden_spellings, self.tokenizer._normalised(line).split())
            for place, log_prob in zip(places, itertools.chain(*hidden), strict=False):
                found[place] += log_prob
        return found

    def _hidden_spellings(self, word: str) -> list[float]:
        """For each `<unk>` among a word's tokens. The first pays for spelling the whole word."""
        count = self.tokenizer.split(word).count(UNKNOWN)
        if count == word.count(UNKNOWN):
            return [0.0] * count
        return [self.speller.log_prob(word), *[0.0] * (count - 1)]

    def text_sums(self, corpus: Corpus) -> dict[str, float]:
        """A text's bytes, its unknown tokens, and the cost of their spelling in nats."""
        words, blank_lines = corpus.part.count_again(self.tokenizer._by_spaces())
        size = sum(count * (utf8_size(word) + 1) for word, count in words.items())
        unknown = corpus.unknown_counts()
        spelling = sum(
            count * self.speller.log_prob(token)
            for token, count in unknown.items()
            if token != UNKNOWN
        )
        if unknown and self.tokenizer.hides_unknown_text:
            spelling += sum(
                count * sum(self._hidden_spellings(word)) for word, count in words.items()
            )
        return {"bytes": size + blank_lines, "unknown": unknown.total(), "spelling": -spelling}

    def in_known_case(self, tokens: list[str]) -> list[str]:
        """A word that is unknown as typed, but known in lower case, is put in that."""
        if isinstance(self.tokenizer, Characters):
            words = [list(run) for _, run in itertools.groupby(tokens, SPACE.__eq__)]
        else:
            words = [[token] for token in tokens]
        chosen = []
        for word in words:
            lower = [token.lower() for token in word]
            is_better = lower != word and self.count_unknown(lower) < self.count_unknown(word)
            chosen += lower if is_better else word
        return chosen

    def count_unknown(self, tokens: list[str]) -> int:
        ids = self.vocabulary.encode(tokens)
        return int(np.count_nonzero((ids == self.vocabulary.unknown) | (ids == MISSING)))

    @functools.cached_property
    def _alphabet(self) -> set[str]:
        return set("".join(self.vocabulary.words))

    def unseen_letters(self, tokens: list[str]) -> list[str]:
        """Those that no token of the vocabulary has, each once."""
        text = "".join(token for token in tokens if token not in (SPACE, UNKNOWN))
        if any(map(BYTE_PIECE.fullmatch, tokens)):
            text = "".join(self.tokenizer.decode(tokens).replace(UNKNOWN, "").split())
        return [letter for letter in dict.fromkeys(text) if letter not in self._alphabet]


def read_stored(folder: Path) -> tuple[str, Vocabulary, float, str | None]:
    """A run folder's tokenizer by name, its vocabulary, validation's unknown share, and any spoken
    case.
    """
    try:
        stored = json.loads((folder / "vocabulary.json").read_bytes())
        name = stored.pop("tokenizer")
        valid_unknown = stored.pop("valid_unknown")
        spoken_case = stored.pop("spoken_case", None)
        return name, Vocabulary(**stored), valid_unknown, spoken_case
    except (OSError, ValueError, TypeError, KeyError):
        raise FileError(
            folder / "vocabulary.json", "is missing or damaged; copy the whole run folder again"
        ) from None


def given_vocabulary(name: str, encoding: str, by_number: bool = False) -> Vocabulary:
    """What `data.vocabulary` names: a token list, or another run."""
    folder = Path(name).expanduser()
    return read_stored(folder)[1] if folder.is_dir() else read_token_list(name, encoding, by_number)


def _exists(name: Any) -> bool:
    return isinstance(name, str) and Path(name).expanduser().exists()


def read_part(source: Source, tokenizer: Tokenizer) -> Part:
    tokens = cached_tokens(source, tokenizer)
    if len(tokens.types) == 1:
        raise FileError(source.name, "is empty; give a file with text in it")
    whole = np.array([[0, len(tokens.numbers) - 1]])
    part = Part(source.name, tokens, whole, tokens.counts, source)
    if isinstance(tokenizer, Ids):
        for number, token in enumerate(tokens.types[1:], 1):
            is_plain_number = token.isdecimal() and len(token) < 10 and token == str(int(token))
            if not is_plain_number or int(token) >= _MOST_IDS:
                raise FileError(
                    locate(part, number),
                    f"{token[:20]!r} is not an id from 0 to {_MOST_IDS - 1:,}; "
                    "correct it, or train with another data.tokenizer",
                )
    return part
