"""From cells to classes: one label a text, a list, a label in each of several columns, or a 0/1
column each.
"""

import ast
import contextlib
import dataclasses
import functools
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.records.cells import chosen_classes
from jaxlm.text.records.decoding import normalise

_WHOLE = re.compile(r"([-+]?\d+)[.,](?!000$)0+")  # Three zeros may be a thousand.
_DECIMAL = re.compile(r"[-+]?\d+(,\d+)?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
_WEIGHT = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_MOST_WEIGHT = 10**9
_CODE = re.compile(r"0\d+")
_COMMON_FRACTIONS = {"0", "00", "25", "5", "50", "75"}
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_VALUE = rf"{_QUOTED}|[-+]?\d++(?:\.\d*+)?+|[Tt]rue|[Ff]alse"
# NumPy prints its own numbers and strings as calls.
_ITEM = re.compile(rf"np\.\w+\(({_VALUE})\)|({_VALUE})")
# It also prints arrays without commas.
_ITEMS = re.compile(rf"\s*+(?:(?:{_ITEM.pattern})(?:\s*+,\s*+|\s++|$))*+")
_NOT_A_LITERAL = ValueError, SyntaxError, TypeError, RecursionError
_BRACKETS = ("[]", "()", "{}")
Cells = tuple[str, ...]
_DELIMITERS = ",;|"
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "false", "no", "n", ""), False)


def plain_value(label: str) -> str:
    """The same for `1`, `1.0` and `1,0`, for `1.5` and `1,5`, and for `True` and `TRUE`."""
    whole = _WHOLE.fullmatch(label)
    if whole:
        return whole[1]
    if _DECIMAL.fullmatch(label):
        return label.replace(",", ".")
    return label.lower() if label.lower() in ("true", "false") else label


def other_spellings(labels: Collection[str]) -> dict[str, str]:
    """For each spelling of a value that has several, the shortest.

    Among codes such as `007`, nothing is a number.
    """
    if any(map(_CODE.fullmatch, labels)):
        return {}
    return _as_first_alike(sorted(labels, key=lambda label: (len(label), label)), plain_value)


def _as_first_alike(labels: Iterable[str], likeness: Callable[[str], str]) -> dict[str, str]:
    """For each label that has the same `likeness` as an earlier one, the first of those."""
    firsts: dict[str, str] = {}
    chosen = {label: firsts.setdefault(likeness(label), label) for label in labels}
    return {label: first for label, first in sorted(chosen.items()) if first != label}


def as_typed_alike(label: str) -> str:
    """The same for labels that differ only in case, width or a last full stop.

    One letter keeps its case.
    """
    plain = unicodedata.normalize("NFKC", label)
    word = plain.removesuffix(".")
    return word.casefold() if len(word) > 1 and any(map(str.isalpha, word)) else label


def may_be_decimals(cells: Collection[str]) -> bool:
    """Whether commas may be decimal points: what follows them is halves and quarters, or is no
    label elsewhere.
    """
    if not all(map(_DECIMAL.fullmatch, cells)):
        return False
    fractions = {cell.partition(",")[2] for cell in cells} - {""}
    return fractions <= _COMMON_FRACTIONS or not fractions <= {
        cell.partition(",")[0] for cell in cells
    }


def list_items(cell: str, bare: bool) -> list[str] | None:
    """The items of `['a', 'b']`, `["a"]`, `(1, 2)` or `['a' 'b']`, and with `bare` of `[a, b]`; or
    else None.
    """
    brackets = cell[:1] + cell[-1:]
    inside = cell[1:-1]
    if brackets not in _BRACKETS or (brackets == "()" and "," not in inside and inside):
        return None
    scores = _literal(cell) if brackets == "{}" and ":" in inside else None
    if isinstance(scores, dict) and (chosen := chosen_classes(scores)) is not None:
        return chosen
    if _ITEMS.fullmatch(inside):
        return [_unquoted(wrapped or plain) for wrapped, plain in _ITEM.findall(inside)]
    return [item.strip() for item in inside.split(",")] if bare and brackets == "[]" else None


