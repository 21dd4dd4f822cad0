"""Noticing input that is unlike the text that a model learnt."""

import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from jaxlm.errors import Place, Quoting, in_command, log, warn_once
from jaxlm.inference.inputs import FROM_PYTHON, checked_text
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import MISSING
from jaxlm.text.tokenizers.rules import usual_case

_ENOUGH_TOKENS = 1000  # In fewer, a name or two would look like another language.
_SAMPLED_LINES = 100
_FEWEST_CHARACTERS = 10
_NORMALIZE = (
    "If only letter case and punctuation differ, train with --config.data.normalize=speech."
)


class UnknownWatch:
    """Encodes an input, and warns once if far more of it is unknown than of the validation text.

    A model keeps one for all its calls from Python, since each may bring only a few words.
    """

    def __init__(self, processor: TextProcessor, name: str = FROM_PYTHON) -> None:
        self.processor = processor
        self.name = name
        self.warned = False
        self._unknown = Counter[str]()
        self._tokens = 0
        self._has_weighed = False
        self._lock = threading.Lock()

    def of(self, name: str) -> Self:
        """The watch for an input of this name. A file has its own."""
        return self if name == FROM_PYTHON else type(self)(self.processor, name)

    @classmethod
    def check(cls, processor: TextProcessor, corpus: Corpus) -> None:
        # The reader does not speak if the tokens come from the cache.
        for remark in corpus.part.tokens.remarks:
            if in_command.get() or remark.startswith("sheets"):
                warn_once(f"Note: {remark}.")
        cls(processor, corpus.part.name)._weigh(corpus.unknown_counts(), corpus.size)

    def tokens(self, text: Any, number: int) -> list[str]:
        """Those of the input's line of this number."""
        return self.processor.tokenizer(checked_text(text, Place(self.name, number)))

    def ids(self, lines: Sequence[list[str]], places: Iterable[Place]) -> list[np.ndarray]:
        """Those of a group of lines. The `places` are read only if a token is refused."""
        vocabulary = self.processor.vocabulary
        tokens = list(itertools.chain.from_iterable(lines))
        ids = vocabulary.encode(tokens)
        if vocabulary.unknown is None and MISSING in ids:
            return list(map(self.processor.ids, lines, places))
        if not self.warned:
            (unknown,) = (ids == vocabulary.unknown).nonzero()
            with self._lock:
                for index in unknown.tolist():
                    self._unknown[tokens[index]] += 1
                self._tokens += len(tokens) + len(lines)
        if self._tokens >= _ENOUGH_TOKENS:
            self._weigh_recent()
        ends = itertools.accumulate(map(len, lines), initial=0)
        return [ids[start:end] for start, end in itertools.pairwise(ends)]

    def places(self, numbers: Iterable[int]) -> Iterator[Place]:
        return (Place(self.name, number) for number in numbers)

    def end_input(self) -> None:
        """A short file is all that there will be."""
        if self.name != FROM_PYTHON and not self._has_weighed:
            self._weigh_recent()

    def _weigh_recent(self) -> None:
        with self._lock:
            self._weigh(self._unknown, self._tokens)
            self._unknown = Counter[str]()
            self._tokens = 0
            self._has_weighed = True

    def _weigh(self, unknown: Counter[str], tokens: int) -> None:
        usual = self.processor.valid_unknown
        if self.warned or unknown.total() < 3 or unknown.total() <= (2 * usual + 0.05) * tokens:
            return
        self.warned = True
        message = (
            f"Warning: {unknown.total() / tokens:.0%} of the tokens of {self.name} are unknown, "
            f"against {usual:.0%} in validation. {self._advice()}"
        )
        log.warning(Quoting(message, (token for token, _ in unknown.most_common(5))))

    def _advice(self) -> str:
        return "Does it have the same letter case and spacing as the training text?"


class SpellingWatch(UnknownWatch):
    """For a language model, which can be trained to ignore letter case and punctuation."""

    def __init__(self, processor: TextProcessor, name: str = FROM_PYTHON) -> None:
        super().__init__(processor, name)
        self._sample: list[str] = []

    def tokens(self, text: Any, number: int) -> list[str]:
        tokens = super().tokens(text, number)
        if not self._has_weighed and len(self._sample) < _SAMPLED_LINES:
            self._sample.append(text)
        return tokens

    def _weigh_recent(self) -> None:
        super()._weigh_recent()
        if not self.warned:
            _warn_of_case(self.processor, self._sample, self.name)
        self._sample = []

    def _advice(self) -> str:
        return super()._advice() + (
            "" if self.processor.tokenizer._spoken_case else f" {_NORMALIZE}"
        )


def _warn_of_case(processor: TextProcessor, lines: Iterable[str], name: str) -> None:
    """A model of subwords or characters may know every capital, so that no unknown token would
    tell.
    """
    text = " ".join(lines).replace("<unk>", "")
    has_one_case = text.isupper() or text.islower()
    if processor.tokenizer._spoken_case or len(text) < _FEWEST_CHARACTERS or not has_one_case:
        return
    has_capitals = any(token.isupper() for token in processor.tokenizer(text[:2000]))
    if has_capitals != (usual_case(processor.vocabulary.tokens) == "upper"):
        case = "capitals" if has_capitals else "small letters"
        warn_once(
            f"Warning: {name} is all in {case}, and the model's training text was not. {_NORMALIZE}"
        )
