"""From a table with a word or region on each row to the texts that were read."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

from jaxlm.errors import FileError, Place, log
from jaxlm.text.datasets.word_columns import Layout
from jaxlm.text.records.cells import Converted, cell_text, field_text
from jaxlm.text.records.columns import fold
from jaxlm.text.records.reader import Reader, Record
from jaxlm.text.records.sources import Source, sound_records, with_named_row
from jaxlm.text.tokenizers.rules import as_spoken
from jaxlm.text.tokenizers.spacing import spaced_as_in, spaced_by_rule

Text = tuple[str, ...]  # Its words or regions, each with any space that was typed before it.
Row = dict[str, str]  # Cells, by their columns' names.


@dataclasses.dataclass(slots=True)
class _Word:
    """One position of a text. Several rows may have it, as for several participants."""

    text: str
    sentence: str
    cells: Row  # Of the first of those rows.
    place: tuple[int, int] | None = None  # As in `WordRows.places`.


@dataclasses.dataclass
class _Group:
    """The rows that have the same values in the `by` columns."""

    place: Place
    name: str
    reader: str
    words: dict[int, _Word] = dataclasses.field(default_factory=dict)  # By position.

    def rows(self) -> list[Row]:
        return [word.cells for word in self.words.values()]

    def sentence(self) -> str:
        """A story may have each row's own sentence beside it."""
        in_order = (self.words[position].sentence for position in sorted(self.words))
        return "".join(spaced_by_rule([text for text, _ in itertools.groupby(in_order)]))


class WordRows:
    """Row i of the table is part `places[i][1]` of `texts[places[i][0]]`, or has no words.

    `origins` has the place of each text's first row.
    """

    def __init__(self, source: Source, layout: Layout) -> None:
        self._layout = layout
        self._groups: dict[tuple[str, ...], _Group] = {}
        others = [*layout.by, *(name or layout.by[0] for name in layout[2:])]
        source.data = source.data.replace(text_column=layout.text, label_column=",".join(others))
        rows = [
            self._add(table, record, len(others))
            for table in source.readers()
            for record in sound_records(table)
        ]
        self._report(source.name, rows)
        numbers: dict[Text, int] = {}
        self.origins: list[Place] = []
        self._misfits: list[Place] = []
        ends = {max(group.words) for group in self._groups.values()}
        for group in self._groups.values():
            text, first = self._text_of(group, ends)
            if text not in numbers:
                numbers[text] = len(numbers)
                self.origins.append(group.place)
            for position, word in group.words.items():
                word.place = (numbers[text], position - first) if word.text else None
        if not layout.order:
            _refuse_restarts(list(self._groups.values()), layout.text)
        if self._misfits:
            log.warning(
                f"Warning: {self._misfits[0]}: the rows do not spell out the column "
                f"{layout.sentence}, so they are spaced by rule ({len(self._misfits):,} in all)."
            )
        self.texts = list(numbers)
        self.places = [word.place if word else None for word in rows]

    def _add(self, table: Reader, record: Record, width: int) -> _Word | None:
        if isinstance(record.fields[0], Converted):
            raise FileError(record.place, record.fields[0].problem)
        word = field_text(record.fields[0]).strip()
        if not word and not any(record.labels):
            return None
        key = record.labels[:-3]
        if len(record.labels) != width or not all(key):
            by = ", ".join(self._layout.by)
            raise FileError(record.place, f"expected one value in {by}; give each row its own")
        typed_position, sentence, reader = record.labels[-3:]
        group = self._groups.get(key)
        if group is None:
            name = ", ".join(map(" ".join, zip(self._layout.by, key, strict=True)))[:80]
            group = self._groups[key] = _Group(record.place, name, reader)
        if self._layout.order:
            position = _position(typed_position, record.place)
        elif self._layout.reader and reader != group.reader:
            raise FileError(
                record.place,
                f"{group.name} has rows of several readers; "
                f"add {self._layout.reader} to --by, or name the positions with --order",
            )
        else:
            position = len(group.words)
        if position not in group.words:
            group.words[position] = _Word(word, sentence, _cells(table, record))
        elif group.words[position].text != word:
            raise FileError(
                record.place,
                f"position {position} repeats in {group.name}, with another word; "
                f"add {_telling(group.rows(), _cells(table, record))} to --by",
            )
        return group.words[position]

    def _report(self, name: str, rows: list[_Word | None]) -> None:
        if not self._groups:
            raise FileError(name, "has no rows; give a table with a word on each")
        words = list(filter(None, rows))
        repeats = len(words) - sum(len(group.words) for group in self._groups.values())
        if repeats:
            log.warning(
                f"Positions repeat in {repeats:,} rows, with the same words, as for several "
                "participants. Each text is read once."
            )
        blank = sum(not word.text for word in words)
        if blank:
            log.warning(f"Warning: {blank:,} rows of {name} have no word, and get no values.")

    def _text_of(self, group: _Group, ends: set[int]) -> tuple[Text, int]:
        """Its words, and the position of the first. Positions may run on from another's `ends`."""
        words = {position: word.text for position, word in group.words.items()}
        if not self._layout.order:
            text = tuple(words.values())
            if _is_repeated(text):
                raise FileError(
                    group.place,
                    f"{group.name} repeats its words, as for several participants; "
                    "add their column to --by, or name the positions with --order",
                )
            return self._spaced(group, text), 0
        whole = dict(enumerate(group.sentence().split())) if self._layout.sentence else {}
        for first in 1, 0:
            own = {position - first: word for position, word in words.items()}
            if all(_is_same(word, whole.get(index)) for index, word in own.items()):
                every = (whole | own).values()
                return tuple(word and " " * bool(at) + word for at, word in enumerate(every)), first
        first = min(words)
        least = first if first <= 1 or first - 1 in ends else first - 1
        wanted = range(least, least + len(words))
        missing = next((position for position in wanted if position not in words), None)
        if missing is not None:
            raise FileError(
                group.place,
                f"{group.name} has a gap at position {missing}, so the context is not known; "
                "add the missing rows, or a column called sentence that has the whole text",
            )
        return self._spaced(group, [words[position] for position in wanted]), first

    def _spaced(self, group: _Group, words: Sequence[str]) -> Text:
        sentence = group.sentence() if self._layout.sentence else ""
        parts = spaced_as_in(sentence, words)
        # A column of that name may hold only the sentence's number.
        if parts is None and words[0] and spaced_as_in(sentence, words[:1]):
            self._misfits.append(group.place)
        return tuple(parts or spaced_by_rule(words))


