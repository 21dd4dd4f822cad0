"""Scoring lines: a bounded number at a time, batched by length, and returned in their own order."""

import dataclasses
import difflib
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm.errors import UsageError
from jaxlm.tasks.held_out import UnknownWatch
from jaxlm.tasks.inference.network import Network
from jaxlm.tasks.losses import perplexity
from jaxlm.text.codec import Codec
from jaxlm.text.tokenizers import Tokenizer, normalise

GROUP_TOKENS = 2**18  # Lines are read until they hold about this many tokens.
# (rows, window). A batch is read a window at a time, so these few shapes serve lines of any length.
_SHAPES = ((192, 4), (16, 8), (1, 32))


class WordScore(NamedTuple):
    word: str
    bits: float
    unknown: bool


@dataclasses.dataclass(frozen=True)
class LineScore:
    """The lists have an entry for each token in the order written, and last one for the end of the line."""

    text: str
    tokens: list[str]
    log_probs: np.ndarray
    is_unknown: np.ndarray
    _tokenizer: Tokenizer = dataclasses.field(repr=False)

    @property
    def line(self) -> str:
        """The input that was scored."""
        return self.text

    @property
    def log_prob(self) -> float:
        """The total, as a natural logarithm."""
        return float(self.log_probs.sum())

    @property
    def unknown(self) -> int:
        return int(self.is_unknown.sum())

    @property
    def perplexity(self) -> float:
        return perplexity(-self.log_prob / len(self.tokens))

    @property
    def bits(self) -> np.ndarray:
        """Each token's surprisal."""
        return self.log_probs / -math.log(2)

    def words(self) -> list[WordScore]:
        """Each word as typed, with its tokens' surprisal added up. The end of the line belongs to no word."""
        words = self.text.split()
        if not words:
            return []
        owners = _owners(self._tokenizer, words, self.tokens[:-1])
        bits, unknown = (np.bincount(owners, values[:-1], len(words)) for values in (self.bits, self.is_unknown))
        return [WordScore(*row) for row in zip(words, bits.tolist(), (unknown > 0).tolist(), strict=True)]


def _owners(tokenizer: Tokenizer, words: list[str], tokens: list[str]) -> np.ndarray:
    """Each token's word. Where a rule joins several words, its tokens are shared among them."""
    apart = [tokenizer.split(" " * (i > 0) + normalise(word), continued=i > 0) for i, word in enumerate(words)]
    owners = np.repeat(np.arange(len(words)), [len(some) for some in apart])
    flat = [token for some in apart for token in some]
    if flat == tokens:
        return owners
    owners, aligned = np.append(owners, len(words) - 1), np.zeros(len(tokens), np.int64)
    for change, a, b, c, d in difflib.SequenceMatcher(None, flat, tokens, autojunk=len(flat) > 2000).get_opcodes():
        aligned[c:d] = owners[a:b] if change == "equal" else owners[a]
    return aligned


def _read_rows(
    network: Network, rows: Sequence[np.ndarray], shape: tuple[int, int], state: Any, tables: Any = None
) -> tuple[list[np.ndarray], Any]:
    """Each row is (inputs, targets) stacked. Returns the targets' log-probabilities, and the new state."""
    lengths = np.zeros(shape[0], np.int32)
    lengths[: len(rows)] = [row.shape[1] for row in rows]
    window = shape[1]
    padded = np.zeros((2, shape[0], -(-lengths.max() // window) * window), np.int32)
    for index, row in enumerate(rows):
        padded[:, index, : row.shape[1]] = row
    parts = []
    for start in range(0, padded.shape[2], window):
        inputs, targets = padded[:, :, start : start + window]
        left = np.clip(lengths - start, 0, window)
        part, _, state = network.window(network.params, state, inputs, targets, left, tables)
        parts.append(part)
    log_probs = np.concatenate(parts, axis=1, dtype=np.float64)
    return [log_probs[index, : row.shape[1]] for index, row in enumerate(rows)], state


def _read_apart(network: Network, rows: Sequence[np.ndarray], batch_size: int | None) -> list[np.ndarray]:
    """Longest first, each time in the widest batch that would be at least about a quarter full.

    Every line begins with the same input and state, so that step is taken once for them all.
    """
    opening, state = jax.device_get(network.step(network.params, network.initial_state(1), rows[0][0, :1]))
    results = [opening[0, row[1, :1]].astype(np.float64) for row in rows]
    lengths = np.array([row.shape[1] - 1 for row in rows])
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    shapes = [(min(count, batch_size or count), window) for count, window in _SHAPES]
    if batch_size and batch_size > shapes[0][0]:
        shapes.insert(0, (batch_size, shapes[0][1]))
    tables = network.tables_for(lengths.sum())
    while order.size:
        shape = next(s for s in shapes if 4 * lengths[order[: s[0]]].sum() >= s[0] * lengths[order[0]])
        chosen, order = order[: shape[0]], order[shape[0] :]
        states = jax.tree.map(functools.partial(np.repeat, repeats=shape[0], axis=0), state)
        found, _ = _read_rows(network, [rows[index][:, 1:] for index in chosen], shape, states, tables)
        for index, log_probs in zip(chosen, found, strict=True):
            results[index] = np.append(results[index], log_probs)
    return results


def score_lines(
    network: Network, codec: Codec, lines: Iterable[str], context: bool, batch_size: int | None, name: str, live: bool
) -> Iterator[LineScore]:
    """With `live`, each line is answered before the next is read. `name` is the input's, for messages."""
    if context and network.backwards:
        raise UsageError("this model reads backwards, so it cannot carry context on from one line to the next")
    state, vocabulary, watch = network.initial_state(1), codec.vocabulary, UnknownWatch(codec, name)
    for group in _groups(codec, lines, name, 1 if live else GROUP_TOKENS):
        framed = (network.framed(ids) for _, _, ids in group)
        rows = [np.stack([line[:-1], line[1:]]) for line in framed]
        if context:
            (joined,), state = _read_rows(network, [np.concatenate(rows, axis=1)], _SHAPES[-1], state)
            found = np.split(joined, np.cumsum([row.shape[1] for row in rows[:-1]], dtype=np.int64))
        else:
            found = _read_apart(network, rows, batch_size)
        scores = []
        for (text, tokens, ids), log_probs in zip(group, found, strict=True):
            if network.backwards:
                log_probs = np.append(log_probs[-2::-1], log_probs[-1])
            unknown = np.append(ids == vocabulary.unknown, False)
            scores.append(
                LineScore(text, [*tokens, vocabulary.tokens[vocabulary.end]], log_probs, unknown, codec.tokenizer)
            )
        watch.see(
            Counter(s.tokens[i] for s in scores for i in np.flatnonzero(s.is_unknown)),
            sum(row.shape[1] for row in rows),
        )
        yield from scores


def _groups(
    codec: Codec, lines: Iterable[str], name: str, size: int
) -> Iterator[list[tuple[str, list[str], np.ndarray]]]:
    group, held = [], 0
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UsageError(f"{name}, line {number}: expected text, not {type(line).__name__}")
        tokens = codec.tokenizer(line)
        group.append((line.removesuffix("\n"), tokens, codec.ids(tokens, f"{name}, line {number}")))
        held += len(tokens) + 4  # Short lines take memory too.
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group
