"""CTC prefix beam search (Hannun et al., 2014), with the language model in the first pass."""

import heapq
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.speech.alphabet import readable
from jaxlm.speech.ctc_beam import HORIZON, Beam, Path, Prefix, TimedWord, Words
from jaxlm.speech.hotwords import Hotwords
from jaxlm.text.word_reader import Context, Pausing, WordReader

# These prune only once an utterance has more prefixes than the beam holds. Until then the search is
# exhaustive.
_LEAST_LABEL = -7.0  # The log-probability under which a frame's label is not tried.
_MARGIN = 9.0  # How far behind the best a prefix may fall.
# In an exhaustive search, a label with a log-probability under minus this is impossible.
_WIDEST = 300.0
# The most that one label changes a prefix's score while searching, so that exp stays finite.
_LARGEST_STEP = 150.0

# Labels after their probabilities, the likeliest first. Label 0 is the blank.
_Chances = list[tuple[float, int]]
# The probability that a prefix goes on with a label, that label's own, and the prefix's path.
_Growth = tuple[float, Prefix, int, float, Path]
_BY_TOTAL = operator.attrgetter("total")
_BY_FIRST = operator.itemgetter(0)


class Transcript(NamedTuple):
    text: str
    # The log of the summed probability of the alignments that the search kept, with any hotwords.
    acoustic: float
    lm: float
    unknown: int
    words: Sequence[TimedWord] = ()  # Only the best transcript has these.


def _likely_labels(log_probs: np.ndarray, least: float) -> list[_Chances]:
    """Each frame's labels that have at least this log-probability, or else its best."""
    floors = np.minimum(least, log_probs.max(axis=1, keepdims=True))
    frames, labels = np.nonzero(log_probs >= floors)
    chances = np.exp(log_probs[frames, labels], dtype=np.float64)
    order = np.lexsort((-chances, frames))
    pairs = zip(chances[order].tolist(), labels[order].tolist(), strict=True)
    return [list(itertools.islice(pairs, count)) for count in np.bincount(frames).tolist()]


