"""Word vectors as word2vec, gensim, fastText (.vec) and GloVe write them.

A file starts with `words dimensions`, except GloVe's. Then each word is followed by a space and its
numbers, as text or as little-endian float32. White space ends a word there, so inside one it is
written as Unicode's picture of it, such as ␠.
"""

import codecs
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import FileError, Place

FORMATS = ("word2vec", "word2vec-binary")
_PLAIN = " \t\n\r\v\f"
_PICTURES = "\u2420\u2409\u240a\u240d\u240b\u240c"
_ESCAPE = str.maketrans(_PLAIN, _PICTURES)
_UNESCAPE = str.maketrans(_PICTURES, _PLAIN)
_HEADER = re.compile(rb"\s*(\d+)\s+(\d+)\s*")
_DECIMAL = re.compile(rb"[-+]?\d*\.\d+(e[-+]?\d+)?")
_LONGEST_LINE = 2**22
_LONGEST_WORD = 2**16
_MOST_DIMENSIONS = 2**16


class Vectors(NamedTuple):
    words: Sequence[str]
    table: np.ndarray
    remarks: Sequence[str] = ()  # What the reader mended or left out.


def to_word2vec(vectors: Vectors, binary: bool) -> Iterator[bytes]:
    count, size = vectors.table.shape
    yield f"{count} {size}\n".encode()
    numbers = b" ".join([b"%.9g"] * size)  # Nine digits give the same float32 back.
    for word, row in zip(vectors.words, vectors.table.astype("<f4", copy=False), strict=True):
        values = row.tobytes() if binary else numbers % tuple(row.tolist())
        yield b"%s %s\n" % (word.translate(_ESCAPE).encode(), values)


def read_word2vec(name: str, stream: Any) -> Vectors:
    """The form is told from the content.

    Of a word that is listed twice, the first vector is kept.
    """
    if stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        stream = io.BytesIO(stream.read().decode("utf-16", "replace").encode())
    first = stream.readline(_LONGEST_LINE).removeprefix(codecs.BOM_UTF8)
    if b"\r" in first.rstrip() and not first.endswith(b"\n"):  # Lines that end in CR alone.
        stream = io.BytesIO((first + stream.read()).replace(b"\r", b"\n"))
        first = stream.readline()
    header = _HEADER.fullmatch(first)
    last_numbers = itertools.takewhile(_is_number, first.split()[:0:-1])
    size = int(header[2]) if header else len(list(last_numbers))
    if not 0 < size <= _MOST_DIMENSIONS:
        raise FileError(
            Place(name, 1),
            "neither `words dimensions` nor a word and numbers; give word2vec or GloVe",
        )
    lines = iter(lambda: stream.readline(_LONGEST_LINE), b"")
    start = b"".join(itertools.islice(lines, 3)) if header else first
    if header and _is_binary(start, size):
        entries = _binary_entries(name, start, stream, size)
    else:
        every_line = itertools.chain(io.BytesIO(start), lines)
        entries = _text_entries(name, enumerate(every_line, 1 + bool(header)), size)

    words: dict[str, None] = {}
    values = bytearray()
    count = 0
    garbled = 0
    for place, spelling, row in entries:
        count += 1
        if not np.isfinite(row).all():
            raise FileError(
                place, "a value is not a finite number; remove that word, or copy the file again"
            )
        word = spelling.decode(errors="backslashreplace")
        garbled += word.encode() != spelling
        plain = word.translate(_UNESCAPE)
        word = word if plain in words else plain
        if word not in words:
            words[word] = None
            values += row.data
    if not count or (header and count != int(header[1])):
        promised = f", but its first line says {int(header[1]):,}" if header else ""
        raise FileError(
            name,
            f"holds {count:,} words{promised}; copy the whole file again, or correct that line",
        )
    faults = {
        "words that are not UTF-8, kept with \\x escapes": garbled,
        "repeated words left out": count - len(words),
    }
    remarks = [f"{fault}: {number:,}" for fault, number in faults.items() if number]
    return Vectors(list(words), np.frombuffer(values, "<f4").reshape(-1, size), remarks)


def _is_number(text: bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _is_binary(start: bytes, size: int) -> bool:
    """Text has numbers after its first word. Raw floats all but never read as any."""
    fields = start.lstrip().partition(b"\n")[0].split()
    return not (len(fields) > min(size, 2) and all(map(_is_number, fields[-min(size, 2) :])))


def _text_entries(
    name: str, lines: Iterable[tuple[int, bytes]], size: int
) -> Iterator[tuple[Place, bytes, np.ndarray]]:
    for number, line in lines:
        fields = line.rsplit(None, size)
        if not fields:
            continue
        if len(fields) == size and line.startswith(b" "):  # The word is itself a space.
            fields.insert(0, b" ")
        try:
            word = fields[0]
            row = np.array(fields[1:], "<f4")
            if len(row) != size or (b" " in word and _DECIMAL.fullmatch(word.rpartition(b" ")[2])):
                raise ValueError
        except ValueError:
            raise FileError(
                Place(name, number), f"not a word and {size} numbers; correct it, or remove it"
            ) from None
        yield Place(name, number), word, row


def _binary_entries(
    name: str, held: bytes, stream: Any, size: int
) -> Iterator[tuple[Place, bytes, np.ndarray]]:
    at = 0
    most = _LONGEST_WORD + 4 * size
    for number in itertools.count(1):
        if len(held) - at <= most:
            held = held[at:] + stream.read(4 * most)
            at = 0
        gap = held.find(b" ", at, at + _LONGEST_WORD)
        if gap < 0 and not held[at:].strip():
            return
        if gap < 0 or gap + 4 * size >= len(held):
            raise FileError(
                Place(name, number, "word"),
                "cut short, or not binary word2vec; copy the whole file again, "
                "or save it as text if its words hold spaces",
            )
        yield (
            Place(name, number, "word"),
            held[at:gap].lstrip(b"\n"),
            np.frombuffer(held, "<f4", size, gap + 1),
        )
        at = gap + 1 + 4 * size
