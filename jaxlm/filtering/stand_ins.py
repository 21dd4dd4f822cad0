"""The calls that pipelines make of KenLM and fastText, answered by a jaxlm model."""

import dataclasses
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.runs.loading import load
from jaxlm.text.scores import LineScore
from jaxlm.text.word_reader import Context

_PREFIX = "__label__"


def _opened(run: Any, kind: type, described: str) -> Any:
    model = load(run) if isinstance(run, str | Path) else run
    if not isinstance(model, kind):
        raise UsageError(f"this stand-in needs {described}; give such a run or export")
    return model


def _text(given: str | bytes) -> str:
    return given.decode() if isinstance(given, bytes) else given


class _Position(NamedTuple):
    context: Context
    words: int


@dataclasses.dataclass(unsafe_hash=True)
class State:
    """In place of `kenlm.State`. A `KenLM` writes a place in a sentence into it."""

    position: _Position | None = None


class FullScore(NamedTuple):
    log_prob: float
    ngram_length: int
    oov: bool


class KenLM:
    """In place of `kenlm.Model`. Logarithms are to base 10.

    Args:
        run: A language model: loaded, or a run folder or portable export.
    """

    State = State
    order = 100  # A decoder may merge hypotheses whose last words agree, which here is never right.

    def __init__(self, run: Any) -> None:
        self.model = _opened(run, LanguageModel, "a language model")
        self._foreign: dict[int, tuple[Any, Any]] = {}  # By the id() of another library's state.
        self._sweep_at = 0

    def _own(self, state: Any) -> Any:
        """A decoder may make real `kenlm.State`s, which can hold nothing of ours.

        Each gets a twin here, for as long as anything else refers to it.
        """
        if isinstance(state, State):
            return state
        if len(self._foreign) >= self._sweep_at:
            for key, pair in list(self._foreign.items()):
                if sys.getrefcount(pair[0]) <= 2:  # The pair's reference, and this call's.
                    self._foreign.pop(key, None)
            self._sweep_at = 2 * len(self._foreign) + 100
        return self._foreign.setdefault(id(state), (state, State()))[1]

    def BeginSentenceWrite(self, state: Any) -> None:
        """Put the state at the start of a sentence."""
        self._own(state).position = _Position(self.model._reader().start(), 0)

    def NullContextWrite(self, state: Any) -> None:
        """The same, since that is the least context that a recurrent model can have."""
        self.BeginSentenceWrite(state)

    def BaseScore(self, in_state: Any, word: str | bytes, out_state: Any) -> float:
        """The log-probability of the next word, or of `</s>`. `out_state` then comes after it."""
        return self.BaseFullScore(in_state, word, out_state).log_prob

    def BaseFullScore(self, in_state: Any, word: str | bytes, out_state: Any) -> FullScore:
        """Likewise, with what `full_scores` gives for a word."""
        position = self._own(in_state).position
        if position is None:
            raise UsageError(
                "nothing has been written into this state; call BeginSentenceWrite, "
                "and copy only states that are jaxlm's own"
            )
        reader = self.model._reader()
        context, words = position
        before = reader.boundary(context) if words else 0.0
        if _text(word) == "</s>":
            self.BeginSentenceWrite(out_state)
            log_prob = reader.follow(context, [self.model.end_id])[0] - before
            return FullScore(log_prob / math.log(10), words + 2, False)
        (spelling,) = reader.casings(_text(word), words > 0)
        log_prob, context = reader.follow(context, spelling.ids)
        if spelling.ids:
            log_prob += spelling.spelt + reader.boundary(context) - before
            position = _Position(context.detached(), words + 1)
        self._own(out_state).position = position
        return FullScore(log_prob / math.log(10), words + 2, spelling.unknown > 0)

    def _scored(self, sentence: str | bytes, bos: bool) -> LineScore:
        if not bos:
            raise UsageError("a jaxlm model reads a line from its start; leave out bos=False")
        return self.model.score(_text(sentence))

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """The log-probability of the sentence, with that of its end if `eos`."""
        line = self._scored(sentence, bos)
        left_out = 0.0 if eos else line.end_bits * math.log(2)
        return (line.log_prob + left_out) / math.log(10)

    def perplexity(self, sentence: str | bytes) -> float:
        """By the word, whatever the model's tokens are. The end counts as one."""
        return 10 ** (-self.score(sentence) / (len(sentence.split()) + 1))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Each word's log-probability, the words that it saw with itself, and if it is unknown."""
        line = self._scored(sentence, bos)
        rows = [(-word.bits * math.log10(2), word.unknown) for word in line.words()]
        if eos:
            rows.append((-line.end_bits * math.log10(2), False))
        return ((score, length, unknown) for length, (score, unknown) in enumerate(rows, 2))

    def __contains__(self, word: str | bytes) -> bool:
        processor = self.model._processor
        return not processor.count_unknown(processor.tokenizer(_text(word)))


class FastText:
    """In place of what `fasttext.load_model` gives.

    Args:
        run: A classifier: loaded, or a run folder or portable export.
    """

    def __init__(self, run: Any) -> None:
        self.model = _opened(run, Classifier, "a classifier")
        self.labels = [_PREFIX + label for label in self.model.labels]

    def get_labels(self) -> list[str]:
        return self.labels

    def predict(
        self,
        text: str | list[str],
        k: int = 1,
        threshold: float = 0.0,
        on_unicode_error: str = "strict",
    ) -> tuple[Any, Any]:
        """The `k` likeliest labels, or all for -1, and their probabilities; or a list of each."""
        labels = []
        probabilities = []
        for found in self.model.classify([text] if isinstance(text, str) else text):
            ranked = sorted(found.probabilities.items(), key=lambda item: -item[1])
            ranked = [item for item in ranked if item[1] >= threshold][: None if k < 0 else k]
            labels.append([_PREFIX + label for label, _ in ranked])
            probabilities.append(np.array([probability for _, probability in ranked]))
        return (
            (tuple(labels[0]), probabilities[0])
            if isinstance(text, str)
            else (labels, probabilities)
        )
