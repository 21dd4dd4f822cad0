"""How often each word occurs in a training text, whatever the run's tokens are.

A word is known by its hash, which anyone can test a guess against. So a rare word, which may be a
name or a code, has no count of its own.
"""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from jaxlm.config.settings import DataSettings
from jaxlm.text.arrays import StoredArrays
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.records.decoding import normalise
from jaxlm.text.tokenizers.rules import UNSPACED, Tokenizer, as_spoken

_RARE = np.uint64(0)  # The key under which the rare words are counted together, for the total.


def _words(text: str) -> list[str]:
    """Without case or punctuation. In a script without spaces, each character is one."""
    if text.isascii() and text.isalpha():
        return [text.lower()]
    return UNSPACED.sub(r" \g<0> ", as_spoken(normalise(text))).split()


def _hashes(words: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(word.encode(errors="replace"), digest_size=8) for word in words)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "<u8")


@dataclasses.dataclass(frozen=True)
class Frequencies(StoredArrays):
    FILE = "frequencies.safetensors"
    keys: np.ndarray  # In rising order.
    counts: np.ndarray

    @classmethod
    def count(cls, corpus: Corpus, tokenizer: Tokenizer) -> "Frequencies":
        totals = Counter[str]()
        for typed, count in corpus.part.count_again(tokenizer._by_spaces())[0].items():
            for word in _words(typed):
                totals[word] += count
        keys = _hashes(totals)
        order = np.argsort(keys)
        return cls(keys[order], np.fromiter(totals.values(), np.int64)[order])

    def without_rare(self, data: DataSettings, vocabulary: Vocabulary) -> "Frequencies":
        """Without the words that were seen once, or too seldom for a vocabulary of words."""
        is_kept = (self.counts >= max(data.min_count or 0, 2)) & (self.keys != _RARE)
        if data.max_vocab and len(vocabulary.words) >= data.max_vocab:
            admitted = _hashes(word for token in vocabulary.words for word in _words(token))
            is_kept &= np.isin(self.keys, admitted)
        keys = np.append(_RARE, self.keys[is_kept])
        return Frequencies(keys, np.append(self.counts[~is_kept].sum(), self.counts[is_kept]))

    def log_shares(self, texts: Sequence[str]) -> np.ndarray:
        """The logarithm of (count + 1) / (all words + 1), summed over each text's words."""
        words = list(map(_words, texts))
        keys = _hashes(word for some in words for word in some)
        places = np.searchsorted(self.keys, keys)
        is_seen = np.append(self.keys, _RARE)[places] == keys
        counts = np.concatenate([self.counts, [0]])[places] * is_seen
        logs = np.log((counts + 1) / (self.counts.sum() + 1))
        sizes = np.array(list(map(len, words)), np.int64)
        sums = np.bincount(np.arange(len(texts)).repeat(sizes), logs, len(texts))
        return np.where(sizes, sums, np.nan)
