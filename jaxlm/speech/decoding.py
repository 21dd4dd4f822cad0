"""`decode`: from a CTC model's labels and frames to ranked transcripts, and tuning that search."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlm.errors import check_positive
from jaxlm.speech.alphabet import Alphabet, readable
from jaxlm.speech.ctc_search import Search, Transcript
from jaxlm.speech.hotwords import Hotwords
from jaxlm.speech.logits import first_utterance, utterances
from jaxlm.speech.rescoring import Rescored, checked_weights, ranking
from jaxlm.text.word_reader import WordReader

# Unless it is given, the bonus for a word is this many times the model's weight.
_LM_WEIGHT = 0.7
_BONUS = 1.5
_HOTWORD_WEIGHT = 0.05
_TUNING_ROUNDS = 3

Lists = Mapping[str, list[Transcript]]


class Recipe:
    """How to search one recogniser's output, whether that comes whole or as a stream."""

    def __init__(
        self,
        reader: Callable[[bool], WordReader],
        labels: tuple[list[str], str],
        beam: int,
        weights: Mapping[str, float],
        hotwords: Sequence[str],
    ) -> None:
        """`reader` is told whether to try other letter cases. `labels` come with their name."""
        check_positive("the beam", beam)
        given = dict(checked_weights(weights, ("lm", "length", "unknown", "hotword")))
        self._hotword_weight = given.pop("hotword", _HOTWORD_WEIGHT)
        lm = given.get("lm", _LM_WEIGHT)
        self.weights = {"score": 1.0, "lm": lm, "length": _BONUS * lm, "unknown": 0.0, **given}
        self._reader = reader
        self._labels = labels
        self._beam = beam
        self._hotwords = hotwords

    def fit(self, logits: Any) -> tuple[Alphabet, Callable[[Mapping[str, float]], Search]]:
        """What these logits' columns write, and a function from weights to a search for them."""
        alphabet = Alphabet.of(*self._labels, first_utterance(logits))
        reader = self._reader(alphabet.has_one_case)
        hotwords = Hotwords(self._hotwords, self._hotword_weight, alphabet.spellings)
        return alphabet, functools.partial(Search, reader, alphabet.spellings, self._beam, hotwords)


class Decoder:
    def __init__(self, recipe: Recipe, logits: Any) -> None:
        """All the input is checked here, before any search."""
        alphabet, self._search_with = recipe.fit(logits)
        self._weights = recipe.weights
        self._logits = logits
        self._alphabet = alphabet
        # Each utterance's text, from the likeliest label of every frame.
        self.greedy: dict[str, str] = {}
        for name, log_probs in utterances(logits, alphabet):
            labels = (
                label for label, _ in itertools.groupby(log_probs.argmax(axis=1).tolist()) if label
            )
            spelt = "".join(alphabet.spellings[label - 1] for label in labels)
            self.greedy[name] = " ".join(readable(spelt).split())

    def decode(self, references: Mapping[str, str] | None, tune: bool) -> Rescored:
        """Tuning searches, finds the best weights for all the transcripts so far, and searches
        again with those.
        """
        weights = self._weights
        results = []
        seen: dict[str, list[Transcript]] = {name: [] for name in self.greedy}
        if not seen:
            return Rescored({}, weights, None)
        while True:
            lists = self._search(weights)
            results.append(self._ranked(lists, weights, references))
            if not tune or len(results) > _TUNING_ROUNDS:
                break
            seen = {
                name: list({t.text: t for t in seen[name] + some}.values())
                for name, some in lists.items()
            }
            best = min(results, key=_word_error_rate)
            suggested = ranking(*_columns(seen), best.weights, references, tune).weights
            weights = _step_towards(best.weights, suggested, has_overshot=best is not results[-1])
            if any(weights == result.weights for result in results):
                break
        return min(results, key=_word_error_rate)

    def _search(self, weights: Mapping[str, float]) -> Lists:
        from tqdm import tqdm

        frames = (log_probs for _, log_probs in utterances(self._logits, self._alphabet))
        found = self._search_with(weights).all_of(frames)
        shown = tqdm(
            found,
            "Decoding",
            len(self.greedy),
            leave=False,
            unit=" utterances",
            delay=1,
            disable=None,
        )
        return dict(zip(self.greedy, shown, strict=True))

    def _ranked(
        self, lists: Lists, weights: dict[str, float], references: Mapping[str, str] | None
    ) -> Rescored:
        """The greedy text goes first, as what the change is counted from. It cannot win there."""
        lists = {
            name: [Transcript(self.greedy[name], -np.inf, 0, 0), *lists[name]] for name in lists
        }
        result = ranking(*_columns(lists), weights, references)
        ranked = {name: some[:-1] for name, some in result.ranked.items()}
        words = {name: list(some[1].words) for name, some in lists.items()}
        return dataclasses.replace(result, ranked=ranked, words=words)


def _word_error_rate(result: Rescored) -> float:
    return result.errors["wer"]["after"] if result.errors else 0


def _step_towards(
    best: Mapping[str, float], suggested: Mapping[str, float], has_overshot: bool
) -> dict[str, float]:
    """Lists do not show what a heavier model would prune, so its weight at most doubles.

    After a search that did worse, the step is half as long.
    """
    most = 2 * max(best["lm"], _LM_WEIGHT)
    scale = most / max(suggested["lm"], most)
    share = 0.5 if has_overshot else 1.0
    weights = dict(best)
    for name in "lm", "length", "unknown":
        value = best[name] + share * (scale * suggested[name] - best[name])
        weights[name] = float(f"{value:.3g}")
    return weights


def _columns(lists: Lists) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    rows = [
        (t.acoustic, t.lm, len(t.text.split()), -t.unknown) for some in lists.values() for t in some
    ]
    features = dict(zip(("score", "lm", "length", "unknown"), np.transpose(rows), strict=True))
    return {
        name: [transcript.text for transcript in some] for name, some in lists.items()
    }, features