def _literal(text: str) -> object:
    """A value that was written into a cell, by Python or as JSON. None if it is no such thing."""
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(*_NOT_A_LITERAL), warnings.catch_warnings(action="ignore"):
            return read(text)
    return None


def are_bare_lists(cells: Collection[str]) -> bool:
    """`[spam]` alone may be a class's name, but not beside `[spam, late]`."""
    return all(cell[0] + cell[-1] == "[]" for cell in cells) and any("," in cell for cell in cells)


def _unquoted(item: str) -> str:
    if item[0] not in "'\"":
        return item.removesuffix(".")
    text = _literal(item) if "\\" in item else None
    return (text if isinstance(text, str) else item[1:-1]).strip()


def is_matrix(rows: Mapping[Cells, Place], may_be_lists: bool, advice: str) -> bool:
    """Whether these distinct lists of labels are the rows of a 0/1 matrix.

    Other numbers in rows of one length are several targets, and are refused. If they `may_be_lists`
    of classes' numbers, that holds only where a row has a number twice, or a fraction.
    """
    values = {tuple(map(plain_value, row)): place for row, place in rows.items()}
    cells = {cell for row in values for cell in row}
    widths = set(map(len, values))
    if len(widths) != 1 or widths == {1}:
        return False
    if cells <= {"0", "1", "true", "false"}:
        return True
    if not all(map(_NUMBER.fullmatch, cells)):
        return False
    for row, place in values.items():
        if not may_be_lists or len(set(row)) < len(row) or not "".join(row).isdecimal():
            raise FileError(
                place,
                "the labels are a matrix of several targets, and a classifier learns one; "
                f"give one column, or a 0/1 matrix, or if these are classes' numbers, {advice}",
            )
    return False


