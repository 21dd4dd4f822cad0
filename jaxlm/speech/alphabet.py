"""What each column of a CTC model's output writes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.errors import FileError, log
from jaxlm.text.tokenizers.rules import BYTE_PIECE

_BLANKS = ("<blk>", "<blank>", "<ctc_blank>", "<pad>", "[pad]", "<eps>", "<epsilon>", "")
_FIRST_BLANKS = ("-", "_")  # As torchaudio and DeepSpeech spell one, in the first column.
_WORD_START = "\u2581"
_NO_TEXT = re.compile(r"<[^<>\s]+>|\[[A-Z]+\]")
_OF_A_GRAPH = re.compile(r"#\d+")


class Alphabet(NamedTuple):
    """The labels that write something. Every other one counts as the blank."""

    width: int
    silent: list[int]
    columns: list[int]
    spellings: list[str]  # A space in front begins a word. `readable` joins any bytes.
    has_one_case: bool

    @classmethod
    def of(cls, labels: Sequence[str], name: str, example: np.ndarray | None) -> "Alphabet":
        """`example` is an utterance, which shows what columns the model has."""
        labels = _as_columns(list(labels), example)
        if not _has_blank(labels):
            raise FileError(
                name,
                "has no blank (<blk>, <blank> or <pad>), and the logits do not show where it is; "
                "add it where the model has it",
            )
        spelt = _spellings(labels)
        silent = [column for column in range(len(labels)) if column not in spelt]
        letters = "".join(labels[column] for column in spelt if not _NO_TEXT.match(labels[column]))
        has_one_case = letters.islower() or letters.isupper()
        return cls(len(labels), silent, list(spelt), list(spelt.values()), has_one_case)


def readable(spelt: str) -> str:
    """Bytes are joined into characters. Those that make none write nothing."""
    return spelt.encode(errors="surrogateescape").decode(errors="ignore")


def _has_blank(labels: list[str]) -> bool:
    return any(label.lower() in _BLANKS for label in labels)


def _is_silent(label: str) -> bool:
    is_special = _NO_TEXT.fullmatch(label) and not BYTE_PIECE.fullmatch(label)
    return label.lower() in _BLANKS or bool(is_special)


def _as_columns(labels: list[str], example: np.ndarray | None) -> list[str]:
    """A list may end with symbols that the model has no column for, and may leave out the blank."""
    while labels and _OF_A_GRAPH.fullmatch(labels[-1]):
        labels.pop()
    fewest = len(labels)
    while fewest and _is_silent(labels[fewest - 1]):
        fewest -= 1
    for axis in (1, 0) if example is not None and example.ndim == 2 else ():
        assert example is not None
        width = example.shape[axis]
        if width == len(labels) + 1 and not _has_blank(labels):
            # The blank is by far the commonest label.
            frames = np.bincount(example.argmax(axis), minlength=width)
            if frames[-1] == frames.max() > frames[0]:
                log.warning("The labels have no blank, so the last column is taken for it.")
                return [*labels, ""]
            if frames[0] == frames.max() > frames[-1]:
                log.warning("The labels have no blank, so the first column is taken for it.")
                return ["", *labels]
        if width == len(labels) or (fewest <= width < len(labels) and _has_blank(labels[:width])):
            labels = labels[:width]
            break
    if labels and labels[0] in _FIRST_BLANKS and not _has_blank(labels):
        labels[0] = ""
    return labels


def _spellings(labels: list[str]) -> dict[int, str]:
    written = {
        column: label
        for column, label in enumerate(labels)
        if label == "<space>" or not _is_silent(label)
    }
    starts = sum(label.startswith(_WORD_START) for label in labels)
    continuations = sum(label.startswith("##") and len(label) > 2 for label in labels)
    marks = ("<space>", " ") if starts > 1 else ("|", "<space>", _WORD_START, " ")
    space = next((mark for mark in marks if mark in labels), None)
    is_words = space is None and not starts and any(len(text) > 1 for text in written.values())
    if is_words or continuations > starts:
        return {
            column: text[2:] if text.startswith("##") else f" {text}"
            for column, text in written.items()
        }
    return {column: " " if label == space else _piece(label) for column, label in written.items()}


def _piece(label: str) -> str:
    if not BYTE_PIECE.fullmatch(label):
        return label.replace(_WORD_START, " ")
    byte = int(label[3:5], 16)
    return " " if byte <= ord(" ") else bytes([byte]).decode(errors="surrogateescape")
