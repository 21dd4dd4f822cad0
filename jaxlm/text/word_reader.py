"""A language model that is read word by word, and knows which tokens can continue a word.

The CTC search, suggestions, sampling and the stand-in for KenLM all stand on this.
"""

import bisect
import functools
import heapq
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import MISSING
from jaxlm.text.predictor import Predictor, State, joined, read_in_sequence
from jaxlm.text.tokenizers.rules import UNKNOWN, in_case

_LEAST = 1e-30  # The probability of what the model rules out.
_ROWS = 128  # The most contexts that are read together.
_JOBS = 48  # The most searches that wait for the model together.
_LONGEST_PIECE = 32  # Characters.
_LAST_CHARACTER = chr(0x10FFFF)


class Context:
    """Some tokens. The model reads the last one only when it is asked what comes next.

    Until then `probabilities` is None, and `state` is the one before that token.
    """

    __slots__ = ("children", "probabilities", "state", "token")

    def __init__(self, state: State, token: int, probabilities: Any = None) -> None:
        self.state = state
        self.token = token
        self.probabilities = probabilities  # Of the next token, in the reader's `order`.
        self.children: dict[int, Context] = {}

    def child(self, token: int) -> "Context":
        """This one must have been read."""
        if token not in self.children:
            self.children[token] = Context(self.state, token)
        return self.children[token]

    def detached(self) -> "Context":
        """A copy with no children, so that keeping either does not keep all that follows it."""
        return Context(self.state, self.token, self.probabilities)


T = TypeVar("T")
Pausing = Generator[list[Context], None, T]  # It pauses for the model to read some contexts.


class Spelling(NamedTuple):
    """A word's tokens."""

    text: str
    ids: list[int]
    unknown: int
    spelt: float  # The log-probability of the spelling of those that are unknown.
    spelt_so_far: float  # The same, if the last of them may go on.
    longer: slice  # The tokens that begin with the whole of it, as places in the reader's `order`.
    longer_last: slice  # Those that begin with its last token.

    @property
    def stays_unknown(self) -> bool:
        """Whatever letters may follow."""
        return self.unknown > 0 and self.longer_last.start == self.longer_last.stop


class Opening(NamedTuple):
    """One way for a word to begin: some whole tokens, and then any one of several."""

    tokens: list[str]
    log_prob: float  # Of those.
    context: Context  # After them. It has been read.
    places: slice  # The tokens that may come next.


