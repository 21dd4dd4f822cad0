"""The values of a JSON Lines file, or of a file that is one JSON array, a few at a time."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator

from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, Place
from jaxlm.text.records.cells import chat_text
from jaxlm.text.records.columns import Columns
from jaxlm.text.records.decoding import MAX_FIELD, Row, Text
from jaxlm.text.records.reader import ReadingNotes
from jaxlm.text.records.tables import Objects

_DECODER = json.JSONDecoder(strict=False)
_AS_SPELT = json.JSONDecoder(strict=False, parse_float=str)  # The label 1.10 is not 1.1.
_SPACE = re.compile(r"\s*")
_AFTER_ITEM = re.compile(r"\s*([,\]])")
_ADVICE = "write one whole object on each line, or one array of objects"


def json_reader(text: Text, data: DataSettings, notes: ReadingNotes) -> Objects:
    name = str(text.file)
    is_array = _is_array(text.head.strip(), text.file.name)
    rows = text.lines()
    if is_array:
        items = _array_items(name, filter(None, text.chunks()))
        rows = ((number, item, item) for number, item in enumerate(items, 1))
    unit = "item" if is_array else "line"
    decoder = _DECODER if data.label_column is None else _AS_SPELT
    values = text.checked(_values(rows, decoder, name, unit), unit)
    reader = Objects(name, values, data, notes, text, unit)
    reader.is_array = is_array
    if text.file.name.endswith(".json") and not is_array and _has_whole_columns(reader.columns):
        raise FileError(name, f"is one object that holds whole columns or lists; {_ADVICE}")
    return reader


def _has_whole_columns(columns: Columns | None) -> bool:
    """As pandas writes a table by default, and as some services wrap their rows."""
    if columns is None or any(len(cells) > 1 for cells in columns.cells):
        return False
    values = [
        cells[0]
        for name, cells in zip(columns.names, columns.cells, strict=True)
        if "." not in name
    ]
    are_numbered = [isinstance(value, dict) and all(map(str.isdecimal, value)) for value in values]
    are_lists = [isinstance(value, list) and not chat_text(value) for value in values]
    return all(are_numbered) or all(are_lists)


def _is_array(head: str, name: str) -> bool:
    """A line of JSON Lines may be a list too, but only of tokens, and it ends with the list."""
    first, more, _ = head.partition("\n")
    if not head.startswith("["):
        return False
    if re.match(r"\[\s*[{\[]", head) or (more and not re.search(r"\]\s*$", first)):
        return True
    return not more and name.endswith(".json") and bool(re.match(r'\[\s*["\]]', head))


def _values(rows: Iterable[Row], decoder: json.JSONDecoder, name: str, unit: str) -> Iterator[Row]:
    for number, line, stored in rows:
        try:
            value = decoder.decode(line) if line.strip() else ...
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "nested too deeply, or a huge number")
            value = FileError(Place(name, number, unit), f"not JSON ({reason}); {_ADVICE}")
        yield number, value, stored


def _array_items(name: str, chunks: Iterator[str]) -> Iterator[str]:
    """Only the current item and the rest of its chunk are held."""
    text = next(chunks)
    line = 1
    mark = "["
    at = text.index("[") + 1

    def fault(position: int, problem: str) -> FileError:
        return FileError(Place(name, line + text.count("\n", 0, position)), f"{problem}; {_ADVICE}")

    while mark != "]":
        at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        try:
            end = at if text.startswith("]", at) else _DECODER.raw_decode(text, at)[1]
            after = _AFTER_ITEM.match(text, end)
            if not after:
                raise json.JSONDecodeError("Expecting ',' or ']'", "", end)
        except json.JSONDecodeError as error:  # Or the item goes on in the next chunk.
            is_too_long = len(text) - at > MAX_FIELD
            if is_too_long or (more := next(chunks, None)) is None:
                problem = f"not JSON ({error.msg})"
                problem += f", or an item of over {MAX_FIELD:,} characters" if is_too_long else ""
                raise fault(min(error.pos, len(text.rstrip())), problem) from None
            line += text.count("\n", 0, at)
            text = text[at:] + more
            at = 0
            continue
        except (ValueError, RecursionError):
            raise fault(at, "not JSON (nested too deeply, or a huge number)") from None
        if end > at:
            yield text[at:end]
        at = after.end()
        mark = after[1]
    if any(rest.replace("\x1a", "").strip() for rest in itertools.chain([text[at:]], chunks)):
        raise fault(at, "there is more after the array's end")
