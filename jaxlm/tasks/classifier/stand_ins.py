"""Made-up texts that stand in for a classifier's old rows while it learns new ones.

This is pseudo-rehearsal. The texts are drawn from the classifier's own vocabulary, so no old row
has to be stored, and an update must keep the answers that they had.
"""

import numpy as np

from jaxlm.inference.classifier.model import Classifier

_MOST_WORDS = 5000
_PER_CLASS = 20
_FEWEST_TEXTS = 300
_MOST_TEXTS = 4000
_SHORTEST = 4
_LONGEST = 64
_COMMON_SHARE = 0.2  # Of a text's words, those that are drawn without regard to its class.


def _common_words(model: Classifier) -> tuple[list[str], np.ndarray]:
    """The commonest words, and about what share of the text each was."""
    words = model._processor.vocabulary.words
    shares = 1 / np.arange(10, len(words) + 10)  # Zipf's law: the commonest come first.
    if model._ngrams:
        shares = model._ngrams.shares_of_texts(words) + 1e-6 * shares
    kept = np.argsort(-shares, kind="stable")[:_MOST_WORDS]
    return [words[index] for index in kept], shares[kept] / shares[kept].sum()


def made_up_lines(model: Classifier, lengths: np.ndarray, seed: int) -> list[list[str]]:
    """As many for each class, of words that speak for it, and about as long as `lengths`."""
    words, shares = _common_words(model)
    by_class = model._of_tokens([[word] for word in words]).T * shares
    by_class /= by_class.sum(axis=1, keepdims=True)
    by_class = (1 - _COMMON_SHARE) * by_class + _COMMON_SHARE * shares
    total = np.clip(_PER_CLASS * len(by_class), _FEWEST_TEXTS, _MOST_TEXTS)
    each = -(-total // len(by_class))
    random = np.random.default_rng([seed, 8])
    lines = []
    for chances in by_class:
        for length in random.choice(lengths, each).clip(_SHORTEST, _LONGEST):
            lines.append([words[index] for index in random.choice(len(words), length, p=chances)])
    return lines


def unlike(corrected: list[list[str]], lines: list[list[str]]) -> list[list[str]]:
    """Less those that are mostly the words of a corrected text, and would defend its error."""
    texts = list(map(set, corrected[:_MOST_TEXTS]))
    kept = []
    for line in lines:
        words = set(line)
        if all(len(words & text) <= len(words) / 2 for text in texts):
            kept.append(line)
    return kept
