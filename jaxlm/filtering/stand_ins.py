"""The calls that pipelines make of KenLM and fastText, answered by a jaxlm model."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.runs.loading import load
from jaxlm.text.scores import LineScore

_PREFIX = "__label__"


def _opened(run: Any, kind: type, described: str) -> Any:
    model = load(run) if isinstance(run, str | Path) else run
    if not isinstance(model, kind):
        raise UsageError(f"this stand-in needs {described}; give such a run or export")
    return model


class KenLM:
    """In place of `kenlm.Model`. Logarithms are to base 10.

    Args:
        run: A language model: loaded, or a run folder or portable export.
    """

    def __init__(self, run: Any) -> None:
        self.model = _opened(run, LanguageModel, "a language model")

    def _scored(self, sentence: str | bytes, bos: bool) -> LineScore:
        if not bos:
            raise UsageError("a jaxlm model reads a line from its start; leave out bos=False")
        text = sentence.decode() if isinstance(sentence, bytes) else sentence
        return self.model.score(text)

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
        return not self._scored(word, True).unknown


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
