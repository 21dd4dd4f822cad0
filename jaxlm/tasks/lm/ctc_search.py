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
_MARGIN = 12.0  # How far behind the best a prefix may fall.
_AT_ONCE = 48  # Utterances whose contexts the model reads together.


class Transcript(NamedTuple):
    text: str
    acoustic: float  # The log of the summed probability of the alignments that the search kept.
    lm: float
    unknown: int


class _Prefix:
    """Some labels: whole words, which have been scored, and perhaps the beginning of another."""

    __slots__ = ("begun", "children", "context", "count", "label", "lm", "score", "unknown", "words")

    def __init__(self, label: int, context: Context) -> None:
        self.label, self.context, self.children = label, context, dict[int, _Prefix]()
        self.words: tuple[Any, ...] = ()  # The words before the last, in the same form, and the last.
        self.begun, self.count, self.lm, self.unknown = "", 0, 0.0, 0
        self.score = 0.0  # All that is added to the acoustic score.

    def text(self) -> str:
        words, rest = [], self.words
        while rest:
            rest, word = rest
            words.append(word)
        return " ".join(reversed(words))


Beam = dict[_Prefix, list[float]]  # The probability of ending in a blank, and in the last label. They share a scale.


class Search:
    def __init__(self, reader: WordReader, spellings: Sequence[str], weights: Mapping[str, float], width: int) -> None:
        self.reader, self.spellings, self.width = reader, ["", *spellings], width
        self.weight, self.bonus, self.penalty = (weights[name] for name in ("lm", "length", "unknown"))

    def all_of(self, utterances: Iterable[np.ndarray], end_id: int) -> Iterator[list[Transcript]]:
        """Each utterance's transcripts, in order. A search pauses when it needs the model, so many share a batch."""
        searches = enumerate(self._transcripts(log_probs, end_id) for log_probs in utterances)
        running, finished, following = {}, {}, 0
        while running := running | dict(itertools.islice(searches, _AT_ONCE - len(running))):
            wanted = []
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
        beam: Beam = {_Prefix(0, self.reader.start()): [1.0, 0.0]}
        scale, prunes = 0.0, False
        for frame in log_probs:
            prunes = prunes or len(beam) * len(frame) > self.width
            tried = np.flatnonzero(frame >= (min(_LEAST_LABEL, frame.max()) if prunes else -600))
            chances = dict(zip(tried.tolist(), np.exp(frame[tried], dtype=np.float64).tolist(), strict=True))
            beam = yield from self._advanced(beam, chances, _MARGIN if prunes else 600)
            largest = max(map(sum, beam.values()))
            scale += math.log(largest)
            beam = {prefix: [blank / largest, last / largest] for prefix, (blank, last) in beam.items()}
        ended = [_Prefix(0, prefix.context) for prefix in beam]
        yield from self._grow([(prefix, end, " ") for prefix, end in zip(beam, ended, strict=True)])
        yield from self.reader.prepared([(prefix.context, ()) for prefix in ended])
        found: dict[str, Transcript] = {}
        for prefix, masses in zip(ended, beam.values(), strict=True):
            acoustic, text = scale + math.log(sum(masses)), prefix.text()
            acoustic = float(np.logaddexp(acoustic, found[text].acoustic)) if text in found else acoustic
            lm = prefix.lm + self.reader.follow(prefix.context, [end_id])[0]
            found[text] = Transcript(text, acoustic, lm, prefix.unknown)
        return list(found.values())

    def _advanced(self, beam: Beam, chances: dict[int, float], margin: float) -> Generator[list[Context], None, Beam]:
        """After one more frame, whose labels have these probabilities. Label 0 is the blank."""
        blank_chance = chances.pop(0, 0.0)
        if not chances:
            return {prefix: [(blank + last) * blank_chance, 0.0] for prefix, (blank, last) in beam.items()}
        after = {
            p: [(blank + last) * blank_chance, last * chances.get(p.label, 0.0)] for p, (blank, last) in beam.items()
        }
        ranks = [math.log(blank + last) + prefix.score for prefix, (blank, last) in beam.items()]
        floor = max(ranks) + math.log(max(blank_chance, *chances.values())) - margin
        new = []
        for (prefix, (blank, last)), rank in zip(beam.items(), ranks, strict=True):
            least = math.exp(min(floor - rank, 1))
            for label, chance in chances.items():
                mass = chance * (blank if label == prefix.label else blank + last)
                stays = not prefix.begun and self.spellings[label] == " "  # Spaces in a row are one.
                child = prefix if stays else prefix.children.get(label)
                if child in after:
                    after[child][1] += mass
                elif mass and chance >= least:
                    if child is None:
                        child = prefix.children[label] = _Prefix(label, prefix.context)
                        new.append((prefix, child, self.spellings[label]))
                    after[child] = [0.0, mass]
        yield from self._grow(new)
        ranked = [(math.log(total) + p.score, p) for p, (blank, last) in after.items() if (total := blank + last)]
        best = heapq.nlargest(self.width, ranked, key=operator.itemgetter(0))
        return {prefix: after[prefix] for rank, prefix in best if rank >= best[0][0] - margin}

    def _grow(self, new: list[tuple[_Prefix, _Prefix, str]]) -> Generator[list[Context], None, None]:
        """Fill in each child, which is its parent with this text after it."""
        reader = self.reader
        for parent, child, text in new:
            child.words, child.count, child.lm, child.unknown = parent.words, parent.count, parent.lm, parent.unknown
            child.begun = text.lstrip() if text[0] == " " else parent.begun + text
            if parent.begun and text[0] == " ":  # The parent's outlook prepared all that this needs.
                word = reader.spelling(parent.begun, parent.count > 0)
                log_prob, child.context = reader.follow(parent.context, word.ids)
                child.words, child.count = (parent.words, parent.begun), parent.count + 1
                child.lm, child.unknown = parent.lm + log_prob - word.unknown_cost, parent.unknown + word.unknown
        begun = [reader.spelling(child.begun, child.count > 0) for _, child, _ in new]
        yield from reader.prepared([(c.context, w.ids[:-1]) for (_, c, _), w in zip(new, begun, strict=True) if w.ids])
        penalty = self.penalty / self.weight if self.weight else 0.0
        for (_, child, _), word in zip(new, begun, strict=True):
            lm, words = child.lm + reader.outlook(child.context, word, penalty), child.count + bool(child.begun)
            child.score = self.weight * lm + self.bonus * words - self.penalty * child.unknown
