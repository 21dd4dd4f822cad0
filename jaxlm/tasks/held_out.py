"""Text that a trained run is given: finding it, and noticing when it is unlike the validation text."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.loading import copy_config
from jaxlm.config.storing import IMPORTED
from jaxlm.errors import UsageError
from jaxlm.text.codec import Codec
from jaxlm.text.corpus import Corpus
from jaxlm.text.decoding import read_lines
from jaxlm.text.sources import Source
from jaxlm.text.splits import find_sources, load_splits

NO_TEST_SPLIT = "This run has no test split, so these figures are for its validation split."
log = logging.getLogger("jaxlm")


def find_text(config: ConfigDict, codec: Codec, texts: Sequence[Any], reading: Mapping[str, Any]) -> Corpus:
    """The given texts as one, or else the run's test split, or else its validation split."""
    if not texts:
        check_has_data(config)
    data = copy_config(config.data)
    data.update({key: value for key, value in reading.items() if value is not None})
    if texts:
        return codec.corpus(Source.joined(texts, data))
    if test := find_sources(data, ("test",)).get("test"):
        return codec.corpus(test)
    log.warning(NO_TEST_SPLIT)
    return own_split(config, codec, "valid")


def check_has_data(config: ConfigDict) -> None:
    if config.data.train == IMPORTED:
        raise UsageError("an imported model has no text of its own; name a file, and give any settings in full")


def own_split(config: ConfigDict, codec: Codec, split: str) -> Corpus:
    check_has_data(config)
    try:
        return load_splits(config.data, config.seed, codec, (split,))[1][split]
    except UsageError as error:
        raise UsageError(f"this needs the run's own {split} text, but {error}") from None


def given_lines(lines: Any, encoding: str) -> tuple[Iterable[Any], str, bool]:
    """From a line, lines or a `Path`: the lines, a name for messages, and whether they are being typed."""
    if not isinstance(lines, Path):
        return [lines] if isinstance(lines, str) else lines, "the input", False
    if str(lines) == "-":
        return read_lines(lines), "standard input", os.isatty(0)
    return read_lines(lines, encoding), str(lines), False


class UnknownWatch:
    """Encodes an input, and warns once if far more of it is unknown than of the validation text."""

    def __init__(self, codec: Codec, name: str) -> None:
        self.codec, self.name, self.warned = codec, name, False
        self._unknown, self._tokens = Counter[str](), 0

    @classmethod
    def check(cls, codec: Codec, corpus: Corpus) -> None:
        cls(codec, corpus.part.name)._weigh(corpus.unknown_counts(), corpus.size)

    def ids(self, tokens: list[str], place: str) -> np.ndarray:
        ids = self.codec.ids(tokens, place)
        self._unknown.update(tokens[at] for at in np.flatnonzero(ids == self.codec.vocabulary.unknown))
        self._tokens += len(tokens) + 1
        return ids

    def line(self, text: Any, number: int) -> tuple[list[str], np.ndarray]:
        """Its tokens and their ids."""
        place = f"{self.name}, line {number}"
        if not isinstance(text, str):
            raise UsageError(f"{place}: expected text, not {type(text).__name__}")
        tokens = self.codec.tokenizer(text)
        return tokens, self.ids(tokens, place)

    def end_group(self) -> None:
        """Judge the lines since the last call."""
        self._weigh(self._unknown, self._tokens)
        self._unknown, self._tokens = Counter[str](), 0

    def _weigh(self, unknown: Counter[str], tokens: int) -> None:
        usual = self.codec.valid_unknown
        if not self.warned and unknown.total() >= 3 and unknown.total() > (2 * usual + 0.05) * tokens:
            self.warned = True
            examples = ", ".join(repr(token[:20]) for token, _ in unknown.most_common(5))
            log.warning(
                f"Warning: {unknown.total() / tokens:.0%} of the tokens of {self.name} are unknown, against "
                f"{usual:.0%} in validation ({examples}). Is it cased and split as the training text was?"
            )