@dataclasses.dataclass(frozen=True)
class Labels:
    """All that it takes to read new rows as training did."""

    multiple: bool
    delimiter: str  # Between the labels of one cell; empty if a cell is never split.
    text_columns: list[str]
    # If there are several, each is a class and its cells are 0 or 1, unless `cells_name`.
    label_columns: list[str]
    # As the user spelt them, from most to least common.
    names: list[str] = dataclasses.field(default_factory=list)
    counts: list[int] = dataclasses.field(default_factory=list)  # Training rows with each.
    cells_name: bool = False  # Each cell of several label columns names a label.
    lists: bool = False  # A cell such as ['a', 'b'] is a list.
    bare_lists: bool = False  # So is [a, b].
    # The class of `1.0`, where there is also `1`.
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)
    # If a cell is a row of a 0/1 matrix, its length. Each class is called by its place, from 0.
    matrix_width: int = 0

    @classmethod
    def guess(
        cls, rows: Mapping[Cells, Place], texts: list[str], labels: list[str], data: DataSettings
    ) -> "Labels":
        """The layout alone, from the distinct rows.

        The classes are added once the training rows are known.
        """
        cells = {cell: place for row, place in reversed(list(rows.items())) for cell in row if cell}
        bare = are_bare_lists(cells)
        lists = {cell: items for cell in cells if (items := list_items(cell, bare)) is not None}
        listed = {
            tuple(item for cell in row for item in lists.get(cell, [cell])): place
            for row, place in rows.items()
            if any(row)
        }
        may_be_matrix = len(labels) == 1 and data.multiple_labels is not False
        advice = "set data.multiple_labels=true"
        if may_be_matrix and is_matrix(listed, bool(data.multiple_labels), advice):
            width = len(next(iter(listed)))
            return cls(True, "", texts, labels, lists=True, bare_lists=True, matrix_width=width)
        several = any(len(items) > 1 for items in lists.values())
        keep_whole = data.multiple_labels is False and several
        full_rows = [row for row in rows if len(row) == len(labels)]
        cells_name = len(labels) > 1 and not _are_flags(full_rows)
        delimiter = data.label_delimiter
        if delimiter is None:
            others = {cell: place for cell, place in cells.items() if cell not in lists}
            is_split = data.multiple_labels is not False and (cells_name or len(labels) < 2)
            delimiter = _find_delimiter(set(others)) if is_split else ""
            if delimiter == "," and data.multiple_labels is None and may_be_decimals(others):
                raise _two_readings(others)
        multiple = data.multiple_labels
        if multiple is None:
            multiple = bool(delimiter) or several or any(len(row) > 1 for row in rows)
        layout = cls(multiple, delimiter, texts, labels, [], [], cells_name, not keep_whole, bare)
        found = (
            {label for cell in cells for label in layout._split(cell)}
            if cells_name or len(labels) < 2
            else ()
        )
        return dataclasses.replace(layout, spellings=other_spellings(found))

    def _split(self, cell: str) -> list[str]:
        if self.lists and (items := list_items(cell, self.bare_lists)) is not None:
            return items
        return [part.strip() for part in (cell.split(self.delimiter) if self.delimiter else [cell])]

    def parse(self, cells: Cells, place: Place) -> Cells | None:
        """A row's labels, or None if it is unlabelled."""
        if not any(cells):
            return None
        if self.matrix_width:
            flags = [_flag(item) for cell in cells for item in self._split(cell)]
            if len(flags) != self.matrix_width or None in flags:
                problem = f"expected a list of {self.matrix_width} zeros and ones, as in training"
                raise FileError(place, problem)
            found = [str(column) for column, is_set in enumerate(flags) if is_set]
        elif len(cells) == len(self.label_columns) > 1 and not self.cells_name:
            odd = [cell for cell in cells if _flag(cell) is None]
            if odd:
                raise FileError(
                    place,
                    f"{odd[0][:40]!r} is not 0 or 1; of several label columns, "
                    "either each is a class, or every cell names a label",
                )
            found = [
                name for name, cell in zip(self.label_columns, cells, strict=True) if _flag(cell)
            ]
        else:
            typed = (label for cell in cells for label in self._split(cell))
            found = [self.spellings.get(label, label) for label in typed]
            # An empty list is a missing label, but scores of 0 for every class are an answer.
            if not found:
                return () if self.multiple and cells[0].startswith("{") else None
        labels = tuple(dict.fromkeys(filter(None, found)))
        if len(labels) != 1 and not self.multiple:
            raise FileError(
                place, f"{len(labels)} labels where one is expected; set data.multiple_labels=true"
            )
        return labels

    def with_classes(self, rows: Sequence[Cells], name: str) -> "Labels":
        spellings = {normalise(label): label for row in reversed(rows) for label in row}
        counts = Counter(spellings[normalise(label)] for row in rows for label in row)
        if len(counts) < 2:
            only = f"only one class, {next(iter(counts))[:40]!r}" if counts else "no labels"
            raise FileError(
                name, f"has {only}; give rows of at least two classes, or check data.label_column"
            )
        check_are_labels(len(counts), rows, name)
        names = sorted(counts, key=lambda label: (-counts[label], label))
        return dataclasses.replace(self, names=names, counts=[counts[label] for label in names])

    def joining_spellings(self, rows: Sequence[Cells]) -> "Labels":
        """`Billing` and `billing.` become one class, spelt in the commoner way.

        `rows` are as `parse` gave them.
        """
        counts = Counter(label for row in rows for label in row)
        joined = _as_first_alike((label for label, _ in counts.most_common()), as_typed_alike)
        known = {label: joined.get(other, other) for label, other in self.spellings.items()}
        return dataclasses.replace(self, spellings=known | joined)

    def describe(self, unlabelled: int) -> Iterator[str]:
        """Lines for the log. `unlabelled` is the number of training texts with no label."""
        counted = zip(self.names[:6], self.counts, strict=False)
        common = ", ".join(f"{name[:30]!r} {count:,}" for name, count in counted)
        facts = [f"Classes: {len(self.names):,} ({common}{', …' * (len(self.names) > 6)})"]
        facts.append("several for a text" if self.multiple else "one for each text")
        if self.label_columns:
            facts.append(f"labels from column {', '.join(self.label_columns[:6])}")
        if self.delimiter:
            facts.append(f"split at {self.delimiter!r} (data.multiple_labels=false does not)")
        if unlabelled:
            facts.append(f"{unlabelled:,} unlabelled texts")
        yield "; ".join(facts) + "."
        if joined := [f"{typed!r} as {name!r}" for typed, name in self.spellings.items()]:
            yield f"{len(joined):,} other spellings count as their class: {', '.join(joined[:5])}."
        for group in self._look_alikes()[:5]:
            names = " and ".join(map(repr, group))
            yield f"Warning: {names} are separate classes; spell them alike to join them."

    def _look_alikes(self) -> list[list[str]]:
        """Groups of classes that may be one or several: letters in either case, or numbers such as
        1.1 and 1.10.
        """
        groups: dict[str, list[str]] = {}
        for name in self.names:
            short = re.sub(r"^([-+]?\d+\.\d*?)0+$", r"\1", name)
            groups.setdefault(
                unicodedata.normalize("NFKC", short).casefold().rstrip("."), []
            ).append(name)
        return [group for group in groups.values() if len(group) > 1]

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        """A class is found by its own spelling first, and otherwise by its value."""
        numbered = list(enumerate(map(normalise, self.names)))
        return {as_typed_alike(plain_value(name)): i for i, name in numbered[::-1]} | {
            name: i for i, name in numbered
        }

    def find(self, label: str) -> int | None:
        label = normalise(label)
        found = self._ids.get(label)
        return self._ids.get(as_typed_alike(plain_value(label))) if found is None else found


