"""The log-probability of given targets, given their sources."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlm.errors import Place
from jaxlm.tasks.common.inputs import CaughtUp, in_groups
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.common.unknown_words import UnknownWatch
from jaxlm.tasks.seq2seq.search import Searcher
from jaxlm.text.batching.padding import by_length, padded


@dataclasses.dataclass(frozen=True)
class PairScore(LineScore):
    """All but `source` is about the target."""

    source: str = ""

    @property
    def line(self) -> str:
        return f"{self.source}\t{self.text}"


def score_pairs(
    searcher: Searcher,
    pairs: Iterator[tuple[str, str]],
    batch_size: int | None,
    watch: UnknownWatch,
    caught_up: CaughtUp,
) -> Iterator[PairScore]:
    (source, target), numbered = searcher.codecs, enumerate(pairs, 1)
    vocabulary = target.vocabulary
    for group in in_groups(numbered, caught_up):
        tokens, ids = zip(*(watch.line(text, number) for number, (_, text) in group), strict=True)
        sources = [searcher.framed(source.ids(source.tokenizer(s), Place(watch.name, n))) for n, (s, _) in group]
        watch.end_group()
        lengths = np.array([max(len(a), len(b) + 1) for a, b in zip(sources, ids, strict=True)])
        found: dict[int, np.ndarray] = {}
        for chosen, shape in by_length(lengths, batch_size or 32):
            framed = [np.r_[vocabulary.start, ids[index], vocabulary.end] for index in chosen]
            lines, _ = padded(framed, (shape[0], shape[1] + 1))
            batch = *padded([sources[index] for index in chosen], shape), lines[:, :-1], lines[:, 1:]
            found |= dict(zip(chosen, searcher.log_probs(*batch).astype(np.float64), strict=False))
        yield from [
            PairScore(
                pair[1],
                [*tokens[index], vocabulary.tokens[vocabulary.end]],
                found[index][: len(ids[index]) + 1],
                np.append(ids[index] == vocabulary.unknown, False),
                target.tokenizer,
                pair[0],
            )
            for index, (_, pair) in enumerate(group)
        ]
    watch.end_input()