def _cells(table: Reader, record: Record) -> Row:
    row = with_named_row(table, record).row or {}
    return {str(name): cell_text(cell) for name, cell in row.items()}


def _refuse_restarts(groups: list[_Group], words_column: str) -> None:
    """A column that counts the rows and then starts again shows that a group is several texts."""
    for column in groups[0].words[0].cells:
        if fold(column) == fold(words_column):
            continue
        restarts = [_restarts([row.get(column, "") for row in g.rows()]) for g in groups]
        found = [(group, places) for group, places in zip(groups, restarts, strict=True) if places]
        steps = sum(len(group.words) - 1 for group in groups)
        # A flag of 0 or 1 goes back to its start as often as it rises.
        if None in restarts or not found or 2 * sum(len(some) for _, some in found) >= steps:
            continue
        group, (place, *_) = found[0]
        rows = group.rows()
        raise FileError(
            group.place,
            f"the positions in {column} start again within {group.name}; "
            f"add {_telling(rows[:place], rows[place])} to --by, "
            "or name a column of positions that run on with --order",
        )


def _restarts(cells: list[str]) -> list[int] | None:
    """Where a count goes back to its first number. None if the cells are not such a count."""
    try:
        numbers = [int(cell.removesuffix(".0")) for cell in cells]
    except ValueError:
        return None
    breaks = [at for at in range(1, len(numbers)) if numbers[at] != numbers[at - 1] + 1]
    return breaks if all(numbers[at] == numbers[0] for at in breaks) else None


def _telling(earlier: list[Row], row: Row) -> str:
    """The columns that had one value in the earlier rows, and have another in this one."""
    values = {name: {before.get(name) for before in earlier} for name in row}
    changed = [name for name, seen in values.items() if len(seen) == 1 and row[name] not in seen]
    return " or ".join(changed[:5]) or "the column that tells the texts apart, such as a condition,"


def _position(cell: str, place: Place) -> int:
    try:
        return int(cell.removesuffix(".0"))
    except ValueError:
        raise FileError(
            place, f"the position {cell[:20]!r} is not a whole number; correct it, or set --order"
        ) from None


def _is_same(word: str, other: str | None) -> bool:
    if other is None:
        return False
    return word == other or as_spoken(word).split() == as_spoken(other).split()


def _is_repeated(text: Text) -> bool:
    """Whether it is several copies of a text, one after another or word by word."""
    runs = [len(list(run)) for _, run in itertools.groupby(text)]
    joined = "".join(f"{word}\n" for word in text)
    comes_again = (joined + joined).find(joined, 1) < len(joined)
    return len(runs) > 1 and (comes_again or math.gcd(*runs) > 1)
