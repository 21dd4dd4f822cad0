"""CTC prefix beam search (Hannun et al., 2014), with the language model in the first pass."""

import heapq
import itertools
import math
import operator
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.tasks.lm.word_reader import Context, WordReader

# These prune only once an utterance has more prefixes than the beam holds. Until then the search is exhaustive.
_LEAST_LABEL = -7.0  # The log-probability under which a frame's label is not tried.
_MARGIN = 9.0  # How far behind the best a prefix may fall.
_WIDEST = 300.0  # In an exhaustive search, a label with a log-probability under minus this is impossible.
_LARGEST_STEP = 150.0  # The most that one label changes a prefix's score while searching, so that exp stays finite.
_AT_ONCE = 48  # Utterances whose contexts the model reads together.


class Transcript(NamedTuple):
    text: str
    acoustic: float  # The log of the summed probability of the alignments that the search kept.
    lm: float
    unknown: int
    spelling: float  # The part of `lm` that is for the letters of unknown tokens.


class _Words(NamedTuple):
    """Whole words, which have been scored."""

    context: Context
    texts: tuple[Any, ...] = ()  # The words before the last, in the same form, and the last.
    number: int = 0
    lm: float = 0.0
    unknown: int = 0
    spelling: float = 0.0
    score: float = 0.0  # All that is added to the acoustic score.

    def text(self) -> str:
        words, rest = [], self.texts
        while rest:
            rest, word = rest
            words.append(word)
        return " ".join(reversed(words))


class _Prefix:
    """Some labels: whole words, and perhaps the beginning of another.

    `blank` and `last` are the probabilities of its alignments that end in a blank, and in its last label. Each is
    multiplied by exp(score) and by the beam's scale, so that their `total` is what ranks it.
    """

    __slots__ = ("begun", "blank", "children", "gain", "in_beam", "label", "last", "score", "total", "words")

    def __init__(self, label: int, words: _Words, begun: str, score: float, gain: float) -> None:
        self.label, self.words, self.begun, self.score = label, words, begun, score
        self.gain = gain  # exp(score) over its parent's.
        self.children: dict[int, _Prefix] = {}
        self.blank = self.last = self.total = 0.0
        self.in_beam = False


_Chances = list[tuple[float, int]]  # Labels after their probabilities, the likeliest first. Label 0 is the blank.
_Growth = tuple[float, _Prefix, int]  # The probability that a prefix goes on with a label.
_BY_TOTAL, _BY_FIRST = operator.attrgetter("total"), operator.itemgetter(0)


def _likely_labels(log_probs: np.ndarray, least: float) -> list[_Chances]:
    """Each frame's labels that have at least this log-probability, or else its best."""
    frames, labels = np.nonzero(log_probs >= np.minimum(least, log_probs.max(axis=1, keepdims=True)))
    chances = np.exp(log_probs[frames, labels], dtype=np.float64)
    order = np.lexsort((-chances, frames))
    pairs = zip(chances[order].tolist(), labels[order].tolist(), strict=True)
    return [list(itertools.islice(pairs, count)) for count in np.bincount(frames).tolist()]


