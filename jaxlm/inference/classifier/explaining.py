"""Why a text got its label: what the label's log-odds lose when each word is deleted."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlm.text.records.reader import Record
from jaxlm.text.tokenizers.rules import UNSPACED

_WORD = re.compile(rf"{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern})\S)+")
_BRANCHES = 8  # A round deletes up to the square of this many stretches, each alone.


class _Word(NamedTuple):
    field: int
    span: slice  # Of its characters, or of a list of ready tokens.


def _find_words(record: Record) -> list[_Word]:
    words = []
    for number, field in enumerate(record.fields):
        if isinstance(field, str):
            words += [_Word(number, slice(*found.span())) for found in _WORD.finditer(field)]
        else:
            words += [_Word(number, slice(place, place + 1)) for place in range(len(field))]
    return words


def _without(record: Record, words: list[_Word]) -> Record:
    """The words follow each other."""
    fields = list(record.fields)
    for number in {word.field for word in words}:
        spans = [word.span for word in words if word.field == number]
        field = fields[number]
        fields[number] = field[: spans[0].start] + field[spans[-1].stop :]  # type: ignore[operator]
    return record._replace(fields=tuple(fields))


def word_effects(
    record: Record, log_odds: Callable[[list[Record]], np.ndarray]
) -> tuple[tuple[str, float], ...]:
    """Each word as typed, with its effect.

    In a long text, stretches are deleted first, and only those that matter most are divided again.
    So the time grows little faster than the length, and the others' words share their effect.
    """
    words = _find_words(record)
    effects = np.zeros(len(words))
    stretches = np.array_split(np.arange(len(words)), _BRANCHES**2)
    while stretches := [stretch for stretch in stretches if stretch.size]:
        shortened = [_without(record, words[part[0] : part[-1] + 1]) for part in stretches]
        whole, *others = log_odds([record, *shortened])
        longer = []
        for stretch, change in zip(stretches, whole - np.array(others), strict=True):
            effects[stretch] = change / stretch.size
            if stretch.size > 1:
                longer.append((abs(change), stretch))
        longer.sort(key=lambda found: -found[0])
        stretches = [
            part for _, stretch in longer[:_BRANCHES] for part in np.array_split(stretch, _BRANCHES)
        ]
    typed = (record.fields[word.field][word.span] for word in words)
    texts = [text if isinstance(text, str) else text[0] for text in typed]
    return tuple(zip(texts, effects.tolist(), strict=True))
