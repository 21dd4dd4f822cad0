"""CTC by trying every alignment, and a back-off n-gram model by its definition."""

import itertools
import math
from collections import defaultdict


def transcripts(log_probs, spellings):
    """Each text's log-probability. The blank is spelt as the empty string."""
    totals = defaultdict(float)
    for path in itertools.product(range(len(spellings)), repeat=len(log_probs)):
        text = "".join(spellings[label] for label, _ in itertools.groupby(path))
        totals[" ".join(text.split())] += math.exp(
            sum(frame[label] for frame, label in zip(log_probs, path, strict=True))
        )
    return {text: math.log(total) for text, total in totals.items()}


def backed_off(ngrams, words):
    """The last word's log10 probability, from a map of n-grams to (probability, back-off)."""
    if words in ngrams:
        return ngrams[words][0]
    return ngrams.get(words[:-1], (0, 0))[1] + backed_off(ngrams, words[1:])