class Search:
    def __init__(self, reader: WordReader, spellings: Sequence[str], weights: Mapping[str, float], width: int) -> None:
        self.reader, self.spellings, self.width = reader, ["", *spellings], width
        self.weight, self.bonus, self.penalty = (weights[name] for name in ("lm", "length", "unknown"))
        self._lm_penalty = self.penalty / self.weight if self.weight else 0.0

    def all_of(self, utterances: Iterable[np.ndarray], end_id: int) -> Iterator[list[Transcript]]:
        """Each utterance's transcripts, in order. A search pauses when it needs the model, so many share a batch."""
        searches = enumerate(self._transcripts(log_probs, end_id) for log_probs in utterances)
        running, finished, following = dict[int, Any](), {}, 0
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

    def _transcripts(self, log_probs: np.ndarray, end_id: int) -> Generator[list[Context], None, list[Transcript]]:
        beam, scale, pruned = [_Prefix(0, _Words(self.reader.start()), "", 0.0, 1.0)], 0.0, list[_Chances]()
        beam[0].blank, beam[0].total, beam[0].in_beam = 1.0, 1.0, True
        for index, frame in enumerate(log_probs):
            if not pruned and len(beam) * len(frame) > self.width:
                pruned = _likely_labels(log_probs, _LEAST_LABEL)
            chances = pruned[index] if pruned else _likely_labels(frame[None], -_WIDEST)[0]
            scale += math.log(largest := beam[0].total)
            share, chances = math.exp(-_MARGIN) if pruned else 0.0, [(p / largest, label) for p, label in chances]
            if len(chances) == 1 and not chances[0][1]:  # Only a blank: the commonest frame, and it changes no rank.
                for prefix in beam:
                    prefix.total = prefix.blank = prefix.total * chances[0][0]
                    prefix.last = 0.0
                continue
            growths = self._carry_on(beam, chances, share * largest * chances[0][0])
            beam = yield from self._best(beam, growths, share)
        ended = [self._ended(prefix) for prefix in beam]
        if unread := [words.context for words in ended if words.context.probabilities is None]:
            yield unread
        found: dict[str, Transcript] = {}
        for prefix, words in zip(beam, ended, strict=True):
            acoustic, text = scale + math.log(prefix.total) - prefix.score, words.text()
            acoustic = float(np.logaddexp(acoustic, found[text].acoustic)) if text in found else acoustic
            lm = words.lm + self.reader.follow(words.context, [end_id])[0]
            found[text] = Transcript(text, acoustic, lm, words.unknown, words.spelling)
        return list(found.values())

    def _carry_on(self, beam: list[_Prefix], chances: _Chances, least: float) -> list[_Growth]:
        """Move the beam's prefixes on by one frame. Returns the ways out of it that have at least that probability."""
        chance_of, growths, spellings = {label: chance for chance, label in chances}, [], self.spellings
        blank_chance, written = chance_of.pop(0, 0.0), [pair for pair in chances if pair[1]]
        before = [(prefix, prefix.blank, prefix.total) for prefix in beam]
        for prefix in beam:
            prefix.blank = prefix.total * blank_chance
            prefix.last *= chance_of.get(prefix.label, 0.0)
            prefix.total = prefix.blank + prefix.last
        for prefix, blank, total in before:
            if written[0][0] * total < least:
                break
            for chance, label in written:
                if (mass := chance * total) < least:
                    break
                if label == prefix.label:
                    mass = chance * blank
                if not prefix.begun and spellings[label] == " ":  # Spaces in a row are one.
                    prefix.last += mass
                    prefix.total += mass
                elif (child := prefix.children.get(label)) and child.in_beam:
                    child.last += (mass := mass * child.gain)
                    child.total += mass
                elif mass > least:
                    growths.append((mass, prefix, label))
        return growths

    def _best(
        self, beam: list[_Prefix], growths: list[_Growth], share: float
    ) -> Generator[list[Context], None, list[_Prefix]]:
        """The next beam, best first. Nothing in it has less than `share` of the best's total.

        A language model seldom raises a prefix's rank, so a growth that is already too small is not even scored.
        """
        beam.sort(key=_BY_TOTAL, reverse=True)
        if growths:
            totals, floor = [0.0] * (self.width - len(beam)) + [p.total for p in reversed(beam)], share * beam[0].total
            growths.sort(key=_BY_FIRST, reverse=True)
        while growths:
            waiting, unread = [], []
            for growth in growths:
                mass, parent, label = growth
                if share and (mass < totals[0] or mass < floor):
                    break
                child = parent.children.get(label) or self._child(parent, label)
                if isinstance(child, Context):
                    waiting.append(growth)
                    unread.append(child)
                elif (total := mass * child.gain) > totals[0] and total >= floor:
                    child.blank, child.last, child.total, child.in_beam = 0.0, total, total, True
                    beam.append(child)
                    heapq.heapreplace(totals, total)
                    floor = max(floor, share * total)
            if growths := waiting:
                yield unread
            else:
                beam.sort(key=_BY_TOTAL, reverse=True)
        while len(beam) > self.width or beam[-1].total <= share * beam[0].total:
            beam.pop().in_beam = False
        return beam

    def _child(self, parent: _Prefix, label: int) -> _Prefix | Context:
        """The parent with one more label, or else a context that the model must read first."""
        text = self.spellings[label]
        words, begun = (self._ended(parent), text.lstrip()) if text[0] == " " else (parent.words, parent.begun + text)
        score = words.score
        if begun:
            word = self.reader.spelling(begun, words.number > 0)
            outlook = self.reader.outlook(words.context, word, self._lm_penalty)
            if isinstance(outlook, Context):
                return outlook
            score += self.weight * outlook + self.bonus
        step = min(max(score - parent.score, -_LARGEST_STEP), _LARGEST_STEP)
        child = parent.children[label] = _Prefix(label, words, begun, parent.score + step, math.exp(step))
        return child

    def _ended(self, prefix: _Prefix) -> _Words:
        """Its words, with any that it has begun. The model read all that this needs for the prefix's outlook."""
        words = prefix.words
        if not prefix.begun:
            return words
        word = self.reader.spelling(prefix.begun, words.number > 0)
        log_prob, context = self.reader.follow(words.context, word.ids)
        lm, unknown = words.lm + log_prob - word.unknown_cost, words.unknown + word.unknown
        score = self.weight * lm + self.bonus * (words.number + 1) - self.penalty * unknown
        texts = words.texts, prefix.begun
        return _Words(context, texts, words.number + 1, lm, unknown, words.spelling - word.unknown_cost, score)
