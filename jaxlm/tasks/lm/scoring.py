"""Scoring lines: a bounded number at a time, batched by length, and returned in their own order."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.tasks.common.held_out import UnknownWatch
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.lm.network import Network
from jaxlm.tasks.lm.reading import read_in_sequence, read_independently
from jaxlm.text.corpus.codec import Codec

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.


def score_lines(
    network: Network, codec: Codec, lines: Iterable[str], context: bool, batch_size: int | None, name: str, live: bool
) -> Iterator[LineScore]:
    """With `live`, each line is answered before the next is read. `name` is the input's, for messages."""
    if context and network.backwards:
        raise UsageError("this model reads backwards, so it cannot carry context on from one line to the next")
    state, vocabulary = network.initial_state(1), codec.vocabulary
    for group in _groups(UnknownWatch(codec, name), lines, 1 if live else GROUP_TOKENS):
        framed = [network.framed(ids) for _, _, ids in group]
        if context:
            found, state = read_in_sequence(network, framed, state)
        else:
            found = read_independently(network, framed, batch_size)
        for (text, tokens, ids), log_probs in zip(group, found, strict=True):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            unknown = np.append(ids == vocabulary.unknown, False)
            yield LineScore(text, [*tokens, vocabulary.tokens[vocabulary.end]], log_probs, unknown, codec.tokenizer)


def _groups(watch: UnknownWatch, lines: Iterable[str], size: int) -> Iterator[list[tuple[str, list[str], np.ndarray]]]:
    group, held = [], 0
    for number, line in enumerate(lines, 1):
        tokens, ids = watch.line(line, number)
        group.append((line.removesuffix("\n"), tokens, ids))
        held += len(tokens) + 4  # Short lines take memory too.
        if held >= size:
            watch.end_group()
            yield group
            group, held = [], 0
    if group:
        watch.end_group()
        yield group
