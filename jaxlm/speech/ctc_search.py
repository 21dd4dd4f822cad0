"""CTC prefix beam search (Hannun et al., 2014), with the language model in the first pass."""

import bisect
import functools
import heapq
import itertools
import math
import operator
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.speech.alphabet import readable
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import MISSING
from jaxlm.text.predictor import Predictor, joined
from jaxlm.text.tokenizers.rules import UNKNOWN, in_case

_LEAST = 1e-30  # The probability of what the model rules out.
_ROWS = 128  # The most contexts that are read together.
_LAST_CHARACTER = chr(0x10FFFF)
# These prune only once an utterance has more prefixes than the beam holds. Until then the search is
# exhaustive.
_LEAST_LABEL = -7.0  # The log-probability under which a frame's label is not tried.
_MARGIN = 9.0  # How far behind the best a prefix may fall.
# In an exhaustive search, a label with a log-probability under minus this is impossible.
_WIDEST = 300.0
# The most that one label changes a prefix's score while searching, so that exp stays finite.
_LARGEST_STEP = 150.0
_AT_ONCE = 48  # Utterances whose contexts the model reads together.


class Context:
    """Some tokens. The model reads the last one only when it is asked what comes next."""

    __slots__ = ("children", "parent", "probabilities", "state", "token")

    def __init__(self, parent: "Context | None", token: int) -> None:
        self.parent = parent
        self.token = token
        self.children = dict[int, Context]()
        self.state: Any = None
        # Of the next token, with the vocabulary in alphabetical order.
        self.probabilities: Any = None

    def child(self, token: int) -> "Context":
        return self.children.get(token) or self.children.setdefault(token, Context(self, token))


class Spelling(NamedTuple):
    """A word's tokens."""

    text: str
    ids: list[int]
    unknown: int
    spelt: float  # The log-probability of the spelling of those that are unknown.
    spelt_so_far: float  # The same, if the last of them may go on.
    longer: slice  # The tokens that begin with the whole of it, in alphabetical order.
    longer_last: slice  # Those that begin with its last token.

    @property
    def stays_unknown(self) -> bool:
        """Whatever letters may follow."""
        return self.unknown > 0 and self.longer_last.start == self.longer_last.stop


