"""Which of a table's columns to read: those that were named, or else the only one that fits."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.records.cells import cell_text, chat_text, is_sequence
from jaxlm.text.records.decoding import normalise
from jaxlm.text.records.reader import ReadingNotes

TEXT_NAMES = ("text", "texts", "sentence", "transcript", "transcription", "content", "body")
TOKEN_NAMES = ("tokens", "input_ids")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "cats", "accept")
NUMBER = re.compile(r"[-+]?[\d.,]+")
# As the text column: the one called source, or else the first of two, or else any text.
ANY_SOURCE = ",,"
ANY_PAIR = ","  # As the text column: the two called source and target, or else the only two.
ANY_LABEL = ","  # As the label column: the one that fits.
_LETTER = re.compile(r"(?!(?<=\d)[eE][-+]?\d)[^\W\d_]")  # Not the one in 1e-5.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")

Test = Callable[[int], Any]  # Of a column, by its number.


class NoColumn(FileError):
    """A table or a record lacks the text column."""


class NoLabels(FileError):
    """Text that should have labels has none."""


@functools.lru_cache(1024)
def fold(name: Any) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_-]+", "_", normalise(cell_text(name)).strip().casefold())


def _items(setting: str | None) -> list[str]:
    return [item.strip() for item in (setting or "").split(",") if item.strip()]


def column_names(setting: str | None) -> set[str]:
    """The columns that a setting gives by name rather than by number."""
    return {fold(item) for item in _items(setting) if not item.isdecimal()}


class Columns:
    """A table's columns, each with its cells in the first rows."""

    def __init__(
        self, place: Place, names: Sequence[str], cells: Sequence[list[Any]], notes: ReadingNotes
    ) -> None:
        """A table with no header has blank `names`."""
        self.place = place
        self.names = names
        self.cells = cells
        self.notes = notes
        self.folded = list(map(fold, names))

    def setting_for(self, column: int) -> str:
        """What would find it again."""
        name = self.names[column].strip()
        is_usable = "," not in name and not name.isdecimal() and self.folded.count(fold(name)) == 1
        return name if name and is_usable else str(column)

    def listed(self, columns: Sequence[int] = ()) -> str:
        shown = (columns or range(len(self.names)))[:30]
        names = (repr(self.names[at][:30]) if self.names[at] else str(at) for at in shown)
        return ", ".join(names) + ("" if any(self.names) else " (there is no header row)")

    def _fault(self, key: str, problem: str, candidates: Sequence[int] = ()) -> FileError:
        kind = NoLabels if key == "label_column" and not candidates else NoColumn
        advice = f"set {self.notes.setting(key)} to one of {self.listed(candidates)}"
        return kind(self.place, f"{problem}; {self.notes.fixed_advice or advice}")

    def find(self, key: str, item: str) -> int:
        """The column that the setting `key` gives by its name or number."""
        if item.isdecimal() and int(item) < len(self.names):
            return int(item)
        if self.folded.count(fold(item)) > 1:
            advice = f"give {self.notes.setting(key)} as a number, counting from 0"
            raise FileError(
                self.place, f"two columns are called {item}; {self.notes.fixed_advice or advice}"
            )
        if fold(item) not in self.folded:
            raise self._fault(key, f"there is no column {item}")
        return self.folded.index(fold(item))

    def fitting(self, kinds: Sequence[Sequence[Test]], taken: Collection[int] = ()) -> list[int]:
        """The columns of the first kind that has any. A column of a kind passes all its tests."""
        free = [column for column in range(len(self.names)) if column not in taken]
        fits = ([at for at in free if all(test(at) for test in tests)] for tests in kinds)
        return next(filter(None, fits), [])

    def guess(
        self, key: str, what: str, kinds: Sequence[Sequence[Test]], taken: Collection[int] = ()
    ) -> int:
        """The one rule: use the only column that fits and say so, or else refuse."""
        fits = self.fitting(kinds, taken)
        if len(fits) != 1:
            raise self._fault(key, f"it is not clear which column holds the {what}", fits)
        is_plain = fits == self.fitting(kinds[:1], taken)
        self.notes.remark(f"{what} from column {self.listed(fits)}", is_plain)
        return fits[0]

    def called(self, *names: str) -> Test:
        return lambda column: self.folded[column] in names

    def texts(self, column: int) -> list[str]:
        """Its cells that are not blank, as text. Any other nested value counts as blank."""
        texts = (_as_text(cell).strip() for cell in self.cells[column])
        return list(filter(None, texts))

    def has_letters(self, column: int) -> bool:
        """Numbers, vectors, dates and booleans have none."""
        return any(map(_LETTER.search, self.texts(column)))

    def varies(self, column: int) -> bool:
        texts = self.texts(column)
        return len(texts) == 1 or len(set(texts)) > 1

    def repeats(self, column: int) -> bool:
        texts = self.texts(column)
        return len(set(texts)) <= len(texts) / 2

    def has_phrases(self, column: int) -> bool:
        """Whether at least half its cells have several words."""
        texts = self.texts(column)
        return 2 * sum(word_count(text) > 1 for text in texts) >= len(texts)

    def guess_text(self, usual: Sequence[str] = TEXT_NAMES, taken: Collection[int] = ()) -> int:
        def has_strings(column: int) -> bool:
            cells = self.cells[column]
            values = (cell[0] if is_sequence(cell) and len(cell) else cell for cell in cells)
            return all(value is None or isinstance(value, str) for value in values)

        def has_one_row(column: int) -> bool:
            return len(self.cells[column]) == 1

        is_text: list[Test] = [self.has_letters, self.varies]
        kinds: list[list[Test]] = [
            [self.called(*usual), *is_text],
            [self.called(*usual), has_strings, has_one_row],
            [self.called(*TOKEN_NAMES), *is_text],
            [*is_text, self.has_phrases, lambda column: not self.repeats(column)],
            [*is_text, self.has_phrases],
            # A shard may begin with copies of one text, or with none.
            [self.called(*usual), has_strings],
            is_text,
        ]
        return self.guess("text_column", "text", kinds, taken)

    def choose(self, data: DataSettings) -> tuple[list[int], list[int]]:
        """The text columns, and any label columns that are asked for. Any weights come last."""
        weights = [self.find("weight_column", data.weight_column)] if data.weight_column else []
        labels = [self.find("label_column", item) for item in _items(data.label_column)]
        texts = [self.find("text_column", item) for item in _items(self._text_setting(data))]
        if not texts:
            taken = labels or self.fitting([[self.called(*LABEL_NAMES)]])
            texts = [self.guess_text(taken=taken + weights)]
        if data.label_column == ANY_LABEL:
            named = self.called(*LABEL_NAMES)
            kinds: list[list[Test]] = [[named, self.varies], [named]]
            kinds += [[self.varies, self.repeats], [self.texts]]
            labels = [self.guess("label_column", "labels", kinds, texts + weights)]
        self.notes.text_columns = list(map(self.setting_for, texts))
        self.notes.label_columns = list(map(self.setting_for, labels))
        return texts, labels + weights

    def _text_setting(self, data: DataSettings) -> str | None:
        """A translator's columns, and ready ids, are known by their names or places alone."""
        if data.text_column == ANY_SOURCE:
            if "source" in self.folded and "text" not in self.folded:
                return "source"
            has_usual_names = any(self.names) and {"id", "", *TEXT_NAMES} & set(self.folded)
            is_pair = len(self.names) == 2 and not has_usual_names
            return "0" if is_pair and any(map(word_count, self.texts(0))) else None
        if data.text_column == ANY_PAIR:
            if {"source", "target"} <= set(self.folded):
                return "source,target"
            if len(self.names) != 2:
                raise FileError(
                    self.place,
                    "it is not clear which columns are the source and target; "
                    f"set {self.notes.setting('text_column')} to two of {self.listed()}",
                )
            return "0,1"
        if data.tokenizer == "ids" and not data.text_column:
            usual = [name for name in (*TOKEN_NAMES[::-1], *TEXT_NAMES) if name in self.folded]
            return usual[0] if usual else None
        return data.text_column


def _as_text(cell: Any) -> str:
    if isinstance(cell, Mapping):
        return ""
    if isinstance(cell, bool):
        return str(int(cell))
    if is_sequence(cell):
        return chat_text(cell) or " ".join(map(_as_text, cell[:100]))
    return cell_text(cell)[:1000]


def word_count(text: str) -> int:
    """About the number of words, allowing for scripts that have no spaces. A number is not text."""
    return 0 if NUMBER.fullmatch(text) else len(text.split()) + len(_UNSPACED.findall(text))
