"""A corpus of any size, for the benchmarks of scale."""

from pathlib import Path

import numpy as np

_BLOCK = 1_000_000


def write_corpus(path: Path, tokens: int, words: int, line_end: str = "\n") -> None:
    """Whole millions of tokens with Zipf's frequencies, the commonest shortest, in lines of about
    60.

    The first million holds every word.
    """
    random = np.random.default_rng(0)
    spelt = np.array(
        [np.base_repr(rank * 37 + 40, 36).lower() + " " for rank in range(words)] + [line_end],
        object,
    )
    shares = np.cumsum(1 / np.arange(1, words + 1))
    with path.open("w") as file:
        for block in range(tokens // _BLOCK):
            ranks = np.searchsorted(shares, random.random(_BLOCK) * shares[-1])
            ranks[random.random(_BLOCK) < 1 / 60] = words
            if not block:
                ranks[random.permutation(_BLOCK)[:words]] = np.arange(words)
            file.write("".join(spelt[ranks].tolist()))
