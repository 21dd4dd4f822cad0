"""What a CTC model gives: its labels, and for each utterance an array of frames by labels."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import FileError

_BLANKS = ("<blk>", "<blank>", "<ctc_blank>", "<pad>", "[pad]", "<eps>", "<epsilon>", "")
_SPACES = ("|", "<space>", "\u2581", " ")
_NO_TEXT = re.compile(r"<[^<>\s]+>|\[[A-Z]+\]")


class Alphabet(NamedTuple):
    """The labels that write something. Every other one counts as the blank."""

    width: int
    silent: list[int]
    columns: list[int]
    spellings: list[str]  # A space in front begins a word.

    @classmethod
    def of(cls, labels: Sequence[str], name: str) -> "Alphabet":
        labels = list(labels)
        while labels and re.fullmatch(r"#\d+", labels[-1]):  # Symbols for a decoding graph, which no model gives.
            labels.pop()
        if not any(label.lower() in _BLANKS for label in labels):
            raise FileError(
                name, "has no blank (<blk>, <blank> or <pad>); add it where the model has it: for NeMo, last"
            )
        space = next((mark for mark in _SPACES if mark in labels), None)
        joined = any(label.startswith("##") for label in labels)
        is_words = space is None and not any("\u2581" in label for label in labels)
        spelt = {
            column: " " if label == space else label.replace("\u2581", " ")
            for column, label in enumerate(labels)
            if label == space or not (label.lower() in _BLANKS or _NO_TEXT.fullmatch(label))
        }
        if joined or (is_words and any(len(text) > 1 for text in spelt.values())):
            spelt = {column: text[2:] if text.startswith("##") else f" {text}" for column, text in spelt.items()}
        return cls(len(labels), [i for i in range(len(labels)) if i not in spelt], list(spelt), list(spelt.values()))


def utterances(given: Any, alphabet: Alphabet) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's id, and its log-probabilities as (frames, 1 + the labels that write), with the blank first."""
    for file, name, array in _arrays(given):
        with np.errstate(divide="ignore", invalid="ignore"):
            log_probs = _log_probs(array, alphabet.width, f"{file}, utterance {name}")
        blank = np.logaddexp.reduce(log_probs[:, alphabet.silent], axis=1)
        yield name, np.column_stack([blank, log_probs[:, alphabet.columns]])


def _arrays(given: Any) -> Iterator[tuple[str, str, np.ndarray]]:
    if not isinstance(given, str | Path):
        named = given.items() if isinstance(given, Mapping) else enumerate(given)
        for name, array in [("0", given)] if getattr(given, "ndim", 0) == 2 else named:
            yield "the logits", str(name), np.asarray(array)
        return
    path = Path(given).expanduser()
    if not (files := sorted(path.glob("*.npy")) if path.is_dir() else [path] * path.exists()):
        raise FileError(path, "is missing, or has no .npy files; give a .npy or .npz file, or a folder of .npy files")
    for file in files:
        try:
            if isinstance(loaded := np.load(file, mmap_mode="r"), Mapping):
                with contextlib.closing(loaded):  # type: ignore[type-var]
                    yield from ((str(file), name, np.asarray(array)) for name, array in loaded.items())
            elif loaded.ndim == 3 and 1 not in loaded.shape[:2]:
                yield from ((str(file), f"{file.stem}_{index}", array) for index, array in enumerate(loaded))
            else:
                yield str(file), file.stem, loaded
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise FileError(
                file, "is damaged, or holds more than arrays of numbers; write it with numpy.save or numpy.savez"
            ) from None


def _totals(array: np.ndarray) -> np.ndarray:
    """The log of each row's sum of exponentials."""
    largest = array.max(axis=1)
    return largest + np.log(np.exp(array - largest[:, None]).sum(axis=1))


def _log_probs(array: np.ndarray, width: int, place: str) -> np.ndarray:
    """From log-probabilities, logits or probabilities, either way round."""
    if array.ndim == 3 and 1 in array.shape[:2]:
        array = array.squeeze(array.shape.index(1))
    if not array.size:
        return np.zeros((0, width), np.float32)
    if array.ndim != 2 or array.dtype.kind != "f":
        raise FileError(place, f"is {array.dtype} of shape {array.shape}; give real numbers as (frames, labels)")
    if width not in array.shape:
        raise FileError(place, f"has the shape {array.shape}, but there are {width} labels; give this model's own list")
    array = array.astype(np.float32)
    if array.min() >= 0 and any(np.allclose(array.sum(axis), 1, atol=0.02) for axis in (0, 1)):
        array = np.log(array)
    rows_fit, columns_fit = (np.allclose(_totals(way), 0, atol=0.02) for way in (array, array.T))
    if array.shape[1] != width or (len(array) == width and columns_fit and not rows_fit):
        array = array.T
    if not np.isfinite(totals := _totals(array)).all():
        frame = np.isfinite(totals).argmin()
        raise FileError(place, f"frame {frame} has NaN, +inf or nothing but -inf; run the model again, in float32")
    padding = (array == array[:, :1]).all(axis=1) & (np.abs(totals) > 0.02)  # As a batch is filled out with.
    return (array - totals[:, None])[~padding]
