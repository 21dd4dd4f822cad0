"""fastText's character n-grams: which a word has, their hash, and the vector that they give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_WITHOUT_NGRAMS = "</s>"  # fastText's end of a line.
_FNV_START = 2166136261
_FNV_PRIME = np.uint32(16777619)
_WORDS_AT_ONCE = 50_000


class Bags(NamedTuple):
    """Word i has members[starts[i] : starts[i + 1]]."""

    starts: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, words: Sequence[str], shortest: int, longest: int) -> "Bags":
        """With the 32-bit hash of each n-gram."""
        firsts = range(0, len(words), _WORDS_AT_ONCE)
        parts = [_hashed(words[at : at + _WORDS_AT_ONCE], shortest, longest) for at in firsts]
        sizes, hashes = map(np.concatenate, zip(*parts, strict=True))
        return cls(np.append(0, np.cumsum(sizes)).astype(np.int32), hashes)

    def in_table(self, buckets: int) -> "Bags":
        """With a row in place of each hash."""
        return self._replace(members=(self.members % buckets).astype(np.int32))


def _hashed(words: Sequence[str], shortest: int, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """How many n-grams each word has between < and >, and their FNV-1a hashes."""
    marked = ["" if word == _WITHOUT_NGRAMS else f"<{word}>" for word in words]
    lengths = np.array([len(word) for word in marked])
    text = np.frombuffer("".join(marked).encode(errors="surrogatepass"), np.int8)
    widened = text.astype(np.uint32)  # With the sign, as fastText does.
    letter_starts = np.flatnonzero(widened & 0xC0 != 0x80)
    letter_sizes = np.diff(letter_starts, append=len(text))
    word_of = np.repeat(np.arange(len(words)), lengths)
    letters_left = np.cumsum(lengths)[word_of] - np.arange(len(word_of))
    is_mark = (letters_left == 1) | (letters_left == lengths[word_of])

    # An n-gram starts at each letter, and grows by a letter for as long as it fits in its word.
    firsts = np.arange(len(word_of))
    hashes = np.full(len(firsts), _FNV_START, np.uint32)
    found_firsts = [firsts[:0]]
    found_hashes = [hashes[:0]]
    for length in range(1, min(longest, lengths.max()) + 1):
        fits = letters_left[firsts] >= length
        firsts = firsts[fits]
        hashes = hashes[fits]
        lasts = firsts + length - 1
        for byte in range(letter_sizes.max()):
            has_byte = letter_sizes[lasts] > byte
            values = widened[letter_starts[lasts[has_byte]] + byte]
            hashes[has_byte] = (hashes[has_byte] ^ values) * _FNV_PRIME
        if length >= shortest:
            counted = ~is_mark[firsts] | (length > 1)
            found_firsts.append(firsts[counted])
            found_hashes.append(hashes[counted])
    firsts = np.concatenate(found_firsts)
    sizes = np.bincount(word_of[firsts], minlength=len(words))
    return sizes, np.concatenate(found_hashes)[np.argsort(firsts, kind="stable")]


class Subwords(NamedTuple):
    """The lengths of a model's n-grams, and their rows."""

    shortest: int
    longest: int
    table: np.ndarray

    def vectors(self, words: Sequence[str], own: np.ndarray | None = None) -> np.ndarray:
        """The mean of each word's n-grams, and of its `own` row if the words have those."""
        from scipy.sparse import csr_array

        starts, members = Bags.of(words, self.shortest, self.longest).in_table(len(self.table))
        ones = np.ones(len(members), np.float32)
        sums = csr_array((ones, members, starts), (len(words), len(self.table))) @ self.table
        sizes = np.diff(starts).astype(np.float32)
        if own is not None:
            sums += own
            sizes += 1
        sums /= np.maximum(sizes, 1)[:, None]
        return sums
