"""A CTC model's output, from files or arrays, as log-probabilities."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxlm.errors import FileError
from jaxlm.speech.alphabet import Alphabet


def utterances(given: Any, alphabet: Alphabet) -> Iterator[tuple[str, np.ndarray]]:
    """Each one's id, and its `frames_of`."""
    for file, name, array in _arrays(given):
        yield name, frames_of(array, alphabet, f"{file}, utterance {name}")


def frames_of(array: np.ndarray, alphabet: Alphabet, place: str) -> np.ndarray:
    """Log-probabilities as (frames, 1 + the labels that write), with the blank first."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_probs, is_padding = _log_probs(array, alphabet.width, place)
    blank = np.logaddexp.reduce(log_probs[:, alphabet.silent], axis=1)
    frames = np.column_stack([blank, log_probs[:, alphabet.columns]])
    frames[is_padding] = -np.inf  # As silence, it leaves the other frames their numbers.
    frames[is_padding, 0] = 0
    return frames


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


def _log_probs(array: np.ndarray, width: int, place: str) -> tuple[np.ndarray, np.ndarray]:
    """From log-probabilities, logits or probabilities, either way round. Also says which frames
    only fill out a batch.
    """
    array = _unbatched(array)
    if not array.size:
        return np.zeros((0, width), np.float32), np.zeros(0, bool)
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
    is_turned = array.shape[1] != width
    if array.shape == (width, width):
        ways = array, array.T
        rows_fit, columns_fit = (np.allclose(_totals(way), 0, atol=0.02) for way in ways)
        is_turned = columns_fit and not rows_fit
    if is_turned:
        array = array.T
    totals = _totals(array)
    if not np.isfinite(totals).all():
        frame = np.isfinite(totals).argmin()
        raise FileError(
            place,
            f"frame {frame} has NaN, +inf or nothing but -inf; run the model again, in float32",
        )
    is_padding = (array == array[:, :1]).all(axis=1) & (np.abs(totals) > 0.02)
    return array - totals[:, None], is_padding
