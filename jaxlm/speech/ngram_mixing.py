"""An n-gram model beside the network: mixed token by token, or as one more score of a line."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from jaxlm.errors import FileError, UsageError
from jaxlm.speech.arpa import Arpa
from jaxlm.text.averaging import in_step, mean_of, weighted
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.predictor import Predictor, read_independently
from jaxlm.text.scores import LineScore
from jaxlm.text.tokenizers.rules import Tokenizer

_TUNING_TOKENS = 100_000
_GROUP_LINES = 4096
_SHARES = np.arange(101) / 100


def _counts_tokens(arpa: Arpa, processor: TextProcessor) -> bool:
    """Whether it was built on the run's tokens, as any model of words was, if those are words."""
    if type(processor.tokenizer).split is Tokenizer.split:
        return True
    tokens = {token.casefold() for token in processor.vocabulary.tokens}
    return sum(word.casefold() in tokens for word in arpa.words) >= 0.9 * len(arpa.words) - 3


def line_scorer(
    arpa: Arpa, processor: TextProcessor
) -> Callable[[Sequence[LineScore]], np.ndarray]:
    """Gives each line's total, by its tokens or by its words. Those that it lacks are spelt out."""
    by_tokens = _counts_tokens(arpa, processor)
    spoken = processor.tokenizer._normalised

    def totals(lines: Sequence[LineScore]) -> np.ndarray:
        words = [line.tokens[:-1] if by_tokens else spoken(line.text).split() for line in lines]
        ids = list(map(arpa.ids, words))
        found = arpa.totals(ids)
        for index, own_ids in enumerate(ids):
            for place in np.flatnonzero(own_ids == arpa.unknown):
                found[index] += processor.speller.log_prob(words[index][place])
        return found

    return totals


class Mixture:
    """(1 - share) × the network's probability + share × the n-gram model's, over the run's
    vocabulary.
    """

    def __init__(self, arpa: Arpa, processor: TextProcessor, share: float) -> None:
        if not 0 <= share <= 1:
            raise UsageError(f"the n-gram model's share is {share}, but must be from 0 to 1")
        if not _counts_tokens(arpa, processor):
            raise FileError(
                arpa.name,
                "counts other units than this run's tokens, so only rescore can mix it; "
                "build one on the tokens that `jaxlm score --tokens` prints",
            )
        self.arpa = arpa
        self.share = share
        vocabulary = processor.vocabulary
        self._vocabulary = vocabulary
        self._ids = arpa.ids(vocabulary.tokens)
        self._ids[vocabulary.end] = arpa.end
        # Tokens that it cannot tell apart, as it cannot those that it lacks, divide one probability
        # among them.
        self._twins = np.bincount(
            np.delete(self._ids, vocabulary.reserved), minlength=len(arpa.words) + 1
        ).clip(min=1)

    def _log_probs(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        theirs = [self._ids[line] for line in lines]
        targets = np.concatenate([part for line in theirs for part in (line, [self.arpa.end])])
        return self.arpa.log_probs(theirs) - np.log(self._twins[targets])

    def tune(self, networks: Sequence[Predictor], valid: Corpus) -> None:
        """Take the share that suits the first validation lines best, each read alone."""
        lines = list(
            itertools.islice(valid.each_line(), int(np.searchsorted(valid.ends, _TUNING_TOKENS)))
        )
        framed = [networks[0].framed(line) for line in lines]
        ours = mean_of([np.concatenate(read_independently(one, framed, None)) for one in networks])
        theirs = self._log_probs(lines)
        self.share = float(max(_SHARES, key=lambda share: _mixed(ours, theirs, share).sum()))

    def line(self, line: LineScore) -> LineScore:
        theirs = self._log_probs([self._vocabulary.encode(line.tokens[:-1])])
        mixed = _mixed(line.log_probs - line.spellings, theirs, self.share)
        return dataclasses.replace(line, log_probs=mixed + line.spellings, _boundaries=None)

    def text(self, corpus: Corpus, parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """`parts` are the network's log-probabilities of the whole corpus, in order."""
        lines = corpus.each_line()
        groups = iter(lambda: list(itertools.islice(lines, _GROUP_LINES)), [])
        for ours, theirs in in_step([parts, map(self._log_probs, groups)]):
            yield _mixed(ours, theirs, self.share)


def _mixed(ours: np.ndarray, theirs: np.ndarray, share: float) -> np.ndarray:
    return weighted([ours, theirs], [1 - share, share])
