"""The likeliest whole words to come next in a text, or to complete its last word."""

import heapq
import math
import threading
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxlm.errors import Place
from jaxlm.text.word_reader import Context, Opening, WordReader

_RECENT_TEXTS = 16
_MOST_ROUNDS = 400  # Of a search. Only a model that hardly ever ends a word needs more.


class Suggestion(NamedTuple):
    word: str
    probability: float


class Suggester:
    """It remembers where the last few texts ended, so that it reads only what has been added."""

    def __init__(self) -> None:
        self._reader: WordReader | None = None  # The one that read the recent texts.
        self._recent: dict[str, Context] = {}  # By their whole words, each with a space after it.
        self._lock = threading.Lock()

    def __call__(self, reader: WordReader, text: str, count: int) -> list[Suggestion]:
        words, begun = reader.last_word(text.rpartition("\n")[2])
        with self._lock:
            context = self._context_after(reader, words)
            found = _likeliest_words(reader, context, begun, bool(words), count)
            before = reader.boundary(context) if words else 0.0
        return [Suggestion(word, math.exp(log_prob - before)) for log_prob, word in found]

    def _context_after(self, reader: WordReader, words: str) -> Context:
        if reader is not self._reader:
            self._reader = reader
            self._recent.clear()
        known = max(filter(words.startswith, self._recent), key=len, default="")
        context = self._recent.get(known) or reader.start()
        if words != known:
            tokens = reader.split(words[len(known) :], bool(known))
            context = reader.skip(context, reader.processor.ids(tokens, Place("the text")))
        self._recent.pop(words, None)
        self._recent[words] = context
        if len(self._recent) > _RECENT_TEXTS:
            del self._recent[next(iter(self._recent))]
        return context


class _Branch:
    """Some tokens, and those that may follow them and have not been tried. The best sorts first."""

    def __init__(self, opening: Opening, probabilities: np.ndarray) -> None:
        self.opening = opening
        self._untried = np.array(probabilities)
        self.move_on()

    def move_on(self) -> None:
        """To the likeliest of the untried tokens."""
        best = int(self._untried.argmax())
        chance = self._untried.item(best)
        self.place = self.opening.places.start + best
        self.log_prob = self.opening.log_prob + math.log(chance) if chance else -math.inf
        self._untried[best] = 0

    def __lt__(self, other: "_Branch") -> bool:
        return self.log_prob > other.log_prob


def _likeliest_words(
    reader: WordReader, context: Context, begun: str, continued: bool, count: int
) -> list[tuple[float, str]]:
    """Each has its log-probability, with that of the boundary after it.

    No word is likelier than its first tokens, so a best-first search can stop early and be exact.
    """
    openings = reader.openings(context, begun, continued)
    branches = sorted(_Branch(one, one.context.probabilities[one.places]) for one in openings)
    found: list[tuple[float, str]] = []
    for _ in range(_MOST_ROUNDS):
        floor = found[-1][0] if len(found) == count else -math.inf
        tried = list(islice(_best_first(reader, branches, floor), count))
        if not tried:
            break
        sound = [
            (one, word) for one in tried if (word := _word(reader, one, continued)) is not None
        ]
        growing = [one for one, word in sound if reader.has_pieces or not word]
        reader.read(one.context for one in growing)
        for one in growing:
            heapq.heappush(branches, _Branch(one, reader.continuations(one.context)))
        found += [
            (one.log_prob + reader.boundary(one.context), word) for one, word in sound if word
        ]
        found = heapq.nlargest(count, found)
    return found


def _best_first(reader: WordReader, branches: list[_Branch], floor: float) -> Iterator[Opening]:
    """Take the best branch's next token, for as long as that is over the floor."""
    specials = reader.processor.vocabulary.specials
    while branches and branches[0].log_prob > floor:
        best = heapq.heappop(branches)
        token = int(reader.order[best.place])
        tokens = [*best.opening.tokens, reader.tokens[best.place]]
        longer = Opening(tokens, best.log_prob, best.opening.context.child(token), slice(0, None))
        best.move_on()
        heapq.heappush(branches, best)
        if token not in specials:
            yield longer


def _word(reader: WordReader, opening: Opening, continued: bool) -> str | None:
    """What the tokens write, or None if the tokenizer would never split a word so.

    It is empty if they have only begun a character, or mark the start of a word.
    """
    tokenizer = reader.processor.tokenizer
    word = tokenizer.decode(opening.tokens).strip()
    if not word or word.endswith("\N{REPLACEMENT CHARACTER}"):
        return ""
    is_one_word = tokenizer._normalised(word).split() == [word]
    return word if is_one_word and reader.split(word, continued) == opening.tokens else None
