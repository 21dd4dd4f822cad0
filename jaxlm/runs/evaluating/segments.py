"""Reading a text in its own order, a segment at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlm.backends.jax.language_model import JaxPredictor
from jaxlm.text.batching.windows import LineWindows, even_windows
from jaxlm.text.corpus.ids import Corpus


class Segment(NamedTuple):
    """One padded row."""

    inputs: np.ndarray
    targets: np.ndarray
    lengths: np.ndarray
    fresh: bool  # It starts from the initial state.


class Scored(NamedTuple):
    """The real positions of a segment."""

    log_probs: np.ndarray
    features: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, segment: Segment, log_probs: object, features: object) -> "Scored":
        arrays = (np.asarray(log_probs, np.float64), np.asarray(features), segment.targets)
        return cls(*(array[0, : segment.lengths[0]] for array in arrays))


def segments(
    network: JaxPredictor, corpus: Corpus, length: int, most_tokens: int | None = None
) -> Iterator[Segment]:
    cut = even_windows if network.stream else LineWindows
    windows = cut(corpus, 1, length, network.backwards)
    taken = 0
    for index in range(len(windows.shapes)):
        batch = windows.read(index, range(1))
        is_fresh = index == 0 if network.stream else batch["fresh"][0]
        segment = Segment(batch["inputs"], batch["targets"], batch["lengths"], is_fresh)
        yield segment
        taken += segment.lengths[0]
        if most_tokens is not None and taken >= most_tokens:
            return


def read_fixed(
    network: JaxPredictor, corpus: Corpus, most_tokens: int | None = None
) -> Iterator[Scored]:
    """With the weights as they are."""
    state = None
    for segment in segments(network, corpus, 512 if network.stream else 32, most_tokens):
        state = network.initial_state(1) if segment.fresh else state
        log_probs, features, state = network.window(network.params, state, *segment[:3])
        yield Scored.of(segment, log_probs, features)
