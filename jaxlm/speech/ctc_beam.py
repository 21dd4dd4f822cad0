"""The prefixes that a CTC search holds for one utterance, and when their words were spoken."""

import bisect
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlm.speech.alphabet import readable
from jaxlm.speech.hotwords import Start
from jaxlm.text.word_reader import Context

# Words that ended this many frames ago are settled, whatever other prefixes have in their place.
HORIZON = 500
_WORD = re.compile(r"[^ ]+")

# A prefix's likeliest alignment, from its last frame that is no blank: the one before it or None,
# the frame, its label's probability, and how many characters had been written by then.
Path = list[Any] | None


class TimedWord(NamedTuple):
    word: str
    first_frame: int
    last_frame: int
    confidence: float  # The mean of the probabilities that the recogniser gave to its labels.


class Words(NamedTuple):
    """Whole words, which have been scored."""

    context: Context
    number: int = 0
    lm: float = 0.0
    unknown: int = 0
    # The model's weighted log-probability, less the penalties, and raised by any hotwords.
    language: float = 0.0
    starts: Sequence[Start] = (("", 0.0),)  # Where a hotword may have begun, or may begin now.


class Prefix:
    """Some labels: whole words, and perhaps the beginning of another.

    `blank` and `last` are the probabilities of its alignments that end in a blank, and in its last
    label. Each is multiplied by exp(score) and by the beam's scale, so that their `total` is what
    ranks it.
    """

    __slots__ = (
        *("begun", "blank", "children", "ended", "gain", "in_beam", "label"),
        *("last", "path", "score", "text", "total", "words"),
    )

    def __init__(
        self, label: int, text: str, words: Words, begun: str, score: float, gain: float
    ) -> None:
        self.label = label
        self.text = text  # What it has written since the beam's settled words.
        self.words = words
        self.begun = begun
        self.ended: Words | None = None  # Its words with the one that it has begun, once known.
        self.score = score
        self.gain = gain  # exp(score) over its parent's.
        self.children: dict[int, Prefix] = {}
        self.blank = self.last = self.total = 0.0
        self.path: Path = None
        self.in_beam = False


class Beam:
    def __init__(self, start: Context) -> None:
        first = Prefix(0, "", Words(start), "", 0.0, 1.0)
        first.blank = first.total = 1.0
        first.in_beam = True
        self.prefixes = [first]  # Best first.
        self.scale = 0.0  # The logarithm of what their probabilities have been divided by.
        self.frames = 0
        self.is_pruning = False
        self.settled: list[TimedWord] = []
        self._settled_text = ""
        self.written = 0  # The characters that the labels of the settled words wrote.

    def transcript(self, text: str) -> str:
        """The settled words, and then a prefix's text."""
        return " ".join(filter(None, [self._settled_text, *readable(text).split()]))

    def agreed(self) -> str:
        """The whole words that every prefix has. No later frame can change them."""
        whole = [prefix.text.split(" ")[:-1] for prefix in self.prefixes]
        shared = itertools.takewhile(lambda words: len(set(words)) == 1, zip(*whole, strict=False))
        return self.transcript(" ".join(words[0] for words in shared))

    def timed_words(self, prefix: Prefix) -> list[TimedWord]:
        return self.settled + [word for word, _ in self._unsettled_words(prefix)]

    def _unsettled_words(self, prefix: Prefix) -> list[tuple[TimedWord, int]]:
        """Each comes with the place in the prefix's text where it ends."""
        steps = []
        path = prefix.path
        while path:
            steps.append(path)
            path = path[0]
        steps.reverse()
        sizes = [size - self.written for *_, size in steps]
        found = []
        for word in _WORD.finditer(prefix.text):
            first = bisect.bisect_right(sizes, word.start())
            own = steps[first : max(bisect.bisect_right(sizes, word.end()), first + 1)]
            confidence = sum(chance for _, _, chance, _ in own) / len(own)
            if text := readable(word[0]):
                found.append((TimedWord(text, own[0][1], own[-1][1], confidence), word.end()))
        return found

    def settle(self) -> None:
        """Take the best prefix's old words out of the search, and drop the prefixes that differ.

        Otherwise an early doubt would fill the beam for good, and memory would grow with the time.
        """
        best = self.prefixes[0]
        old = [
            (word, end)
            for word, end in self._unsettled_words(best)
            if word.last_frame < self.frames - HORIZON and end < len(best.text)
        ]
        if not old:
            return
        size = old[-1][1]
        start = best.text[: size + 1]
        self._settled_text = self.transcript(start)
        self.settled += [word for word, _ in old]
        self.written += size
        for prefix in self.prefixes:
            prefix.in_beam = prefix.text.startswith(start)
        self.prefixes = [prefix for prefix in self.prefixes if prefix.in_beam]
        for prefix in self.prefixes:
            prefix.text = prefix.text[size:]
            prefix.children = {label: one for label, one in prefix.children.items() if one.in_beam}
            path = prefix.path
            while path and path[0] and path[0][3] > self.written:
                path = path[0]
            if path:
                path[0] = None