class WordReader:
    def __init__(self, network: Predictor, processor: TextProcessor, tries_cases: bool) -> None:
        """`tries_cases` is for a recogniser that writes all its words in one letter case."""
        self._tries_cases = tries_cases and not processor.tokenizer._spoken_case
        self._network = network
        self._processor = processor
        tokens = processor.tokens(range(len(processor.vocabulary)))
        self._order = np.array(sorted(range(len(tokens)), key=tokens.__getitem__))
        self._sorted = [tokens[i] for i in self._order]
        self._places = np.argsort(self._order).tolist()
        self.casings = functools.lru_cache(2**17)(self._casings)
        zero = Context(None, network.start)
        zero.state = network.initial_state(1)
        self._first = zero.child(network.start)
        self.read([self._first])

    def start(self) -> Context:
        """A new one each time, so that an utterance's contexts are freed with it."""
        context = Context(None, self._first.token)
        context.state = self._first.state
        context.probabilities = self._first.probabilities
        return context

    def _casings(self, word: str, continued: bool) -> list[Spelling]:
        """The word in each letter case that the model may know it in."""
        tokenizer = self._processor.tokenizer
        word = readable(word)
        texts = [word]
        if self._tries_cases and word != UNKNOWN:
            lower = in_case(word, "lower")
            texts = [lower, lower.capitalize(), in_case(word, "upper")]
        by_tokens: dict[tuple[str, ...], str] = {}
        for text in texts:
            tokens = tokenizer.split(" " * continued + tokenizer._normalised(text), continued)
            by_tokens.setdefault(tuple(tokens) if text else (), text)
        casings = [self._spelling(text, list(tokens)) for tokens, text in by_tokens.items()]
        if len(casings) == 1:
            return casings
        faults = [
            (len(self._processor.unseen_letters(list(tokens))), casing.stays_unknown)
            for tokens, casing in zip(by_tokens, casings, strict=True)
        ]
        return [one for one, fault in zip(casings, faults, strict=True) if fault == min(faults)]

    def _spelling(self, word: str, tokens: list[str]) -> Spelling:
        vocabulary = self._processor.vocabulary
        ids = vocabulary.encode(tokens)
        longer = self._beginning_with("".join(tokens))
        longer_last = self._beginning_with(tokens[-1]) if len(tokens) > 1 else longer
        is_unknown = (ids == vocabulary.unknown) | (ids == MISSING)
        spellings = self._processor.spellings(word, tokens, is_unknown)
        spelt = so_far = float(spellings.sum())
        if tokens and is_unknown[-1] and tokens[-1] != UNKNOWN:
            so_far += self._processor.speller.log_prob(tokens[-1], False) - float(spellings[-1])
        unknown = int(is_unknown.sum())
        return Spelling(word, ids.tolist(), unknown, spelt, so_far, longer, longer_last)

    def _beginning_with(self, text: str) -> slice:
        start = bisect.bisect_left(self._sorted, text)
        return slice(start, bisect.bisect_left(self._sorted, text + _LAST_CHARACTER, start))

    def read(self, contexts: Iterable[Context]) -> None:
        waiting: list[Any] = list(dict.fromkeys(contexts))
        for first in range(0, len(waiting), _ROWS):
            some = waiting[first : first + _ROWS]
            state = joined([context.parent.state for context in some])
            tokens = np.array([context.token for context in some], np.int32)
            log_probs, state = self._network.advance(state, tokens)
            for row, context in enumerate(some):
                context.state = tuple(part[row : row + 1].copy() for part in state)
                context.probabilities = np.exp(log_probs[row].take(self._order))
                context.parent = None

    def _log_prob(self, context: Context, token: int) -> float:
        return math.log(
            _LEAST if token == MISSING else context.probabilities.item(self._places[token]) + _LEAST
        )

    def follow(self, context: Context, ids: Sequence[int]) -> tuple[float, Context]:
        """The log-probability of these tokens, and the context after them.

        All but the last must have been read.
        """
        total = 0.0
        for token in ids:
            total += self._log_prob(context, token)
            context = context if token == MISSING else context.child(token)
        return total, context

    def likeliest(self, context: Context, casings: Sequence[Spelling], penalty: float) -> Spelling:
        """The model must have read all that their `outlook` needs."""

        def score(word: Spelling) -> float:
            return self.follow(context, word.ids)[0] + word.spelt - penalty * word.unknown

        return max(casings, key=score) if len(casings) > 1 else casings[0]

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
            with_last = before + self._log_prob(last, word.ids[-1])
            best = max(best, with_last + word.spelt_so_far - penalty * word.unknown)
        return best


def _log_sum(context: Context, tokens: slice) -> float:
    if tokens.stop - tokens.start > 1:
        return math.log(float(np.add.reduce(context.probabilities[tokens])) + _LEAST)
    return (
        math.log(context.probabilities.item(tokens.start) + _LEAST)
        if tokens.start < tokens.stop
        else -math.inf
    )


class Transcript(NamedTuple):
    text: str
    acoustic: float  # The log of the summed probability of the alignments that the search kept.
    lm: float
    unknown: int


class _Words(NamedTuple):
    """Whole words, which have been scored."""

    context: Context
    texts: tuple[Any, ...] = ()  # The words before the last, in the same form, and the last.
    number: int = 0
    lm: float = 0.0
    unknown: int = 0
    score: float = 0.0  # All that is added to the acoustic score.

    def text(self) -> str:
        words = []
        rest = self.texts
        while rest:
            rest, word = rest
            words.append(word)
        return " ".join(readable(" ".join(reversed(words))).split())


class _Prefix:
    """Some labels: whole words, and perhaps the beginning of another.

    `blank` and `last` are the probabilities of its alignments that end in a blank, and in its last
    label. Each is multiplied by exp(score) and by the beam's scale, so that their `total` is what
    ranks it.
    """

    __slots__ = (
        "begun",
        "blank",
        "children",
        "gain",
        "in_beam",
        "label",
        "last",
        "score",
        "total",
        "words",
    )

    def __init__(self, label: int, words: _Words, begun: str, score: float, gain: float) -> None:
        self.label = label
        self.words = words
        self.begun = begun
        self.score = score
        self.gain = gain  # exp(score) over its parent's.
        self.children: dict[int, _Prefix] = {}
        self.blank = self.last = self.total = 0.0
        self.in_beam = False


