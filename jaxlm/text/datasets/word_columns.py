"""Which columns of a table of words hold the words, their positions and their texts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jaxlm.errors import FileError
from jaxlm.text.records.columns import Columns
from jaxlm.text.records.reader import Record
from jaxlm.text.records.sources import Source

# The usual names of columns.
_WORDS = ("word", "words", "region", "token", "ia_label", "segment")
_POSITIONS = {"position", "word_position", "word_number", "word_num", "wordnum", "wnum"}
_POSITIONS |= {"word_index", "word_order", "region_number", "zone", "ia_id"}
_SENTENCES = ("sentence", "full_sentence", "story", "stimulus")
_READERS = ("participant", "participant_id", "subject", "subject_id", "subj", "workerid")
_WHOLE_NUMBER = re.compile(r"\d{1,12}(\.0)?")


class Layout(NamedTuple):
    """The columns, by name."""

    text: str
    by: list[str]
    order: str | None
    sentence: str | None  # It has the whole text: its spaces, and the words that have no row.
    reader: str | None


def find_layout(source: Source, by: list[str], order: str | None, text: str | None) -> Layout:
    columns = source.columns([*by, text or "", *_WORDS])
    if columns is None:
        raise FileError(source.name, "has no rows; give a table with a word on each")
    groups = [columns.find("by", name) for name in by]
    taken = [*groups, columns.find("order", order)] if order else groups
    if text:
        words = columns.find("text_column", text)
    else:
        is_named = columns.called(*_WORDS)
        kinds = [[is_named, columns.has_letters], [columns.called("text")], [is_named]]
        words = columns.guess("text_column", "words", kinds, taken)

    def first_of(names: Sequence[str], used: Sequence[int]) -> str | None:
        return next(
            (name for name in names if columns.fitting([[columns.called(name)]], used)), None
        )

    sentence = first_of(_SENTENCES, [words])
    layout = Layout(columns.setting_for(words), by, order, sentence, first_of(_READERS, groups))
    if order:
        return layout
    taken = [*taken, words]
    fits = columns.fitting([[columns.called(*_POSITIONS)]], taken)
    fits = fits or _numbering_columns(source, columns, layout, taken)
    if not fits:
        return layout
    positions = columns.guess("order", "positions", [[fits.__contains__]])
    return layout._replace(order=columns.setting_for(positions))


def _numbering_columns(
    source: Source, columns: Columns, layout: Layout, taken: list[int]
) -> list[int]:
    """Those that number each text's rows, one for each order that they give.

    There are none if they all agree with the order of the rows.
    """

    def has_whole_numbers(column: int) -> bool:
        return all(map(_WHOLE_NUMBER.fullmatch, columns.texts(column)))

    candidates = columns.fitting([[columns.texts, has_whole_numbers]], taken)
    if not candidates:
        return []
    labels = ",".join([*layout.by, *map(str, candidates)])
    source.data = source.data.replace(text_column=layout.text, label_column=labels)
    texts = defaultdict(list)
    for record in source.records():
        texts[record.labels[: len(layout.by)]].append(record)
    by_order: dict[tuple[str, ...], int] = {}
    is_in_order = True
    for index, column in enumerate(candidates, len(layout.by)):
        numbered = [_by_number(records, index) for records in texts.values()]
        # A flag has only two values.
        if all(numbered) and any(len(words) > 2 for words in numbered):
            order = tuple(words[number] for words in numbered for number in sorted(words))
            by_order.setdefault(order, column)
            is_in_order = is_in_order and all(list(words) == sorted(words) for words in numbered)
    return [] if is_in_order else list(by_order.values())


def _by_number(records: list[Record], index: int) -> dict[int, str]:
    """A text's words, by one of their labels.

    Nothing if two words share a number, or if most numbers between the ends are missing.
    """
    words: dict[int, str] = {}
    for record in records:
        cell = record.labels[index] if index < len(record.labels) else ""
        if not _WHOLE_NUMBER.fullmatch(cell):
            return {}
        if words.setdefault(int(float(cell)), record.text) != record.text:
            return {}
    return words if max(words) - min(words) < 2 * len(words) else {}
