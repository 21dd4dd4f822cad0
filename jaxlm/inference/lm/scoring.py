"""From lines of text to their scores, a group at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.inference.inputs import CaughtUp, in_groups
from jaxlm.inference.unknown_words import SpellingWatch
from jaxlm.text.averaging import mean_of
from jaxlm.text.lookahead import boundaries_of
from jaxlm.text.predictor import Predictor, read_in_sequence, read_independently
from jaxlm.text.scores import LineScore

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.
_LINE_TOKENS = 4  # A line takes as much memory as this many more.


def score_lines(
    networks: Sequence[Predictor],
    watch: SpellingWatch,
    lines: Iterable[str],
    context: bool,
    batch_size: int | None,
    caught_up: CaughtUp,
) -> Iterator[LineScore]:
    """With several networks, each token has the mean of their probabilities."""
    network = networks[0]
    if context and network.backwards:
        raise UsageError(
            "this model reads backwards, so it cannot carry context on from one line to the next"
        )
    states = [one.initial_state(1) for one in networks]
    processor = watch.processor
    split = ((number, line, watch.tokens(line, number)) for number, line in enumerate(lines, 1))
    for group in in_groups(split, caught_up, GROUP_TOKENS, lambda one: len(one[2]) + _LINE_TOKENS):
        numbers, texts, spelt = zip(*group, strict=True)
        ids = watch.ids(spelt, watch.places(numbers))
        framed = list(map(network.framed, ids))
        starts = None if network.backwards else processor.word_starts
        first_states = states if context else [None] * len(states)
        ahead = boundaries_of(networks, starts, framed, first_states)
        if context:
            read = [
                read_in_sequence(one, framed, s) for one, s in zip(networks, states, strict=True)
            ]
            each = [log_probs for log_probs, _ in read]
            states = [state for _, state in read]
        else:
            each = [read_independently(one, framed, batch_size) for one in networks]
        found = list(map(mean_of, zip(*each, strict=True))) if len(each) > 1 else each[0]
        for index, log_probs in enumerate(found):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            line = texts[index].removesuffix("\n"), spelt[index], ids[index]
            yield LineScore.of(processor, *line, log_probs, _boundaries=next(ahead, None))
    watch.end_input()
