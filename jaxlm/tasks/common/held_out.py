"""Text that a trained run is given: finding it, and noticing when it is unlike the validation text."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from jaxlm.config.checks import TEXT_FORMATS
from jaxlm.config.settings import DataSettings
from jaxlm.config.storing import IMPORTED
from jaxlm.errors import FileError, Place, UsageError, log, suggestion
from jaxlm.text.batching.padding import GROUP_LINES
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.datasets.splits import find_sources, load_splits
from jaxlm.text.readers.decoding import warn_once
from jaxlm.text.readers.inputs import Input, input_settings
from jaxlm.text.readers.records import field_text
from jaxlm.text.readers.sources import Source
from jaxlm.text.readers.workbooks import ONE_SHEET

NO_TEST_SPLIT = "This run has no test split, so these figures are for its validation split."
CaughtUp = Callable[[], bool] | None  # See `Input.caught_up`.
T = TypeVar("T")


def find_text(data: DataSettings, codec: Codec, texts: Sequence[Any], **options: Any) -> Corpus:
    """The given texts as one, or else the run's test split, or else its validation split."""
    if texts:
        return codec.corpus(Source.joined(texts, data.unless_given(**options)))
    check_has_data(data)
    if test := find_sources(data.unless_given(**options), ("test",)).get("test"):
        return codec.corpus(test)
    log.warning(NO_TEST_SPLIT)
    return own_split(data, codec, "valid")


def check_has_data(data: DataSettings) -> None:
    if data.train == IMPORTED:
        raise UsageError("an imported model has no text of its own; name a file, and give any settings in full")


def own_split(data: DataSettings, codec: Codec, split: str) -> Corpus:
    check_has_data(data)
    try:
        return load_splits(data, codec, (split,))[1][split]
    except UsageError as error:
        raise UsageError(f"this needs the run's own {split} text, but {error}") from None


def open_input(path: Path, data: DataSettings, format: str | None, text_column: str | None) -> Input:
    """`data` is the run's settings, and the others are the verb's options."""
    if format not in (None, *TEXT_FORMATS):
        raise UsageError(f"there is no format {format}; {suggestion(str(format), TEXT_FORMATS)}")
    return Input(path, input_settings(data, format, text_column), text_column is not None)


def given_lines(
    lines: Any, data: DataSettings, format: str | None = None, text_column: str | None = None
) -> tuple[Iterable[Any], str, CaughtUp]:
    """From a line, lines or a `Path`: the lines or a table's texts, a name for messages, and when to answer."""
    if not isinstance(lines, Path):
        return [lines] if isinstance(lines, str) else lines, "the input", None
    given = open_input(lines, data, format, text_column)
    return (" ".join(map(field_text, record.fields)) for record in given.records()), given.name, given.caught_up


def in_groups(
    items: Iterable[T], caught_up: CaughtUp, most: int = GROUP_LINES, size: Callable[[T], int] = lambda item: 1
) -> Iterator[list[T]]:
    """A group ends when it is full, or when whoever writes the items may be waiting for their answers."""
    group, held = [], 0
    for item in items:
        group.append(item)
        held += size(item)
        if held >= most or (caught_up and caught_up()):
            yield group
            group, held = [], 0
    if group:
        yield group


class UnknownWatch:
    """Encodes an input, and warns once if far more of it is unknown than of the validation text."""

    def __init__(self, codec: Codec, name: str) -> None:
        self.codec, self.name, self.warned = codec, name, False
        self._unknown, self._tokens = Counter[str](), 0

    @classmethod
    def check(cls, codec: Codec, corpus: Corpus) -> None:
        for remark in corpus.part.tokens.remarks:  # The reader does not speak if the tokens come from the cache.
            if remark.startswith(ONE_SHEET):
                warn_once(f"Warning: {remark}.")
        cls(codec, corpus.part.name)._weigh(corpus.unknown_counts(), corpus.size)

    def ids(self, tokens: list[str], place: Place) -> np.ndarray:
        ids = self.codec.ids(tokens, place)
        self._unknown.update(tokens[at] for at in np.flatnonzero(ids == self.codec.vocabulary.unknown))
        self._tokens += len(tokens) + 1
        return ids

    def line(self, text: Any, number: int) -> tuple[list[str], np.ndarray]:
        """Its tokens and their ids."""
        place = Place(self.name, number)
        if not isinstance(text, str):
            raise FileError(place, f"expected text, not {type(text).__name__}")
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
                f"{usual:.0%} in validation ({examples}). {self.advice()}"
            )

    def advice(self) -> str:
        return "Is it cased and split as the training text was?"
