"""A tokenizer and a vocabulary together, as a run folder keeps them."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxlm.errors import UsageError
from jaxlm.files import write_json
from jaxlm.text.cache import cached_tokens
from jaxlm.text.corpus import Corpus, Part, locate
from jaxlm.text.sources import Source
from jaxlm.text.subwords import SentencePiece
from jaxlm.text.token_list import read_token_list
from jaxlm.text.tokenizer_choice import load_tokenizer
from jaxlm.text.tokenizers import SPACE, Characters, Ids, Tokenizer
from jaxlm.text.vocabulary import MISSING, Vocabulary, not_in_list

_MOST_IDS = 10_000_000


@dataclasses.dataclass(frozen=True)
class Codec:
    """All that it takes to treat new text as training did."""

    tokenizer: Tokenizer
    vocabulary: Vocabulary
    valid_unknown: float = 0.0  # The unknown share of the validation text, which new text is compared with.

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)
        about = {"tokenizer": self.tokenizer.name, "valid_unknown": self.valid_unknown}
        write_json(folder / "vocabulary.json", about | dataclasses.asdict(self.vocabulary))

    @classmethod
    def load(cls, folder: Path) -> "Codec":
        file = folder / "vocabulary.json"
        try:
            stored = json.loads(file.read_bytes())
            name, valid_unknown, vocabulary = stored.pop("tokenizer"), stored.pop("valid_unknown"), Vocabulary(**stored)
        except (OSError, ValueError, TypeError, KeyError):
            raise UsageError(f"{file} is missing or damaged; copy the whole run folder again") from None
        return cls(load_tokenizer(name, folder), vocabulary, valid_unknown)

    @classmethod
    def kept(cls, earlier: Path | None, data: ConfigDict) -> "Codec | None":
        """That of the run which training resumes or starts from, if there is one."""
        if earlier is None:
            return None
        codec = cls.load(earlier)
        codec._check_against(data)
        return codec

    def _check_against(self, data: ConfigDict) -> None:
        """Refuse a token list or SentencePiece model that is named, yet is not the one kept here."""
        if data.vocabulary is not None and Path(data.vocabulary).expanduser().exists():
            listed = given_vocabulary(data)
            if listed.tokens != self.vocabulary.tokens:
                raise _not_the_runs(data.vocabulary)
        if (model := Path(data.tokenizer).expanduser()).suffix == ".model" and model.exists():
            named = SentencePiece.read(model)
            if named.identity() != self.tokenizer.identity():
                raise _not_the_runs(model)

    def ids(self, tokens: list[str], place: str) -> np.ndarray:
        ids = self.vocabulary.encode(tokens)
        if self.vocabulary.unknown is None and MISSING in ids:
            raise not_in_list(place, tokens[ids.argmin()])
        return ids

    def tokens(self, ids: Iterable[int]) -> list[str]:
        """As the tokenizer spells them, which for the space is not always as a recogniser's list does."""
        space = self.vocabulary.encode([SPACE])[0] if isinstance(self.tokenizer, Characters) else None
        return [SPACE if i == space != self.vocabulary.unknown else self.vocabulary.tokens[i] for i in ids]

    def corpus(self, source: Source) -> Corpus:
        return Corpus(read_part(source, self.tokenizer), self.vocabulary)


def given_vocabulary(data: ConfigDict, by_number: bool = False) -> Vocabulary:
    """What `data.vocabulary` names: a token list, or another run."""
    if (folder := Path(data.vocabulary).expanduser()).is_dir():
        return Codec.load(folder).vocabulary
    return read_token_list(data.vocabulary, data.encoding, by_number)


def _not_the_runs(file: str | Path) -> UsageError:
    return UsageError(f"{file} is not what the earlier run was trained with; put that back, or start a new run")


def read_part(source: Source, tokenizer: Tokenizer) -> Part:
    part = Part.whole(source.name, cached_tokens(source, tokenizer))
    if isinstance(tokenizer, Ids):
        for number, token in enumerate(part.tokens.types[1:], 1):
            if not (token.isdecimal() and len(token) < 10 and token == str(int(token)) and int(token) < _MOST_IDS):
                raise UsageError(
                    f"{locate(part, number)}: {token[:20]!r} is not an id from 0 to {_MOST_IDS - 1:,}; "
                    "correct it, or choose another data.tokenizer"
                )
    return part