class WordReader:
    """One model's. Each use keeps its own contexts, so threads can share it.

    Attributes:
        order: The ids in alphabetical order, so that tokens which begin alike are together.
        tokens: In that order.
        has_pieces: A word is over only once the next token begins another.
    """

    def __init__(
        self, network: Predictor, processor: TextProcessor, tries_cases: bool = False
    ) -> None:
        """`tries_cases` is for a recogniser that writes all its words in one letter case."""
        if network.backwards:
            raise UsageError(
                "this model reads backwards, so it cannot follow a text word by word; "
                "use it with score or rescore"
            )
        self.network = network
        self.processor = processor
        self._tries_cases = tries_cases and not processor.tokenizer._spoken_case
        tokens = processor.tokens(range(len(processor.vocabulary)))
        starts = processor.word_starts
        self.has_pieces = starts is not None
        keys = tokens
        if starts is not None:
            letters = map(processor.tokenizer._letters, tokens)
            keys = [" " * start + own for start, own in zip(starts.tolist(), letters, strict=True)]
        self._keys = dict(zip(tokens, keys, strict=True))
        order = sorted(range(len(tokens)), key=keys.__getitem__)
        self.order = np.array(order)
        self.tokens = [tokens[number] for number in order]
        self._sorted_keys = [keys[number] for number in order]
        self._places = np.argsort(self.order).tolist()
        self._starts = np.float32(0) if starts is None else starts[self.order].astype(np.float32)
        self.casings = functools.lru_cache(2**16)(self._casings)
        self._first = Context(network.initial_state(1), network.start)
        self.read([self._first])

    def _key(self, tokens: Iterable[str]) -> str:
        """What they write. A piece that begins a word has a space in front."""
        return "".join([self._keys.get(token, token) for token in tokens])

    def beginning_with(self, key: str) -> slice:
        start = bisect.bisect_left(self._sorted_keys, key)
        return slice(start, bisect.bisect_left(self._sorted_keys, key + _LAST_CHARACTER, start))

    def split(self, word: str, continued: bool) -> list[str]:
        """It is already normalised. `continued` says that other words come before it."""
        return self.processor.tokenizer.split(" " * continued + word, continued)

    def last_word(self, line: str) -> tuple[str, str]:
        """The whole words, each with a space after it, and then the beginning of any other."""
        # With a letter after it, the last word is never empty, and keeps a final apostrophe.
        *words, last = self.processor.tokenizer._normalised(f"{line}a").split()
        return "".join(f"{word} " for word in words), last[:-1]

    def _casings(self, word: str, continued: bool) -> list[Spelling]:
        """The word in each letter case that the model may know it in."""
        texts = [word]
        if self._tries_cases and word != UNKNOWN:
            lower = in_case(word, "lower")
            texts = [lower, lower.capitalize(), in_case(word, "upper")]
        by_tokens: dict[tuple[str, ...], str] = {}
        for text in texts:
            tokens = self.split(self.processor.tokenizer._normalised(text), continued)
            by_tokens.setdefault(tuple(tokens) if text else (), text)
        casings = [self._spelling(text, list(tokens)) for tokens, text in by_tokens.items()]
        if len(casings) == 1:
            return casings
        faults = [
            (len(self.processor.unseen_letters(list(tokens))), casing.stays_unknown)
            for tokens, casing in zip(by_tokens, casings, strict=True)
        ]
        return [one for one, fault in zip(casings, faults, strict=True) if fault == min(faults)]

    def _spelling(self, word: str, tokens: list[str]) -> Spelling:
        vocabulary = self.processor.vocabulary
        ids = vocabulary.encode(tokens)
        longer = self.beginning_with(self._key(tokens))
        longer_last = self.beginning_with(self._key(tokens[-1:])) if len(tokens) > 1 else longer
        is_unknown = (ids == vocabulary.unknown) | (ids == MISSING)
        spellings = self.processor.spellings(word, tokens, is_unknown)
        spelt = so_far = float(spellings.sum())
        if tokens and is_unknown[-1] and tokens[-1] != UNKNOWN:
            so_far += self.processor.speller.log_prob(tokens[-1], False) - float(spellings[-1])
        unknown = int(is_unknown.sum())
        return Spelling(word, ids.tolist(), unknown, spelt, so_far, longer, longer_last)

    def start(self) -> Context:
        """At the start of a line. It has been read."""
        return self._first.detached()

    def read(self, contexts: Iterable[Context]) -> None:
        """Those that have been read are left as they are."""
        waiting = [one for one in dict.fromkeys(contexts) if one.probabilities is None]
        for first in range(0, len(waiting), _ROWS):
            some = waiting[first : first + _ROWS]
            state = joined([context.state for context in some])
            tokens = np.array([context.token for context in some], np.int32)
            log_probs, state = self.network.advance(state, tokens)
            for row, context in enumerate(some):
                context.state = tuple(part[row : row + 1].copy() for part in state)
                context.probabilities = np.exp(log_probs[row].take(self.order))

    def together(self, jobs: Iterable[Pausing[T]]) -> Iterator[T]:
        """Their results, in order. Those that are waiting for the model share a batch."""
        waiting = enumerate(jobs)
        running: dict[int, Pausing[T]] = {}
        finished = {}
        following = 0
        while running := running | dict(itertools.islice(waiting, _JOBS - len(running))):
            wanted: list[Context] = []
            for index, job in list(running.items()):
                try:
                    wanted += next(job)
                except StopIteration as ended:
                    finished[index] = ended.value
                    del running[index]
            self.read(wanted)
            while following in finished:
                yield finished.pop(following)
                following += 1

    def alone(self, job: Pausing[T]) -> T:
        return next(self.together([job]))

    def skip(self, context: Context, ids: np.ndarray) -> Context:
        """The context after these tokens, whose own probabilities are not wanted. It is read."""
        if not len(ids):
            return context
        state = context.state
        if len(ids) > 1:
            _, state = read_in_sequence(self.network, [ids], state)
        reached = Context(state, int(ids[-1]))
        self.read([reached])
        return reached

    def log_prob(self, context: Context, token: int) -> float:
        if token == MISSING:
            return math.log(_LEAST)
        return math.log(context.probabilities.item(self._places[token]) + _LEAST)

    def log_prob_begun(self, context: Context, token: str, missing: int) -> float:
        """That the next token, known or not, begins as this one does without its last letters."""
        log_prob = _log_sum(context, self.beginning_with(self._key([token])[:-missing]))
        unknown = self.processor.vocabulary.unknown
        if unknown is None:
            return log_prob
        spelt = self.processor.speller.log_prob(token[:-missing], is_whole=False)
        return float(np.logaddexp(log_prob, self.log_prob(context, unknown) + spelt))

    def follow(self, context: Context, ids: Iterable[int]) -> tuple[float, Context]:
        """The log-probability of these tokens, and the context after them, which may be unread."""
        total = 0.0
        for token in ids:
            if context.probabilities is None:
                self.read([context])
            total += self.log_prob(context, token)
            context = context if token == MISSING else context.child(token)
        return total, context

    def likeliest(
        self, context: Context, casings: Sequence[Spelling], penalty: float
    ) -> Pausing[Spelling]:
        """`penalty` is taken off for each unknown token.

        Each token only adds to a word's cost, so a casing is read only while it is the cheapest.
        """
        costs = [penalty * word.unknown - word.spelt for word in casings]
        begun = sorted((cost, index, 0, context) for index, cost in enumerate(costs))
        while True:
            cost, index, count, reached = begun[0]
            next_id = casings[index].ids[count : count + 1]
            if not next_id:
                return casings[index]
            if reached.probabilities is None:
                yield [reached]
            log_prob, reached = self.follow(reached, next_id)
            heapq.heapreplace(begun, (cost - log_prob, index, count + 1, reached))

    def outlook(
        self, context: Context, casings: Sequence[Spelling], penalty: float
    ) -> float | Context:
        """About the log-probability that the next word begins so, less `penalty` if it would be an
        unknown one.

        If the model has yet to `read` a context on the way, the result is that context.
        """
        best = -math.inf
        for word in casings:
            outlook = self._outlook(context, word, penalty)
            if isinstance(outlook, Context):
                return outlook
            best = max(best, outlook)
        return best

    def _outlook(self, context: Context, word: Spelling, penalty: float) -> float | Context:
        if not word.ids:
            return 0.0
        if context.probabilities is None:
            return context
        before = 0.0
        last = context
        for token in word.ids[:-1]:
            log_prob, last = self.follow(last, [token])
            if last.probabilities is None:
                return last
            before += log_prob
        best = before + _log_sum(last, word.longer_last)
        if len(word.ids) > 1:
            best = max(best, _log_sum(context, word.longer))
        if word.unknown:
            with_last = before + self.log_prob(last, word.ids[-1])
            best = max(best, with_last + word.spelt_so_far - penalty * word.unknown)
        return best

    def boundary(self, context: Context) -> float:
        """The log-probability that the word before is over, as `lookahead.py` explains."""
        if not self.has_pieces:
            return 0.0
        self.read([context])
        return math.log(float(context.probabilities @ self._starts) + _LEAST)

    def continuations(self, context: Context) -> np.ndarray:
        """Its probabilities, with 0 for each token that would begin another word."""
        return context.probabilities * (1 - self._starts)

    def openings(self, context: Context, begun: str, continued: bool) -> Iterator[Opening]:
        """Each way in which the tokens of a word that begins so could begin. It may be empty."""
        tokens = self.split(begun or "a", continued)  # Any word shows what marks a word's start.
        if self.has_pieces:
            cuts = range(1, len(begun))[-_LONGEST_PIECE:]
            stems = [tokens[:count] for count in range(len(tokens))[-_LONGEST_PIECE:]]
            stems += [self.split(begun[:cut], continued) for cut in cuts]
            wanted = self._key(tokens) if begun else " " * self._key(tokens).startswith(" ")
        else:
            stems = [tokens[:-1]]
            wanted = self._key(tokens if begun else tokens[:-1])
        vocabulary = self.processor.vocabulary
        for stem in map(list, dict.fromkeys(map(tuple, stems))):
            written = self._key(stem)
            ids = vocabulary.encode(stem).tolist()
            places = self.beginning_with(wanted.removeprefix(written))
            # The stem must stop short of the last letter, or a shorter one covers it.
            fits = wanted.startswith(written) and not (
                self.has_pieces and stem and written == wanted
            )
            if fits and places.start < places.stop and not {vocabulary.unknown, MISSING} & {*ids}:
                log_prob, reached = self.follow(context, ids)
                self.read([reached])
                yield Opening(stem, log_prob, reached, places)


def _log_sum(context: Context, tokens: slice) -> float:
    if tokens.start == tokens.stop:
        return -math.inf
    if tokens.stop - tokens.start == 1:
        return math.log(context.probabilities.item(tokens.start) + _LEAST)
    return math.log(float(np.add.reduce(context.probabilities[tokens])) + _LEAST)
