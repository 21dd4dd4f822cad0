"""The log-probability of given targets, given their sources."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array

from jaxlm.errors import Place
from jaxlm.models.translator import Translator
from jaxlm.ops.softmax import target_log_probs
from jaxlm.tasks.common.held_out import UnknownWatch
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.seq2seq.search import Searcher
from jaxlm.text.batching.padding import GROUP_LINES, by_length, padded
from jaxlm.training.task import Tree


@dataclasses.dataclass(frozen=True)
class PairScore(LineScore):
    """All but `source` is about the target."""

    source: str = ""

    @property
    def line(self) -> str:
        return f"{self.source}\t{self.text}"


@functools.partial(jax.jit, static_argnums=0)
def _log_probs(model: Translator, params: Tree, source: Array, lengths: Array, inputs: Array, targets: Array) -> Array:
    bound = model.bind({"params": params})
    features = bound(source, lengths, inputs).reshape(targets.size, -1)
    found = target_log_probs(features, bound.softmax_weight, bound.softmax_bias, targets.T.ravel())
    return found.reshape(-1, len(targets)).T


def score_pairs(
    searcher: Searcher, params: Tree, pairs: Iterator[tuple[str, str]], batch_size: int | None, name: str, live: bool
) -> Iterator[PairScore]:
    """With `live`, each pair is answered before the next is read."""
    (source, target), numbered = searcher.codecs, enumerate(pairs, 1)
    vocabulary, watch = target.vocabulary, UnknownWatch(target, name)
    while group := list(itertools.islice(numbered, 1 if live else GROUP_LINES)):
        tokens, ids = zip(*(watch.line(text, number) for number, (_, text) in group), strict=True)
        sources = [searcher.framed(source.ids(source.tokenizer(s), Place(name, n))) for n, (s, _) in group]
        watch.end_group()
        lengths = np.array([max(len(a), len(b) + 1) for a, b in zip(sources, ids, strict=True)])
        found: dict[int, np.ndarray] = {}
        for chosen, shape in by_length(lengths, batch_size or 32):
            framed = [np.r_[vocabulary.start, ids[index], vocabulary.end] for index in chosen]
            lines, _ = padded(framed, (shape[0], shape[1] + 1))
            batch = *padded([sources[index] for index in chosen], shape), lines[:, :-1], lines[:, 1:]
            found |= dict(zip(chosen, np.asarray(_log_probs(searcher.model, params, *batch), np.float64), strict=False))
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
