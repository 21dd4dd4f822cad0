"""`decode`: from a CTC model's labels and frames to ranked transcripts, and tuning that search."""

import contextlib
import dataclasses
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import FileError, UsageError
from jaxlm.speech.alphabet import Alphabet, readable
from jaxlm.speech.ctc_search import Search, Transcript, WordReader
from jaxlm.speech.rescoring import Rescored, checked_weights, ranking
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.predictor import Predictor

# Unless it is given, the bonus for a word is this many times the model's weight.
_LM_WEIGHT = 0.7
_BONUS = 1.5
_TUNING_ROUNDS = 3

Lists = Mapping[str, list[Transcript]]


def utterances(given: Any, alphabet: Alphabet) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's id, and its log-probabilities as (frames, 1 + the labels that write), with the
    blank first.
    """
    for file, name, array in _arrays(given):
        with np.errstate(divide="ignore", invalid="ignore"):
            log_probs = _log_probs(array, alphabet.width, f"{file}, utterance {name}")
        blank = np.logaddexp.reduce(log_probs[:, alphabet.silent], axis=1)
        yield name, np.column_stack([blank, log_probs[:, alphabet.columns]])


def first_utterance(given: Any) -> np.ndarray | None:
    return next((_unbatched(array) for *_, array in _arrays(given) if array.size), None)


def _unbatched(array: np.ndarray) -> np.ndarray:
    is_batch_of_one = array.ndim == 3 and 1 in array.shape[:2]
    return array.squeeze(array.shape.index(1)) if is_batch_of_one else array


def _arrays(given: Any) -> Iterator[tuple[str, str, np.ndarray]]:
    if not isinstance(given, str | Path):
        named = given.items() if isinstance(given, Mapping) else enumerate(given)
        for name, array in [("0", given)] if getattr(given, "ndim", 0) == 2 else named:
            yield "the logits", str(name), np.asarray(array)
        return
    path = Path(given).expanduser()
    files = sorted(path.glob("*.npy")) if path.is_dir() else [path] * path.exists()
    if not files:
        raise FileError(
            path,
            "is missing, or has no .npy files; give a .npy or .npz file, or a folder of .npy files",
        )
    for file in files:
        try:
            loaded = np.load(file, mmap_mode="r")
            if isinstance(loaded, Mapping):
                with contextlib.closing(loaded):  # type: ignore[type-var]
                    yield from (
                        (str(file), name, np.asarray(array)) for name, array in loaded.items()
                    )
            elif loaded.ndim == 3 and 1 not in loaded.shape[:2]:
                yield from (
                    (str(file), f"{file.stem}_{index}", array) for index, array in enumerate(loaded)
                )
            else:
                yield str(file), file.stem, loaded
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise FileError(
                file,
                "is damaged, or holds more than arrays of numbers; "
                "write it with numpy.save or numpy.savez",
            ) from None


def _totals(array: np.ndarray) -> np.ndarray:
    """The log of each row's sum of exponentials."""
    largest = array.max(axis=1)
    return largest + np.log(np.exp(array - largest[:, None]).sum(axis=1))


def _log_probs(array: np.ndarray, width: int, place: str) -> np.ndarray:
    """From log-probabilities, logits or probabilities, either way round."""
    array = _unbatched(array)
    if not array.size:
        return np.zeros((0, width), np.float32)
    if array.ndim != 2 or array.dtype.kind != "f":
        raise FileError(
            place, f"is {array.dtype} of shape {array.shape}; give real numbers as (frames, labels)"
        )
    if width not in array.shape:
        raise FileError(
            place,
            f"has the shape {array.shape}, but there are {width} labels; "
            "give this model's own list",
        )
    array = array.astype(np.float32)
    if array.min() >= 0 and any(np.allclose(array.sum(axis), 1, atol=0.02) for axis in (0, 1)):
        array = np.log(array)
    rows_fit, columns_fit = (np.allclose(_totals(way), 0, atol=0.02) for way in (array, array.T))
    if array.shape[1] != width or (len(array) == width and columns_fit and not rows_fit):
        array = array.T
    totals = _totals(array)
    if not np.isfinite(totals).all():
        frame = np.isfinite(totals).argmin()
        raise FileError(
            place,
            f"frame {frame} has NaN, +inf or nothing but -inf; run the model again, in float32",
        )
    # As a batch is filled out with.
    padding = (array == array[:, :1]).all(axis=1) & (np.abs(totals) > 0.02)
    return (array - totals[:, None])[~padding]


class Decoder:
    def __init__(
        self,
        network: Predictor,
        processor: TextProcessor,
        logits: Any,
        alphabet: Alphabet,
        beam: int,
    ) -> None:
        """All the input is checked here, before any search."""
        if network.backwards:
            raise UsageError(
                "this model reads backwards, so it cannot follow a search; use it with rescore"
            )
        self._logits = logits
        self._alphabet = alphabet
        self._beam = beam
        self._end = processor.vocabulary.end
        # Each utterance's text, from the likeliest label of every frame.
        self.greedy: dict[str, str] = {}
        for name, log_probs in utterances(logits, alphabet):
            labels = (
                label for label, _ in itertools.groupby(log_probs.argmax(axis=1).tolist()) if label
            )
            spelt = "".join(alphabet.spellings[label - 1] for label in labels)
            self.greedy[name] = " ".join(readable(spelt).split())
        self._reader = WordReader(network, processor, alphabet.has_one_case)

    def decode(
        self, given: Mapping[str, float], references: Mapping[str, str] | None, tune: bool
    ) -> Rescored:
        """Tuning searches, finds the best weights for all the transcripts so far, and searches
        again with those.
        """
        lm = checked_weights(given, ("lm", "length", "unknown")).get("lm", _LM_WEIGHT)
        weights = {"score": 1.0, "lm": lm, "length": _BONUS * lm, "unknown": 0.0, **given}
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

        search = Search(self._reader, self._alphabet.spellings, weights, self._beam)
        found = search.all_of(
            (log_probs for _, log_probs in utterances(self._logits, self._alphabet)), self._end
        )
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
        return dataclasses.replace(
            result, ranked={name: some[:-1] for name, some in result.ranked.items()}
        )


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
