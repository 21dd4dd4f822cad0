"""A translator's backend, and the two loops over it: beam search, and scoring given targets."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jaxlm.errors import FileError, check_positive
from jaxlm.text.batching.padding import padded
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.predictor import rows_of

if TYPE_CHECKING:  # Only a fused search needs a language model's code.
    from jaxlm.inference.translator.fusion import Fusion


class Hypotheses(NamedTuple):
    """Those that take a step. Each array has an entry for each."""

    lines: np.ndarray  # Its source's place in the batch.
    origins: np.ndarray  # Its row of the state.
    tokens: np.ndarray  # The token that it reads.
    asked: np.ndarray  # A next token whose log-probability is wanted, however low it is.


class Next(NamedTuple):
    """What a translator says after that step."""

    tokens: np.ndarray  # (hypotheses, count): the likeliest to come next, the best first.
    log_probs: np.ndarray  # Theirs.
    asked_log_probs: np.ndarray
    attention: np.ndarray  # (hypotheses, source). Without attention, the last axis is empty.
    state: Any  # It has a row for each hypothesis.


class TranslatorBackend(Protocol):
    hypotheses: int  # In a batch, unless its size is given.

    def encode(self, sources: Sequence[np.ndarray], beam: int) -> Any:
        """The first state, with a row for each source. At most `beam` hypotheses follow each."""

    def step(self, state: Any, given: Hypotheses, count: int | None) -> Next:
        """With no `count`, every token is given, in the order of the ids."""


@dataclasses.dataclass(frozen=True)
class Decoding:
    """The options of one search."""

    beam: int
    length_penalty: float
    replace_unknown: bool
    nbest: int = 1
    batch_size: int | None = None
    fusion: "Fusion | None" = None
    lm_weight: float = 0.0

    def __post_init__(self) -> None:
        for name, value in {
            "the beam": self.beam,
            "nbest": self.nbest,
            "the batch size": self.batch_size,
        }.items():
            check_positive(name, value)
        for name, weight in {
            "the length penalty": self.length_penalty,
            "the lm weight": self.lm_weight,
        }.items():
            if not 0 <= weight < 100:
                raise FileError(name, f"is {weight}, but must be at least 0 and under 100")


class Found(NamedTuple):
    """The hypotheses that a beam search ends with.

    After its end, one takes the end token again, free.
    """

    scores: np.ndarray  # (lines, beam), with minus infinity where there is no hypothesis.
    tokens: np.ndarray  # (lines, beam, step), as is the next.
    log_probs: np.ndarray
    attention: np.ndarray  # (lines, beam, step, source). Without attention, the last axis is empty.

    @classmethod
    def following(cls, scores: np.ndarray, parents: np.ndarray, *taken: np.ndarray) -> "Found":
        """From what each place of the beam took at each step, and the place that it had before:
        (step, lines, beam).
        """
        steps, lines, beam = parents.shape
        rows = np.arange(lines)[:, None]
        places = [np.tile(np.arange(beam), (lines, 1))]
        for step in range(steps - 1, 0, -1):
            places.append(parents[step][rows, places[-1]])
        index = np.arange(steps), rows[..., None], np.stack(places[::-1], axis=-1)
        return cls(scores, *(x[index] for x in taken))


def beam_search(
    backend: TranslatorBackend,
    vocabulary: Vocabulary,
    sources: Sequence[np.ndarray],
    limits: np.ndarray,
    how: Decoding,
) -> Found:
    """Search until every hypothesis has ended. After its line's limit of tokens, it must.

    One that has ended takes no step, and keeps its place for as long as it is among the best.
    """
    state = backend.encode(sources, how.beam)
    fused = how.fusion.network.initial_state(len(sources)) if how.fusion else ()
    rows = np.arange(len(sources))[:, None]
    shape = len(sources), how.beam
    width = min(how.beam + len(vocabulary.reserved), len(vocabulary))
    is_reserved = np.isin(np.arange(len(vocabulary)), vocabulary.reserved)
    scores = np.where(np.arange(how.beam) == 0, np.zeros(shape, np.float32), -np.inf)
    tokens = np.full(shape, vocabulary.start)
    ended = np.isinf(scores)
    origins = np.broadcast_to(rows, shape)
    trace: list[tuple[np.ndarray, ...]] = []
    while not ended.all():
        live = np.nonzero(~ended)
        given = Hypotheses(
            live[0], origins[live], tokens[live], np.full_like(live[0], vocabulary.end)
        )
        said = backend.step(state, given, None if how.fusion else width)
        state = said.state
        # A hypothesis offers its best tokens. If it has ended, or must, it offers only the last
        # of these columns, which is the end token.
        choices = np.column_stack([said.tokens, given.asked])
        log_probs = gains = np.column_stack([said.log_probs, said.asked_log_probs])
        if how.fusion:
            inputs = how.fusion.inputs[given.tokens]
            fluency, fused = how.fusion.network.advance(rows_of(fused, given.origins), inputs)
            added = np.float32(how.lm_weight) * fluency[:, how.fusion.ids[choices[0]]]
            choices, log_probs, gains = _best_columns(width, choices, log_probs, gains + added)
        must_end = len(trace) >= limits[given.lines, None]
        is_barred = (must_end != (np.arange(width + 1) == width)) | is_reserved[choices]
        offers = np.full((*shape, width + 1), -np.inf, np.float32)
        offers[ended, width] = 0
        offers[live] = np.where(is_barred, -np.inf, gains)

        totals = (scores[..., None] + offers).reshape(len(rows), -1)
        chosen = np.argsort(-totals, axis=1, kind="stable")[:, : how.beam]
        scores = totals[rows, chosen]
        parents, columns = np.divmod(chosen, width + 1)
        step_rows = np.zeros(shape, np.int64)
        step_rows[live] = np.arange(len(choices))
        origins = step_rows[rows, parents]
        was_over = ended[rows, parents] | ~np.isfinite(scores)
        tokens = np.where(was_over, vocabulary.end, choices[origins, columns])
        taken = np.where(was_over, 0, log_probs[origins, columns])
        trace.append((parents, tokens, taken, said.attention[origins]))
        ended = tokens == vocabulary.end
    return Found.following(scores, *map(np.stack, zip(*trace, strict=True)))


def _best_columns(count: int, *arrays: np.ndarray) -> list[np.ndarray]:
    """Of each array, the `count` columns where the last array is highest, and the last column."""
    best = np.argpartition(-arrays[-1][:, :-1], count - 1, axis=1)[:, :count]
    columns = np.column_stack([best, np.full(len(best), -1)])
    return [np.take_along_axis(array, columns, axis=1) for array in arrays]


def target_log_probs(
    backend: TranslatorBackend, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Those of each target's tokens, after its first, which is the start."""
    ids, lengths = padded(targets, (len(targets), max(map(len, targets))))
    found = np.zeros(ids.shape)
    state = backend.encode(sources, 1)
    lines = np.arange(len(targets))
    for time in range(1, ids.shape[1]):
        origins = np.flatnonzero(lengths[lines] > time)
        lines = lines[origins]
        given = Hypotheses(lines, origins, ids[lines, time - 1], ids[lines, time])
        said = backend.step(state, given, 1)
        found[lines, time] = said.asked_log_probs
        state = said.state
    return [row[1:length] for row, length in zip(found, lengths, strict=True)]
