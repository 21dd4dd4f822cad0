"""From source tokens to ranked translations, perhaps fused with a language model.

Nothing here imports JAX.
"""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.config.settings import BatchSettings, DataSettings
from jaxlm.errors import FileError, Place, UsageError, check_positive
from jaxlm.text.batching.padding import by_length, padded
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.pairs import PairProcessors
from jaxlm.text.tokenizers.rules import SPACE, Characters


class Fusion:
    """The language model may know more tokens than the target has, and in another order, but not
    fewer.
    """

    def __init__(self, model: Any, target: TextProcessor, advice: str) -> None:
        """`model` is what `jaxlm.load` gave. `advice` says how to train one that fits."""
        if not hasattr(model, "reorder"):
            raise UsageError(
                "only a language model can be fused into the search; give an awd or sentence_lm run"
            )
        self.network = model._network
        processor = model._processor
        if self.network.backwards:
            raise UsageError(
                "this language model reads backwards, so it cannot be fused; "
                "give one that reads forwards"
            )
        if processor.tokenizer.identity() != target.tokenizer.identity():
            raise UsageError(f"the language model's tokenizer is not the translator's; {advice}")
        ours = target.vocabulary
        theirs = processor.vocabulary
        self.ids = theirs.encode(ours.tokens)
        lacking = np.setdiff1d(
            np.flatnonzero((self.ids < 0) | (self.ids == theirs.unknown)), ours.specials
        )
        if ours.unknown is not None and theirs.unknown is None:
            lacking = np.concatenate([lacking, [ours.unknown]])
        if lacking.size:
            raise UsageError(
                f"the language model lacks {lacking.size:,} of the translator's target tokens, "
                f"such as {ours.tokens[lacking[0]]!r}; {advice}"
            )
        self.ids = self.ids.clip(min=0)
        self.ids[ours.end] = theirs.end
        self.inputs = self.ids.copy()
        # An end is never read, so the two may share an id.
        self.inputs[ours.start] = self.network.start


@dataclasses.dataclass(frozen=True)
class Decoding:
    """The options of one search."""

    beam: int
    length_penalty: float
    replace_unknown: bool
    nbest: int = 1
    batch_size: int | None = None
    fusion: Fusion | None = None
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


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    log_prob: float  # The translator's alone, with the end of the line.
    # What it was ranked by: with any language model's share, and after the length penalty.
    score: float
    tokens: list[str]
    source_tokens: list[str]
    # (tokens + 1, source tokens + 1), where the last row and column are the ends.
    attention: np.ndarray | None
    # Those of the source that the model never saw, so that the translation is a guess.
    unseen_letters: list[str]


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


