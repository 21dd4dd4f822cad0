"""From source tokens to ranked translations, in batches."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from jaxlm.config.settings import BatchSettings, DataSettings
from jaxlm.errors import Place
from jaxlm.inference.translator.beam import (
    Decoding,
    TranslatorBackend,
    beam_search,
    target_log_probs,
)
from jaxlm.text.batching.padding import by_length
from jaxlm.text.datasets.pairs import PairProcessors
from jaxlm.text.tokenizers.rules import SPACE, Characters

_MOST_LINES = 256  # In a batch, unless its size is given.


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


class Searcher:
    """All of a translator but its network, which each call is given as a backend."""

    def __init__(self, processors: PairProcessors, data: DataSettings, length_ratio: float) -> None:
        """`length_ratio` is the target tokens of the training pairs over their source tokens."""
        self.processors = processors
        self.length_ratio = length_ratio
        self.reverse = data.reverse_source
        self.longest = data.max_length

    def limit(self, source_tokens: int) -> int:
        """The most tokens that a translation may have."""
        return source_tokens and int(2 * max(self.length_ratio, 1) * source_tokens) + 10

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A source as the encoder reads it."""
        end = self.processors.source.vocabulary.end
        return np.concatenate([ids[::-1] if self.reverse else ids, [end]])

    def log_probs(
        self,
        backend: TranslatorBackend,
        sources: Sequence[np.ndarray],
        targets: Sequence[np.ndarray],
        batch_size: int | None,
    ) -> list[np.ndarray]:
        """Those of each target's ids and of its end, given its source's ids."""
        vocabulary = self.processors.target.vocabulary
        found: dict[int, np.ndarray] = {}
        lengths = np.array([len(ids) + 1 for ids in sources])
        for chosen in by_length(lengths, batch_size or _MOST_LINES):
            framed = [self.framed(sources[index]) for index in chosen]
            lines = [np.r_[vocabulary.start, targets[index], vocabulary.end] for index in chosen]
            found.update(zip(chosen, target_log_probs(backend, framed, lines), strict=True))
        return [found[index] for index in range(len(sources))]

    def __call__(
        self,
        backend: TranslatorBackend,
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
        rows = how.batch_size or max(min(backend.hypotheses // how.beam, _MOST_LINES), 1)
        vocabulary = self.processors.target.vocabulary
        for chosen in by_length(np.array([len(line) for line in ids]), rows):
            between()
            batch = [ids[index] for index in chosen]
            limits = np.array([self.limit(len(line) - 1) for line in batch])
            scores, *paths = beam_search(backend, vocabulary, batch, limits, how)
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
