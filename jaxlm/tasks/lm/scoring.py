"""Scoring lines: a bounded number at a time, batched by length, and returned in their own order."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.tasks.common.inputs import CaughtUp, in_groups
from jaxlm.tasks.common.scores import LineScore
from jaxlm.tasks.common.unknown_words import SpellingWatch
from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.tasks.lm.reading import read_in_sequence, read_independently

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.
_LINE_TOKENS = 4  # A line takes as much memory as this many more.


def score_lines(
    network: Predictor,
    watch: SpellingWatch,
    lines: Iterable[str],
    context: bool,
    batch_size: int | None,
    caught_up: CaughtUp,
) -> Iterator[LineScore]:
    if context and network.backwards:
        raise UsageError("this model reads backwards, so it cannot carry context on from one line to the next")
    state = network.initial_state(1)
    codec = watch.codec
    vocabulary = codec.vocabulary
    encoded = ((line, *watch.line(line, number)) for number, line in enumerate(lines, 1))
    for group in in_groups(encoded, caught_up, GROUP_TOKENS, lambda line: len(line[1]) + _LINE_TOKENS):
        watch.end_group()
        framed = [network.framed(ids) for _, _, ids in group]
        if context:
            found, state = read_in_sequence(network, framed, state)
        else:
            found = read_independently(network, framed, batch_size)
        for (line, tokens, ids), log_probs in zip(group, found, strict=True):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            unknown = np.append(ids == vocabulary.unknown, False)
            text = line.removesuffix("\n")
            yield LineScore(text, [*tokens, vocabulary.tokens[vocabulary.end]], log_probs, unknown, codec.tokenizer)
    watch.end_input()