class Searcher(abc.ABC):
    """A translator.

    JAX and onnxruntime each supply the two functions of padded arrays, in which a row may be empty.
    """

    hypotheses = 1280  # In a batch, unless its size is given.

    def __init__(self, processors: PairProcessors, data: DataSettings, length_ratio: float) -> None:
        """`length_ratio` is the target tokens of the training pairs over their source tokens."""
        self.processors = processors
        self.length_ratio = length_ratio
        self.reverse = data.reverse_source
        self.longest = data.max_length

    @abc.abstractmethod
    def beam_search(
        self, source: np.ndarray, lengths: np.ndarray, limits: np.ndarray, how: Decoding
    ) -> Found:
        """After `limits` tokens, a hypothesis must end."""

    @abc.abstractmethod
    def log_probs(
        self, source: np.ndarray, lengths: np.ndarray, inputs: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Each target's, after the decoder has read the inputs up to it."""

    def limit(self, source_tokens: int) -> int:
        """The most tokens that a translation may have."""
        return source_tokens and int(2 * max(self.length_ratio, 1) * source_tokens) + 10

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A source as the encoder reads it."""
        end = self.processors.source.vocabulary.end
        return np.concatenate([ids[::-1] if self.reverse else ids, [end]])

    def __call__(
        self,
        sources: Sequence[list[str]],
        how: Decoding,
        between: Callable[[], None] = lambda: None,
    ) -> list[list[Translation]]:
        """Each source's translations, best first.

        An over-long one is translated in parts, and has only one.
        """
        cut = [self._parts(self.processors.source.in_known_case(tokens)) for tokens in sources]
        parts = [part for some in cut for part in some]
        ids = [self.framed(self.processors.source.ids(part, Place("the source"))) for part in parts]
        found: dict[int, list[Translation]] = {}
        most_rows = 256 if len(ids) > 64 else 32
        rows = how.batch_size or max(min(self.hypotheses // how.beam, most_rows), 1)
        for chosen, shape in by_length(np.array([len(line) for line in ids]), rows):
            between()
            source, lengths = padded([ids[index] for index in chosen], shape)
            limits = np.array(
                [self.limit(length - 1) if length else -1 for length in lengths], np.int32
            )
            scores, *paths = self.beam_search(source, lengths, limits, how)
            for row, index in enumerate(chosen.tolist()):
                found[index] = self._ranked(parts[index], scores[row], [x[row] for x in paths], how)
        in_order = (found[index] for index in range(len(parts)))
        return [self._joined(list(itertools.islice(in_order, len(some)))) for some in cut]

    def _ranked(
        self, source: list[str], scores: np.ndarray, paths: list[np.ndarray], how: Decoding
    ) -> list[Translation]:
        ids, log_probs, attention = paths
        processor = self.processors.target
        lengths = (ids != processor.vocabulary.end).sum(axis=1)
        scores = scores / (lengths + 1.0) ** how.length_penalty
        unseen = self.processors.source.unseen_letters(source)
        ranked = []
        for place in np.argsort(-scores, kind="stable")[
            : min(how.nbest, np.isfinite(scores).sum())
        ]:
            chosen = ids[place, : lengths[place]]
            tokens = processor.tokens(chosen.tolist())
            seen = None
            if attention.shape[-1]:
                columns = np.append(
                    np.arange(len(source))[:: -1 if self.reverse else 1], len(source)
                )
                seen = attention[place, : len(chosen) + 1][:, columns]
                for at in (
                    np.flatnonzero(chosen == processor.vocabulary.unknown)
                    if how.replace_unknown
                    else ()
                ):
                    tokens[at] = self._copied(source[seen[at, :-1].argmax()], tokens[at])
            total = float(log_probs[place].sum(dtype=np.float64))
            text = processor.tokenizer.decode(tokens)
            ranked.append(
                Translation(text, total, float(scores[place]), tokens, source, seen, unseen)
            )
        return ranked

    def _copied(self, token: str, unknown: str) -> str:
        """A source token can stand in the target only if the two sides are split alike."""
        source, target = (processor.tokenizer for processor in self.processors)
        return token if type(source) is type(target) else unknown

    def _parts(self, tokens: list[str]) -> list[list[str]]:
        """Cut after the last sentence that fits, or else at the last space."""
        parts = []
        start = 0
        while len(tokens) - start > self.longest:
            some = tokens[start : start + self.longest]
            stops = [
                at for at, token in enumerate(some, 1) if token.endswith((".", "!", "?", "。"))
            ]
            spaces = [at for at, token in enumerate(some, 1) if token == SPACE]
            parts.append(some[: (stops or spaces or [len(some)])[-1]])
            start += len(parts[-1])
        return [*parts, tokens[start:]]

    def _joined(self, parts: list[list[Translation]]) -> list[Translation]:
        if len(parts) == 1:
            return parts[0]
        best = [some[0] for some in parts]
        tokenizer = self.processors.target.tokenizer
        gap = [SPACE] * isinstance(tokenizer, Characters)
        tokens = [token for part in best for token in (*gap, *part.tokens)][len(gap) :]
        log_prob = sum(part.log_prob for part in best)
        score = sum(part.score for part in best) / len(best)
        source = [token for part in best for token in part.source_tokens]
        text = " ".join(tokenizer.decode(tokens).split())
        unseen = self.processors.source.unseen_letters(source)
        return [Translation(text, log_prob, score, tokens, source, None, unseen)]


class PairSettings(BatchSettings):
    sections = ("data", "model", "train", "decode")
    unigram_bias: bool
    best_by: str
    loss_per: str
    label_smoothing: float
    bleu_tokenizer: str
    beam: int
    length_penalty: float
    replace_unknown: bool
    batch_shapes: int | None

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.beam, self.length_penalty, self.replace_unknown)