def check_are_labels(classes: int, rows: Sequence[Cells], name: str) -> None:
    """Refuse a column that has a new value in nearly every row."""
    if len(rows) >= 20 and classes > 0.8 * sum(map(len, rows)):
        raise FileError(
            name,
            f"has {classes:,} classes in {len(rows):,} rows, so these are hardly labels; "
            "check data.label_column and data.label_delimiter",
        )


def row_weight(cell: str, place: Place) -> float:
    """A number from 0 up, with a decimal point or a decimal comma."""
    if _THOUSANDS.fullmatch(cell):
        problem = f"the weight {cell!r} has a decimal comma or one for thousands"
        raise FileError(
            place, f"{problem}; write {cell.replace(',', '.')} or {cell.replace(',', '')}"
        )
    if not _WEIGHT.fullmatch(cell) or (weight := float(cell.replace(",", "."))) > _MOST_WEIGHT:
        shown = repr(cell[:40]) if cell else "blank"
        advice = f"give a number from 0 to {_MOST_WEIGHT:,}, such as 1 for a usual row"
        raise FileError(place, f"the weight is {shown}; {advice}")
    return weight


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(plain_value(cell).lower())


def _are_flags(rows: Sequence[Cells]) -> bool:
    """Whether several columns are meant to be 0 or 1, so that any other cell is a mistake and not a
    label's name.
    """
    columns = [[cell for cell in column if cell] for column in zip(*rows, strict=True)]
    if any(column and None not in map(_flag, column) for column in columns):
        return True
    # A row names a label only once, and a label's number has no fraction.
    numbers = [
        [plain_value(c) for c in row if _flag(c) is not None or re.fullmatch(r"[\d.]+", c)]
        for row in rows
    ]
    return any(
        "." in "".join(row) or len(set(filter(None, row))) < sum(map(bool, row)) for row in numbers
    )


def _two_readings(cells: Mapping[str, Place]) -> FileError:
    cell = min((cell for cell in cells if "," in cell), key=lambda cell: cells[cell].row or 0)
    first, _, second = cell.partition(",")
    return FileError(
        cells[cell],
        f"{cell!r} may be one class, a number with a decimal comma, or the two labels {first} and "
        f"{second}; set data.multiple_labels to false for the one, or to true for the two",
    )


def _find_delimiter(cells: set[str]) -> str:
    """A mark is a delimiter if the cells are mixtures: splitting there leaves no more distinct
    values than before.
    """
    for mark in _DELIMITERS:
        parts = {part.strip() for cell in cells for part in cell.split(mark)}
        if len(parts) < len(cells) + (parts <= cells) and any(mark in cell for cell in cells):
            return mark
    return ""
