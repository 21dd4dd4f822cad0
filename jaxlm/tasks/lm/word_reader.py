"""A language model read a word at a time, for a search whose hypotheses grow letter by letter."""

import bisect
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.corpus.vocabulary import MISSING

_LETTER = 2.0  # The negative log-probability of each letter of an unknown token, whose spelling the model cannot judge.
_LEAST = 1e-30  # The probability of what the model rules out.
_ROWS = (128, 32, 8)  # The only batch sizes, so that no beam width costs a compilation.
_LAST_CHARACTER = chr(0x10FFFF)


class Context:
    """Some tokens. The model reads the last one only when it is asked what comes next."""

    __slots__ = ("children", "parent", "probabilities", "state", "token")

    def __init__(self, parent: "Context | None", token: int) -> None:
        self.parent, self.token, self.children = parent, token, dict[int, Context]()
        self.state: Any = None
        self.probabilities: Any = None  # Of the next token, with the vocabulary in alphabetical order.

    def child(self, token: int) -> "Context":
        return self.children.get(token) or self.children.setdefault(token, Context(self, token))


class Spelling(NamedTuple):
    """A word's tokens."""

    ids: list[int]
    unknown: int
    unknown_cost: float
    longer: slice  # The tokens that begin with the whole of it, in alphabetical order.
    longer_last: slice  # Those that begin with its last token.


class WordReader:
    def __init__(self, network: Predictor, codec: Codec) -> None:
        self._network, self._codec = network, codec
        tokens = codec.tokens(range(len(codec.vocabulary)))
        self._order = np.array(sorted(range(len(tokens)), key=tokens.__getitem__))
        self._sorted, self._places = [tokens[i] for i in self._order], np.argsort(self._order).tolist()
        self.spelling = functools.lru_cache(2**17)(self._spelling)
        zero = Context(None, network.start)
        zero.state = network.map_state(lambda part: np.asarray(part)[0], network.initial_state(1))
        self._first = zero.child(network.start)
        self.read([self._first])

    def start(self) -> Context:
        """A new one each time, so that an utterance's contexts are freed with it."""
        context = Context(None, self._first.token)
        context.state, context.probabilities = self._first.state, self._first.probabilities
        return context

    def _spelling(self, word: str, continued: bool) -> Spelling:
        tokenizer, vocabulary = self._codec.tokenizer, self._codec.vocabulary
        tokens = tokenizer.split(" " * continued + tokenizer._normalised(word), continued) if word else []
        ids = vocabulary.encode(tokens).tolist()
        unknown = [token for token, i in zip(tokens, ids, strict=True) if i in (vocabulary.unknown, MISSING)]
        longer = self._beginning_with("".join(tokens))
        longer_last = self._beginning_with(tokens[-1]) if len(tokens) > 1 else longer
        return Spelling(ids, len(unknown), _LETTER * sum(map(len, unknown)), longer, longer_last)

    def _beginning_with(self, text: str) -> slice:
        start = bisect.bisect_left(self._sorted, text)
        return slice(start, bisect.bisect_left(self._sorted, text + _LAST_CHARACTER, start))

    def read(self, contexts: Iterable[Context]) -> None:
        network, waiting = self._network, list(dict.fromkeys(contexts))
        while waiting:
            rows = next((rows for rows in _ROWS if 4 * len(waiting) >= 3 * rows), _ROWS[-1])
            some, waiting = waiting[:rows], waiting[rows:]
            filled: list[Any] = some + some[:1] * (rows - len(some))
            state = network.map_state(lambda *parts: np.array(parts), *(context.parent.state for context in filled))
            log_probs, state = network.advance(state, np.array([context.token for context in filled], np.int32))
            log_probs, state = np.asarray(log_probs), network.map_state(np.asarray, state)
            for row, context in enumerate(some):
                context.state = network.map_state(lambda part, row=row: part[row].copy(), state)
                context.probabilities, context.parent = np.exp(log_probs[row].take(self._order)), None

    def _log_prob(self, context: Context, token: int) -> float:
        return math.log(_LEAST if token == MISSING else context.probabilities.item(self._places[token]) + _LEAST)

    def follow(self, context: Context, ids: Sequence[int]) -> tuple[float, Context]:
        """The log-probability of these tokens, and the context after them. All but the last must have been read."""
        total = 0.0
        for token in ids:
            total += self._log_prob(context, token)
            context = context if token == MISSING else context.child(token)
        return total, context

    def outlook(self, context: Context, word: Spelling, penalty: float) -> float | Context:
        """About the log-probability that the next word begins so, less `penalty` if it would be an unknown one.

        If the model has yet to `read` a context on the way, the result is that context.
        """
        if not word.ids:
            return 0.0
        if context.probabilities is None:
            return context
        before, last = 0.0, context
        for token in word.ids[:-1]:
            log_prob, last = self.follow(last, [token])
            if last.probabilities is None:
                return last
            before += log_prob
        best = before + _log_sum(last, word.longer_last)
        if len(word.ids) > 1:
            best = max(best, _log_sum(context, word.longer))
        if word.unknown:
            best = max(best, before + self._log_prob(last, word.ids[-1]) - word.unknown_cost - penalty * word.unknown)
        return best


def _log_sum(context: Context, tokens: slice) -> float:
    if tokens.stop - tokens.start > 1:
        return math.log(float(np.add.reduce(context.probabilities[tokens])) + _LEAST)
    return math.log(context.probabilities.item(tokens.start) + _LEAST) if tokens.start < tokens.stop else -math.inf
