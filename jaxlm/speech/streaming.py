"""The CTC search, fed a few frames at a time."""

from typing import Any, NamedTuple

import numpy as np

from jaxlm.speech.ctc_beam import Beam, TimedWord
from jaxlm.speech.ctc_search import Search
from jaxlm.speech.decoding import Recipe
from jaxlm.speech.logits import frames_of


class SoFar(NamedTuple):
    text: str
    settled: int  # The first so many characters of `text` are whole words that will not change.


class Heard(NamedTuple):
    text: str
    words: list[TimedWord]


class Stream:
    """One utterance after another, from one recogniser."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._search: Search | None = None  # The first frames show what the columns are.

    def feed(self, frames: Any) -> SoFar:
        """Search on through some more of the recogniser's output.

        Args:
            frames: An array of (frames, labels), or one frame.

        Returns:
            The best `text` so far, and how many of its characters are `settled`.

        Raises:
            UsageError: The frames do not fit the labels. The stream is left as it was.
        """
        array = np.atleast_2d(frames)
        if self._search is None:
            if not array.size:
                return SoFar("", 0)
            self._alphabet, search_with = self._recipe.fit([array])
        log_probs = frames_of(array, self._alphabet, "the stream's input")
        if self._search is None:  # Only sound frames settle what the columns are.
            self._search = search_with(self._recipe.weights)
            self._beam = Beam(self._search.reader.start())
        beam = self._beam
        self._search.reader.alone(self._search.advance(beam, log_probs))
        return SoFar(beam.transcript(beam.prefixes[0].text), len(beam.agreed()))

    def finish(self) -> Heard:
        """End the utterance. The next frames begin another, and are numbered from 0.

        Returns:
            Its `text`, and its `words` with their frames.
        """
        if self._search is None:
            return Heard("", [])
        best, *_ = self._search.reader.alone(self._search.transcripts(self._beam))
        self._beam = Beam(self._search.reader.start())
        return Heard(best.text, list(best.words))
