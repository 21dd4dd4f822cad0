"""Sampling text."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlm.errors import Place, UsageError
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.predictor import Predictor, State, joined, read_in_sequence, rows_of
from jaxlm.text.ranking import highest
from jaxlm.text.word_reader import WordReader

_MOST_ROWS = 256
_BLOCK = 256  # Tokens.
_LEAST_TEMPERATURE = 1e-30  # A lower one could round to 0 in float32.


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int | None
    top_p: float | None
    max_tokens: int
    lines: int
    allow_unknown: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise UsageError(f"the temperature is {self.temperature}, but must be at least 0")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise UsageError(f"--top-p is {self.top_p}, but must be over 0 and at most 1")
        if min(self.max_tokens, self.lines, 1 if self.top_k is None else self.top_k) < 1:
            raise UsageError("--top-k, --lines and --max-tokens must each be at least 1")


def sample(log_probs: np.ndarray, draws: np.ndarray, how: Sampling) -> np.ndarray:
    """A token for each row, given a uniform draw from [0, 1) for each.

    It is one of the `top_k` likeliest, and of the fewest of those that hold `top_p` (Holtzman et
    al., 2020). A temperature of 0 takes the likeliest.
    """
    if how.temperature == 0:
        return log_probs.argmax(axis=1)
    if not (how.top_k or how.top_p):
        return _drawn_places(_odds(log_probs, how.temperature), draws)
    if how.top_k:
        tokens = np.stack([highest(row, how.top_k) for row in log_probs])
    else:
        tokens = np.argsort(-log_probs, axis=1)
    odds = _odds(np.take_along_axis(log_probs, tokens, axis=1), how.temperature)
    totals = odds.cumsum(axis=1, dtype=np.float64)
    odds[:, 1:][totals[:, :-1] >= (how.top_p or 1) * totals[:, -1:]] = 0
    return tokens[np.arange(len(tokens)), _drawn_places(odds, draws)]


def _odds(log_probs: np.ndarray, temperature: float) -> np.ndarray:
    odds = log_probs - log_probs.max(axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        odds /= max(temperature, _LEAST_TEMPERATURE)
    return np.exp(odds, out=odds)


def _drawn_places(odds: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Where each row's running total passes its draw's share of the whole.

    A running total is slow, so a long row first chooses a block, and then a place inside it.
    """
    rows = np.arange(len(odds))
    width = odds.shape[1]
    size = _BLOCK if width > _BLOCK else 1
    totals = np.add.reduceat(odds, np.arange(0, width, size), axis=1).cumsum(1, np.float64)
    reach = draws * totals[:, -1]
    blocks = (totals <= reach[:, None]).sum(axis=1)
    if size == 1:
        return blocks
    before = np.where(blocks, totals[rows, blocks - 1], 0)
    places = blocks[:, None] * size + np.arange(size)
    inside = odds[rows[:, None], places % width] * (places < width)
    shares = (reach - before) / (totals[rows, blocks] - before)
    return blocks * size + _drawn_places(inside, shares)


def _draw(
    network: Predictor,
    state: State,
    tokens: np.ndarray,
    banned: np.ndarray,
    randoms: "list[np.random.Generator]",  # In quotes, or every command would import it.
    how: Sampling,
) -> list[list[int]]:
    """The new ids of a sample for each generator, which first reads its row of `tokens`."""
    drawn: list[list[int]] = [[] for _ in randoms]
    live = np.arange(len(randoms))
    lines_left = np.full(len(live), how.lines)
    for _ in range(how.max_tokens):
        log_probs, state = network.advance(state, tokens)
        draws = np.array([randoms[row].random() for row in live])
        tokens = sample(np.where(banned, -np.inf, log_probs), draws, how)
        for row, token in zip(live, tokens.tolist(), strict=True):
            drawn[row].append(token)
        is_end = tokens == network.vocabulary.end
        lines_left[live] -= is_end
        goes_on = lines_left[live] > 0
        if not goes_on.any():
            break
        live = live[goes_on]
        tokens = np.where(is_end, network.start, tokens)[goes_on]
        state = rows_of(state, goes_on)
        if not network.stream:
            for part, first in zip(state, network.first_state, strict=True):
                part[is_end[goes_on]] = first
    return drawn


class _Start(NamedTuple):
    """A prompt, as far as a sample takes it over."""

    tokens: list[str]
    ending: list[str]  # Any token after those. Many starts share the first list.
    state: State  # Before the last input.
    last_input: int
    log_prob: float = 0.0


def _ways_to_end(reader: WordReader, prompt: str) -> list[_Start]:
    """A prompt's last word may not be over, and then its tokens are not those of the whole word.

    These are all the ways to write its letters, where the last token may go on past them.
    """
    words, begun = reader.last_word(prompt)
    before = reader.split(words, False) if words else []
    context = reader.skip(reader.start(), reader.processor.vocabulary.encode(before))
    specials = reader.processor.vocabulary.specials
    ways = []
    for stem, log_prob, reached, places in reader.openings(context, begun, bool(words)):
        tokens = before + stem
        for token, number in zip(reader.tokens[places], reader.order[places].tolist(), strict=True):
            total = log_prob + reader.log_prob(reached, number)
            if number not in specials:
                ways.append(_Start(tokens, [token], reached.state, number, total))
    return ways


def generate(
    network: Predictor,
    processor: TextProcessor,
    reader: Callable[[], WordReader],
    prompt: str,
    how: Sampling,
    samples: int,
    seed: int,
) -> list[str]:
    """A sample depends on the seed and its own number, and not on how many are drawn."""
    if samples < 1 or not 0 <= seed < 2**31:
        raise UsageError(
            "the number of samples must be at least 1, and the seed from 0 to 2147483647"
        )
    vocabulary = processor.vocabulary
    given = processor.tokenizer(prompt)
    inputs = network.framed(processor.ids(given, Place("the prompt")))[:-1]
    banned = np.isin(np.arange(len(vocabulary)), vocabulary.reserved)
    if vocabulary.unknown is not None and not how.allow_unknown:
        banned[vocabulary.unknown] = True
    ends_unknown = inputs[-1] == vocabulary.unknown and not prompt[-1].isspace()
    may_go_on = ends_unknown or processor.word_starts is not None
    ways = _ways_to_end(reader(), prompt) if given and may_go_on and not network.backwards else []
    order = -1 if network.backwards else 1
    if not ways:
        state = network.initial_state(1)
        if len(inputs) > 1:
            _, state = read_in_sequence(network, [inputs], state)
        ways = [_Start(given[::order], [], state, inputs[-1])]
    log_probs = np.array([[way.log_prob for way in ways]])
    texts = []
    for first in range(0, samples, _MOST_ROWS):
        numbers = range(first, min(first + _MOST_ROWS, samples))
        randoms = [np.random.default_rng([seed, number]) for number in numbers]
        starts = [ways[sample(log_probs, random.random(1), how)[0]] for random in randoms]
        states = joined([start.state for start in starts])
        last_inputs = np.array([start.last_input for start in starts])
        drawn = _draw(network, states, last_inputs, banned, randoms, how)
        for start, ids in zip(starts, drawn, strict=True):
            lines = [start.tokens + start.ending]
            for number, token in zip(ids, processor.tokens(ids), strict=True):
                if number == vocabulary.end:
                    lines.append([])
                else:
                    lines[-1].append(token)
            written = [processor.tokenizer.decode(line[::order]) for line in lines[: how.lines]]
            texts.append("\n".join(written[::order]))
    return texts
