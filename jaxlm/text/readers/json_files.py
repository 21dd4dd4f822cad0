"""The values of a JSON Lines file, or of a file that is one JSON array, a few at a time."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from jaxlm.errors import FileError, Place
from jaxlm.text.readers.decoding import MAX_FIELD, exact_chunks, exact_lines, lines, text_chunks
from jaxlm.text.readers.records import ReadingNotes
from jaxlm.text.readers.streams import File

# Numbers keep their spelling.
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)
_SPACE = re.compile(r"\s*")
_AFTER_ITEM = re.compile(r"\s*([,\]])")
_ADVICE = "write one whole object on each line, or one array of objects"


def is_array(file: File, encoding: str) -> bool:
    """A line of JSON Lines may be a list too, but only of tokens, and it ends with the list."""
    with contextlib.closing(text_chunks(file, encoding)) as chunks:
        head = next(chunks, "").strip()
    first, more, _ = head.partition("\n")
    if not head.startswith("["):
        return False
    if re.match(r"\[\s*[{\[]", head) or (more and not re.search(r"\]\s*$", first)):
        return True
    return not more and file.name.endswith(".json") and bool(re.match(r'\[\s*["\]]', head))


def exact_texts(file: File, encoding: str) -> Iterator[str]:
    """Each line or item with no character changed, to be written back."""
    if not is_array(file, encoding):
        return (line for line, _ in exact_lines(file, encoding))
    return _array_items(str(file), filter(None, exact_chunks(file, encoding)))


def json_texts(file: File, encoding: str) -> Iterator[tuple[Place, str]]:
    """Each line or item, as it is written."""
    if is_array(file, encoding):
        items = _array_items(str(file), text_chunks(file, encoding))
        return ((Place(str(file), number, "item"), text) for number, text in enumerate(items, 1))
    return (
        (Place(str(file), number), line) for number, line in enumerate(lines(file, encoding), 1)
    )


def json_values(file: File, encoding: str, notes: ReadingNotes) -> Iterator[tuple[Place, Any]]:
    decoder = json.JSONDecoder(strict=False) if notes.keeps_rows else _DECODER
    for place, text in json_texts(file, encoding):
        if not text.strip():
            notes.skipped["empty rows"] += 1
            continue
        try:
            yield place, decoder.decode(text)
        except (ValueError, RecursionError) as error:
            raise FileError(
                place, f"not JSON ({getattr(error, 'msg', 'nested too deeply')}); {_ADVICE}"
            ) from None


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
        except RecursionError:
            raise fault(at, "not JSON (nested too deeply)") from None
        except json.JSONDecodeError as error:  # Or the item goes on in the next chunk.
            if len(text) - at > MAX_FIELD or (more := next(chunks, None)) is None:
                too_long = f", or an item of over {MAX_FIELD:,} characters" * (
                    len(text) - at > MAX_FIELD
                )
                raise fault(
                    min(error.pos, len(text.rstrip())), f"not JSON ({error.msg}){too_long}"
                ) from None
            text, line, at = text[at:] + more, line + text.count("\n", 0, at), 0
            continue
        if end > at:
            yield text[at:end]
        at = after.end()
        mark = after[1]
    if any(rest.replace("\x1a", "").strip() for rest in itertools.chain([text[at:]], chunks)):
        raise fault(at, "there is more after the array's end")
