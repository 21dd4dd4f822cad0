"""Which texts to label next: those nearest to a decision's edge, less near-copies."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np

from jaxlm.inference.classifier.prediction import Prediction
from jaxlm.text.datasets.holding_out import line_key
from jaxlm.text.tokenizers.rules import as_spoken

_CANDIDATES = 20  # For each text that is wanted, and at least this many times fifty.
_ALIKE = 80  # In percent, of two texts' characters once their words are sorted.
_COMPARED_CHARACTERS = 500


def _margin(found: Prediction, thresholds: np.ndarray | None) -> float:
    probabilities = np.array(list(found.probabilities.values()))
    if thresholds is not None:
        return float(abs(probabilities - thresholds).min())
    second, first = np.partition(probabilities, -2)[-2:]
    return float(first - second)


def most_uncertain(
    predictions: Iterable[Prediction], count: int, thresholds: np.ndarray | None, learnt: np.ndarray
) -> list[Prediction]:
    """The least certain first. `learnt` has the keys of texts that have been labelled already."""
    from rapidfuzz import fuzz, process

    seen = set(learnt.tolist())

    def unseen() -> Iterator[Prediction]:
        for found in predictions:
            key = line_key(found.text)
            if found.probabilities and key not in seen:
                seen.add(key)
                yield found

    most = _CANDIDATES * max(count, 50)
    chosen = []
    texts: list[str] = []
    for found in heapq.nsmallest(most, unseen(), key=lambda found: _margin(found, thresholds)):
        text = " ".join(sorted(as_spoken(found.text[:_COMPARED_CHARACTERS]).split()))
        if not process.extractOne(text, texts, scorer=fuzz.ratio, score_cutoff=_ALIKE):
            chosen.append(found)
            texts.append(text)
        if len(chosen) == count:
            break
    return chosen
