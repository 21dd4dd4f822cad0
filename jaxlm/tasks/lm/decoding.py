"""`decode`: from a CTC model's output to ranked transcripts, and tuning the weights of that search."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxlm.errors import UsageError
from jaxlm.formats.ctc import Alphabet, utterances
from jaxlm.tasks.common.unknown_words import warn_of_case
from jaxlm.tasks.lm.ctc_search import Search, Transcript
from jaxlm.tasks.lm.predictor import Predictor
from jaxlm.tasks.lm.rescoring import Rescored, checked_weights, ranking
from jaxlm.tasks.lm.word_reader import WordReader
from jaxlm.text.corpus.codec import Codec

_LM_WEIGHT, _BONUS = 0.7, 1.5  # Unless it is given, the bonus for a word is this many times the model's weight.
_TUNING_ROUNDS = 3

Lists = Mapping[str, list[Transcript]]


class Decoder:
    def __init__(self, network: Predictor, codec: Codec, logits: Any, alphabet: Alphabet, beam: int) -> None:
        """All the input is checked here, before any search."""
        if network.backwards:
            raise UsageError("this model reads backwards, so it cannot follow a search; use it with rescore")
        self._logits, self._alphabet, self._beam, self._end = logits, alphabet, beam, codec.vocabulary.end
        self.greedy: dict[str, str] = {}  # Each utterance's text, from the likeliest label of every frame.
        for name, log_probs in utterances(logits, alphabet):
            labels = (label for label, _ in itertools.groupby(log_probs.argmax(axis=1).tolist()) if label)
            self.greedy[name] = " ".join("".join(alphabet.spellings[label - 1] for label in labels).split())
        warn_of_case(codec, itertools.islice(self.greedy.values(), 100), "the recogniser's output")
        self._reader = WordReader(network, codec)

    def decode(self, given: Mapping[str, float], references: Mapping[str, str] | None, tune: bool) -> Rescored:
        """Tuning searches, finds the best weights for all the transcripts so far, and searches again with those."""
        lm = checked_weights(given, ("lm", "length", "unknown")).get("lm", _LM_WEIGHT)
        weights, results = {"score": 1.0, "lm": lm, "length": _BONUS * lm, "unknown": 0.0, **given}, []
        seen: dict[str, list[Transcript]] = {name: [] for name in self.greedy}
        if not seen:
            return Rescored({}, weights, None)
        while True:
            results.append(self._ranked(lists := self._search(weights), weights, references))
            if not tune or len(results) > _TUNING_ROUNDS:
                break
            seen = {name: list({t.text: t for t in seen[name] + some}.values()) for name, some in lists.items()}
            if (weights := ranking(*_columns(seen), weights, references, tune).weights) == results[-1].weights:
                break
        return min(results, key=lambda result: result.errors["wer"]["after"] if result.errors else 0)

    def _search(self, weights: Mapping[str, float]) -> Lists:
        search = Search(self._reader, self._alphabet.spellings, weights, self._beam)
        found = search.all_of((log_probs for _, log_probs in utterances(self._logits, self._alphabet)), self._end)
        shown = tqdm(found, "Decoding", len(self.greedy), leave=False, unit=" utterances", delay=1, disable=None)
        return dict(zip(self.greedy, shown, strict=True))

    def _ranked(self, lists: Lists, weights: dict[str, float], references: Mapping[str, str] | None) -> Rescored:
        """The greedy text goes first, as what the change is counted from, and cannot win from there.

        The cost of spelling moves into the first pass's score, so that `rescore` ranks these lists in the same way.
        """

        def moved(found: Transcript) -> Transcript:
            return found._replace(
                acoustic=found.acoustic + weights["lm"] * found.spelling, lm=found.lm - found.spelling
            )

        lists = {name: [Transcript(self.greedy[name], -np.inf, 0, 0, 0), *map(moved, lists[name])] for name in lists}
        result = ranking(*_columns(lists), weights, references)
        return dataclasses.replace(result, ranked={name: some[:-1] for name, some in result.ranked.items()})


def _columns(lists: Lists) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    rows = [(t.acoustic, t.lm, len(t.text.split()), -t.unknown) for some in lists.values() for t in some]
    features = dict(zip(("score", "lm", "length", "unknown"), np.transpose(rows), strict=True))
    return {name: [transcript.text for transcript in some] for name, some in lists.items()}, features