# Labels after their probabilities, the likeliest first. Label 0 is the blank.
_Chances = list[tuple[float, int]]
_Growth = tuple[float, _Prefix, int]  # The probability that a prefix goes on with a label.
_BY_TOTAL = operator.attrgetter("total")
_BY_FIRST = operator.itemgetter(0)


def _likely_labels(log_probs: np.ndarray, least: float) -> list[_Chances]:
    """Each frame's labels that have at least this log-probability, or else its best."""
    frames, labels = np.nonzero(
        log_probs >= np.minimum(least, log_probs.max(axis=1, keepdims=True))
    )
    chances = np.exp(log_probs[frames, labels], dtype=np.float64)
    order = np.lexsort((-chances, frames))
    pairs = zip(chances[order].tolist(), labels[order].tolist(), strict=True)
    return [list(itertools.islice(pairs, count)) for count in np.bincount(frames).tolist()]


class Search:
    def __init__(
        self, reader: WordReader, spellings: Sequence[str], weights: Mapping[str, float], width: int
    ) -> None:
        self.reader = reader
        self.spellings = ["", *spellings]
        self.width = width
        self.weight, self.bonus, self.penalty = (
            weights[name] for name in ("lm", "length", "unknown")
        )
        self._lm_penalty = self.penalty / self.weight if self.weight else 0.0

    def all_of(self, utterances: Iterable[np.ndarray], end_id: int) -> Iterator[list[Transcript]]:
        """Each utterance's transcripts, in order.

        A search pauses when it needs the model, so many share a batch.
        """
        searches = enumerate(self._transcripts(log_probs, end_id) for log_probs in utterances)
        running = dict[int, Any]()
        finished = {}
        following = 0
        while running := running | dict(itertools.islice(searches, _AT_ONCE - len(running))):
            wanted: list[Context] = []
            for index, search in list(running.items()):
                try:
                    wanted += next(search)
                except StopIteration as ended:
                    finished[index] = ended.value
                    del running[index]
            self.reader.read(wanted)
            while following in finished:
                yield finished.pop(following)
                following += 1

    def _transcripts(
        self, log_probs: np.ndarray, end_id: int
    ) -> Generator[list[Context], None, list[Transcript]]:
        beam = [_Prefix(0, _Words(self.reader.start()), "", 0.0, 1.0)]
        scale = 0.0
        pruned = list[_Chances]()
        beam[0].blank = 1.0
        beam[0].total = 1.0
        beam[0].in_beam = True
        for index, frame in enumerate(log_probs):
            if not pruned and len(beam) * len(frame) > self.width:
                pruned = _likely_labels(log_probs, _LEAST_LABEL)
            chances = pruned[index] if pruned else _likely_labels(frame[None], -_WIDEST)[0]
            largest = beam[0].total
            scale += math.log(largest)
            share = math.exp(-_MARGIN) if pruned else 0.0
            chances = [(p / largest, label) for p, label in chances]
            # Only a blank: the commonest frame, and it changes no rank.
            if len(chances) == 1 and not chances[0][1]:
                for prefix in beam:
                    prefix.total = prefix.blank = prefix.total * chances[0][0]
                    prefix.last = 0.0
                continue
            growths = self._carry_on(beam, chances, share * largest * chances[0][0])
            beam = yield from self._best(beam, growths, share)
        ended = [self._ended(prefix) for prefix in beam]
        unread = [words.context for words in ended if words.context.probabilities is None]
        if unread:
            yield unread
        found: dict[str, Transcript] = {}
        for prefix, words in zip(beam, ended, strict=True):
            acoustic = scale + math.log(prefix.total) - prefix.score
            text = words.text()
            acoustic = (
                float(np.logaddexp(acoustic, found[text].acoustic)) if text in found else acoustic
            )
            lm = words.lm + self.reader.follow(words.context, [end_id])[0]
            found[text] = Transcript(text, acoustic, lm, words.unknown)
        return list(found.values())

    def _carry_on(self, beam: list[_Prefix], chances: _Chances, least: float) -> list[_Growth]:
        """Move the beam's prefixes on by one frame.

        Returns the ways out of it that have at least that probability.
        """
        chance_of = {label: chance for chance, label in chances}
        growths = []
        spellings = self.spellings
        blank_chance = chance_of.pop(0, 0.0)
        written = [pair for pair in chances if pair[1]]
        before = [(prefix, prefix.blank, prefix.total) for prefix in beam]
        for prefix in beam:
            prefix.blank = prefix.total * blank_chance
            prefix.last *= chance_of.get(prefix.label, 0.0)
            prefix.total = prefix.blank + prefix.last
        for prefix, blank, total in before:
            if written[0][0] * total < least:
                break
            for chance, label in written:
                mass = chance * total
                if mass < least:
                    break
                if label == prefix.label:
                    mass = chance * blank
                if not prefix.begun and spellings[label] == " ":  # Spaces in a row are one.
                    prefix.last += mass
                    prefix.total += mass
                elif (child := prefix.children.get(label)) and child.in_beam:
                    mass = mass * child.gain
                    child.last += mass
                    child.total += mass
                elif mass > least:
                    growths.append((mass, prefix, label))
        return growths

    def _best(
        self, beam: list[_Prefix], growths: list[_Growth], share: float
    ) -> Generator[list[Context], None, list[_Prefix]]:
        """The next beam, best first. Nothing in it has less than `share` of the best's total.

        A language model seldom raises a prefix's rank, so a growth that is already too small is not
        even scored.
        """
        beam.sort(key=_BY_TOTAL, reverse=True)
        if growths:
            totals = [0.0] * (self.width - len(beam)) + [p.total for p in reversed(beam)]
            floor = share * beam[0].total
            growths.sort(key=_BY_FIRST, reverse=True)
        while growths:
            waiting = []
            unread = []
            for growth in growths:
                mass, parent, label = growth
                if share and (mass < totals[0] or mass < floor):
                    break
                child = parent.children.get(label) or self._child(parent, label)
                if isinstance(child, Context):
                    waiting.append(growth)
                    unread.append(child)
                elif (total := mass * child.gain) > totals[0] and total >= floor:
                    child.blank = 0.0
                    child.last = total
                    child.total = total
                    child.in_beam = True
                    beam.append(child)
                    heapq.heapreplace(totals, total)
                    floor = max(floor, share * total)
            growths = waiting
            if growths:
                yield unread
            else:
                beam.sort(key=_BY_TOTAL, reverse=True)
        while len(beam) > self.width or beam[-1].total <= share * beam[0].total:
            beam.pop().in_beam = False
        return beam

    def _child(self, parent: _Prefix, label: int) -> _Prefix | Context:
        """The parent with one more label, or else a context that the model must read first."""
        text = self.spellings[label]
        words, begun = (
            (self._ended(parent), text.lstrip())
            if text[0] == " "
            else (parent.words, parent.begun + text)
        )
        score = words.score
        if begun:
            casings = self.reader.casings(begun, words.number > 0)
            outlook = self.reader.outlook(words.context, casings, self._lm_penalty)
            if isinstance(outlook, Context):
                return outlook
            score += self.weight * outlook + self.bonus
        step = min(max(score - parent.score, -_LARGEST_STEP), _LARGEST_STEP)
        child = parent.children[label] = _Prefix(
            label, words, begun, parent.score + step, math.exp(step)
        )
        return child

    def _ended(self, prefix: _Prefix) -> _Words:
        """Its words, with any that it has begun.

        The model read all that this needs for the prefix's outlook.
        """
        words = prefix.words
        if not prefix.begun:
            return words
        casings = self.reader.casings(prefix.begun, words.number > 0)
        word = self.reader.likeliest(words.context, casings, self._lm_penalty)
        log_prob, context = self.reader.follow(words.context, word.ids)
        lm = words.lm + log_prob + word.spelt
        unknown = words.unknown + word.unknown
        score = self.weight * lm + self.bonus * (words.number + 1) - self.penalty * unknown
        texts = words.texts, prefix.begun
        return _Words(context, texts, words.number + 1, lm, unknown, score)