class Search:
    def __init__(
        self,
        reader: WordReader,
        spellings: Sequence[str],
        width: int,
        hotwords: Hotwords,
        weights: Mapping[str, float],
    ) -> None:
        self.reader = reader
        self.spellings = ["", *spellings]
        self.width = width
        self.weight = weights["lm"]
        self.bonus = weights["length"]
        self.penalty = weights["unknown"]
        self.hotwords = hotwords or None
        self._lm_penalty = self.penalty / self.weight if self.weight else 0.0

    def all_of(self, utterances: Iterable[np.ndarray]) -> Iterator[list[Transcript]]:
        """Each utterance's transcripts, in order."""

        def whole(log_probs: np.ndarray) -> Pausing[list[Transcript]]:
            beam = Beam(self.reader.start())
            yield from self.advance(beam, log_probs)
            return (yield from self.transcripts(beam))

        return self.reader.together(map(whole, utterances))

    def advance(self, beam: Beam, log_probs: np.ndarray) -> Pausing[None]:
        """Take these frames. The result does not depend on how an utterance is cut into calls."""
        for index, chances in enumerate(_likely_labels(log_probs, _LEAST_LABEL)):
            prefixes = beam.prefixes
            if not beam.is_pruning:
                beam.is_pruning = len(prefixes) * log_probs.shape[1] > self.width
            if not beam.is_pruning:
                (chances,) = _likely_labels(log_probs[index, None], -_WIDEST)
            largest = prefixes[0].total
            beam.scale += math.log(largest)
            # Only a blank: the commonest frame, and it changes no rank.
            if len(chances) == 1 and not chances[0][1]:
                factor = chances[0][0] / largest
                for prefix in prefixes:
                    prefix.total = prefix.blank = prefix.total * factor
                    prefix.last = 0.0
            else:
                share = math.exp(-_MARGIN) if beam.is_pruning else 0.0
                growths = self._carry_on(beam, chances, largest, share * chances[0][0])
                yield from self._keep_best(beam, growths, share)
            beam.frames += 1
            if beam.frames % (HORIZON // 5) == 0 and beam.frames > HORIZON:
                beam.settle()

    def transcripts(self, beam: Beam) -> Pausing[list[Transcript]]:
        """Those of the beam if the utterance ends here, best first."""
        ended = list(map(self._ended, beam.prefixes))
        yield [words.context for words in ended]
        end = self.reader.processor.vocabulary.end
        found: dict[str, Transcript] = {}
        leaders: dict[str, Prefix] = {}  # Several prefixes may write one text.
        for prefix, words in zip(beam.prefixes, ended, strict=True):
            acoustic = beam.scale + math.log(prefix.total) - prefix.score
            if self.hotwords:
                acoustic += words.language - self.weight * words.lm + self.penalty * words.unknown
            text = beam.transcript(prefix.text)
            if leaders.setdefault(text, prefix) is not prefix:
                acoustic = float(np.logaddexp(acoustic, found[text].acoustic))
            lm = words.lm + self.reader.log_prob(words.context, end)
            found[text] = Transcript(text, acoustic, lm, words.unknown)
        ranked = sorted(found.values(), key=self._total, reverse=True)
        best = ranked[0]._replace(words=beam.timed_words(leaders[ranked[0].text]))
        return [best, *ranked[1:]]

    def _total(self, found: Transcript) -> float:
        """Added up in the order that `rescoring.ranking` uses, so that the two agree on ties."""
        total = found.acoustic + self.weight * found.lm + self.bonus * len(found.text.split())
        return total - self.penalty * found.unknown

    def _carry_on(
        self, beam: Beam, chances: _Chances, largest: float, least: float
    ) -> list[_Growth]:
        """Move the beam's prefixes on by one frame, and divide them all by the `largest`.

        Returns the ways out of the beam that have at least that probability.
        """
        chance_of = {label: chance for chance, label in chances}
        blank_chance = chance_of.pop(0, 0.0)
        written = [pair for pair in chances if pair[1]]
        frame = beam.frames
        before = []
        for prefix in beam.prefixes:
            total = prefix.total / largest
            before.append((prefix, prefix.blank / largest, total, prefix.path))
            prefix.total = prefix.blank = total * blank_chance
            if prefix.last and prefix.label in chance_of:
                chance = chance_of[prefix.label]
                prefix.last *= chance / largest
                prefix.total += prefix.last
                if prefix.last > prefix.blank and prefix.path:
                    prefix.path = [prefix.path, frame, chance, prefix.path[3]]
            else:
                prefix.last = 0.0
        growths = []
        for prefix, blank, total, path in before:
            if written[0][0] * total < least:
                break
            for chance, label in written:
                mass = chance * total
                if mass < least:
                    break
                if label == prefix.label:
                    mass = chance * blank
                if not prefix.begun and self.spellings[label] == " ":  # Spaces in a row are one.
                    prefix.last += mass
                    prefix.total += mass
                elif (child := prefix.children.get(label)) and child.in_beam:
                    mass = mass * child.gain
                    if mass > child.total:
                        child.path = [path, frame, chance, beam.written + len(child.text)]
                    child.last += mass
                    child.total += mass
                elif mass > least:
                    growths.append((mass, prefix, label, chance, path))
        return growths

    def _keep_best(self, beam: Beam, growths: list[_Growth], share: float) -> Pausing[None]:
        """Nothing is kept that has less than `share` of the best's total.

        A language model seldom raises a prefix's rank, so a growth that is already too small is not
        even scored.
        """
        prefixes = beam.prefixes
        prefixes.sort(key=_BY_TOTAL, reverse=True)
        if growths:
            totals = [0.0] * (self.width - len(prefixes)) + [p.total for p in reversed(prefixes)]
            floor = share * prefixes[0].total
            growths.sort(key=_BY_FIRST, reverse=True)
        while growths:
            waiting = []
            unread = []
            for growth in growths:
                mass, parent, label, chance, path = growth
                if share and (mass < totals[0] or mass < floor):
                    break
                child = parent.children.get(label) or self._child(parent, label)
                if isinstance(child, Context):
                    waiting.append(growth)
                    unread.append(child)
                elif (total := mass * child.gain) > totals[0] and total >= floor:
                    child.blank = 0.0
                    child.last = child.total = total
                    child.path = [path, beam.frames, chance, beam.written + len(child.text)]
                    child.in_beam = True
                    prefixes.append(child)
                    heapq.heapreplace(totals, total)
                    floor = max(floor, share * total)
            growths = waiting
            if growths:
                yield unread
            else:
                prefixes.sort(key=_BY_TOTAL, reverse=True)
        while len(prefixes) > self.width or prefixes[-1].total <= share * prefixes[0].total:
            prefixes.pop().in_beam = False

    def _child(self, parent: Prefix, label: int) -> Prefix | Context:
        """The parent with one more label, or else a context that the model must read first."""
        text = self.spellings[label]
        if text[0] == " ":
            words = self._ended(parent)
            begun = text.lstrip()
        else:
            words = parent.words
            begun = parent.begun + text
        language = words.language
        if begun:
            casings = self.reader.casings(readable(begun), words.number > 0)
            outlook = self.reader.outlook(words.context, casings, self._lm_penalty)
            if isinstance(outlook, Context):
                return outlook
            language += self.weight * outlook
        if self.hotwords:
            language = max(language, self.hotwords.least(words.starts, begun, False, self.weight))
        score = language + self.bonus * (words.number + bool(begun))
        step = min(max(score - parent.score, -_LARGEST_STEP), _LARGEST_STEP)
        child = Prefix(label, parent.text + text, words, begun, parent.score + step, math.exp(step))
        parent.children[label] = child
        return child

    def _ended(self, prefix: Prefix) -> Words:
        """Its words, with any that it has begun.

        The model read all that this needs for the prefix's outlook.
        """
        words = prefix.words
        if prefix.ended or not prefix.begun:
            return prefix.ended or words
        casings = self.reader.casings(readable(prefix.begun), words.number > 0)
        word = casings[0]
        if len(casings) > 1:
            choosing = self.reader.likeliest(words.context, casings, self._lm_penalty)
            word = self.reader.alone(choosing)
        log_prob, context = self.reader.follow(words.context, word.ids)
        log_prob += word.spelt
        language = words.language + self.weight * log_prob - self.penalty * word.unknown
        starts = words.starts
        if self.hotwords:
            language = max(language, self.hotwords.least(starts, prefix.begun, True, self.weight))
            starts = [("", language), *self.hotwords.carried_on(starts, prefix.begun)]
        lm = words.lm + log_prob
        unknown = words.unknown + word.unknown
        prefix.ended = Words(context, words.number + 1, lm, unknown, language, starts)
        return prefix.ended
