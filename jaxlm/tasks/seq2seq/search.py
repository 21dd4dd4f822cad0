"""From source tokens to ranked translations."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place, check_positive
from jaxlm.models.translator import Translator
from jaxlm.ops.arrays import linear
from jaxlm.ops.beam_search import Beams, Next, Trace, beam_search, best_then, likeliest
from jaxlm.tasks.seq2seq.fusion import Fusion
from jaxlm.text.batching.padding import by_length, padded
from jaxlm.text.datasets.pairs import Codecs
from jaxlm.text.tokenizers.rules import SPACE, Characters
from jaxlm.training.task import Tree

_HYPOTHESES = 1280  # In a batch, unless its size is given.
_CPU_STEP = 250  # Of those, a CPU advances this many at a time.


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
        for name, value in {"the beam": self.beam, "nbest": self.nbest, "the batch size": self.batch_size}.items():
            check_positive(name, value)
        for name, weight in {"the length penalty": self.length_penalty, "the lm weight": self.lm_weight}.items():
            if not 0 <= weight < 100:
                raise FileError(name, f"is {weight}, but must be at least 0 and under 100")


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    log_prob: float  # The translator's alone, with the end of the line.
    score: float  # What it was ranked by: with any language model's share, and after the length penalty.
    tokens: list[str]
    source_tokens: list[str]
    attention: np.ndarray | None  # (tokens + 1, source tokens + 1), where the last row and column are the ends.


class Searcher:
    """A translator with its compiled beam search."""

    def __init__(self, model: Translator, codecs: Codecs, data: DataSettings, length_ratio: float) -> None:
        """`length_ratio` is the target tokens of the training pairs over their source tokens."""
        self.model, self.codecs, self.length_ratio = model, codecs, length_ratio
        self.reverse, self.longest = data.reverse_source, data.max_length
        self._search = jax.jit(self._search_batch, static_argnames=("beam", "fusion"))

    def limit(self, source_tokens: int) -> int:
        """The most tokens that a translation may have."""
        return source_tokens and int(2 * max(self.length_ratio, 1) * source_tokens) + 10

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """A source as the encoder reads it."""
        return np.append(ids[::-1] if self.reverse else ids, self.codecs.source.vocabulary.end)

    def __call__(
        self, params: Tree, sources: Sequence[list[str]], how: Decoding, between: Callable[[], None] = lambda: None
    ) -> list[list[Translation]]:
        """Each source's translations, best first. An over-long one is translated in parts, and has only one."""
        cut = [self._parts(tokens) for tokens in sources]
        parts = [part for some in cut for part in some]
        ids = [self.framed(self.codecs.source.ids(part, Place("the source"))) for part in parts]
        found: dict[int, list[Translation]] = {}
        weights = jax.device_put(params), how.fusion and how.fusion.network.params, how.lm_weight
        rows = how.batch_size or max(min(_HYPOTHESES // how.beam, 256 if len(ids) > 64 else 32), 1)
        for chosen, shape in by_length(np.array([len(line) for line in ids]), rows):
            between()
            source, lengths = padded([ids[index] for index in chosen], shape)
            limits = np.array([self.limit(length - 1) if length else -1 for length in lengths], np.int32)
            searched = self._search(*weights, source, lengths, limits, beam=how.beam, fusion=how.fusion)
            beams, trace = jax.device_get(searched)
            followed = _followed(trace, int(beams.steps.max()))
            for row, index in enumerate(chosen.tolist()):
                found[index] = self._ranked(parts[index], beams.scores[row], [x[row] for x in followed], how)
        in_order = (found[index] for index in range(len(parts)))
        return [self._joined(list(itertools.islice(in_order, len(some)))) for some in cut]

    def _search_batch(
        self,
        params: Tree,
        lm_params: Tree,
        lm_weight: Array,
        source: Array,
        lengths: Array,
        limits: Array,
        beam: int,
        fusion: Fusion | None,
    ) -> tuple[Beams, Trace]:
        variables, vocabulary = {"params": params}, self.codecs.target.vocabulary
        memory, first = self.model.bind(variables).encode(source, lengths)
        allowed = jnp.asarray(~np.isin(np.arange(len(vocabulary)), vocabulary.reserved))
        asked = allowed, min(beam, len(vocabulary)), vocabulary.end

        def step(lines: Array, state: Any, tokens: Array, origins: Array) -> Next:
            model, theirs = self.model.bind(variables), ()
            features, attention, ours = model.step(jax.tree.map(lambda x: x[lines], memory), state[0], tokens, origins)
            x, weight, bias = features.reshape(tokens.size, -1), model.softmax_weight, model.softmax_bias
            if fusion is None:
                choices, log_probs = likeliest(x, weight, bias, origins.ravel() >= 0, *asked)
                scores = log_probs
            else:
                every = jax.nn.log_softmax(linear(x, weight) + bias)
                fluency, theirs = fusion.step(lm_params, state[1], tokens)
                choices, scores = best_then(every + lm_weight * fluency.reshape(every.shape), *asked)
                log_probs = jnp.take_along_axis(every, choices, axis=1)
            choices, log_probs, scores = (x.reshape(*tokens.shape, -1) for x in (choices, log_probs, scores))
            attention = jnp.zeros((*tokens.shape, 0)) if attention is None else attention
            return Next(choices, log_probs, scores, attention, (ours, theirs))

        fused = () if fusion is None else fusion.initial_state((len(source), beam))
        state = jax.tree.map(lambda x: x.repeat(beam, axis=1), first), fused
        most_steps = self.limit(source.shape[1] - 1) + 1
        at_once = max(_CPU_STEP // beam, 1) if jax.default_backend() == "cpu" else len(source)
        return beam_search(step, state, vocabulary.start, vocabulary.end, limits, most_steps, at_once)

    def _ranked(
        self, source: list[str], scores: np.ndarray, paths: list[np.ndarray], how: Decoding
    ) -> list[Translation]:
        (ids, log_probs, attention), codec = paths, self.codecs.target
        lengths = (ids != codec.vocabulary.end).sum(axis=1)
        scores, ranked = scores / (lengths + 1.0) ** how.length_penalty, []
        for place in np.argsort(-scores, kind="stable")[: min(how.nbest, np.isfinite(scores).sum())]:
            chosen = ids[place, : lengths[place]]
            tokens, seen = codec.tokens(chosen.tolist()), None
            if attention.shape[-1]:
                columns = np.append(np.arange(len(source))[:: -1 if self.reverse else 1], len(source))
                seen = attention[place, : len(chosen) + 1][:, columns]
                for at in np.flatnonzero(chosen == codec.vocabulary.unknown) if how.replace_unknown else ():
                    tokens[at] = self._copied(source[seen[at, :-1].argmax()], tokens[at])
            total = float(log_probs[place].sum(dtype=np.float64))
            text = codec.tokenizer.decode(tokens)
            ranked.append(Translation(text, total, float(scores[place]), tokens, source, seen))
        return ranked

    def _copied(self, token: str, unknown: str) -> str:
        """A source token can stand in the target only if the two sides are split alike."""
        source, target = (codec.tokenizer for codec in self.codecs)
        return token if type(source) is type(target) else unknown

    def _parts(self, tokens: list[str]) -> list[list[str]]:
        """Cut after the last sentence that fits, or else at the last space."""
        parts, start = [], 0
        while len(tokens) - start > self.longest:
            some = tokens[start : start + self.longest]
            stops = [at for at, token in enumerate(some, 1) if token.endswith((".", "!", "?", "。"))]
            spaces = [at for at, token in enumerate(some, 1) if token == SPACE]
            parts.append(some[: (stops or spaces or [len(some)])[-1]])
            start += len(parts[-1])
        return [*parts, tokens[start:]]

    def _joined(self, parts: list[list[Translation]]) -> list[Translation]:
        if len(parts) == 1:
            return parts[0]
        best, tokenizer = [some[0] for some in parts], self.codecs.target.tokenizer
        gap = [SPACE] * isinstance(tokenizer, Characters)
        tokens = [token for part in best for token in (*gap, *part.tokens)][len(gap) :]
        log_prob, score = sum(part.log_prob for part in best), sum(part.score for part in best) / len(best)
        source = [token for part in best for token in part.source_tokens]
        return [Translation(" ".join(tokenizer.decode(tokens).split()), log_prob, score, tokens, source, None)]


def _followed(trace: Trace, steps: int) -> list[np.ndarray]:
    """Each final hypothesis's tokens, log-probabilities and attention, as (batch, beam, step, ...)."""
    _, batch, beam = trace.tokens.shape
    rows, places = np.arange(batch)[:, None], [np.tile(np.arange(beam), (batch, 1))]
    for step in range(steps - 1, 0, -1):
        places.append(np.asarray(trace.parents[step][rows, places[-1]]))
    index = np.arange(steps), rows[..., None], np.stack(places[::-1], axis=-1)
    return [np.asarray(x[index]) for x in (trace.tokens, trace.log_probs, trace.attention)]
