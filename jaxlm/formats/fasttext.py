"""Word vectors in fastText's `.bin`.

All little-endian, it holds the settings, the words with their counts, the input table (the words'
own rows and then the n-grams') and the output table.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.errors import FileError
from jaxlm.formats.subwords import Subwords
from jaxlm.formats.word2vec import Vectors

FORMAT = "fasttext"
MAGIC = struct.pack("<i", 793712314)
_VERSIONS = (11, 12)
_CBOW, _SKIP_GRAM, _SUPERVISED = 1, 2, 3
_NEGATIVE_SAMPLING, _SOFTMAX = 2, 3
_BLOCK = 2**20
_LONGEST_WORD = 2**20


class _Header(NamedTuple):
    magic: bytes
    version: int
    size: int
    window: int
    epochs: int
    min_count: int
    negatives: int
    word_ngrams: int
    loss: int
    model: int
    buckets: int
    shortest: int
    longest: int
    rate_updates: int
    subsample: float
    entries: int  # The words, and then any labels.
    words: int
    labels: int
    tokens: int
    pruned: int  # -1 unless quantising has left out some n-grams.


_HEADER = struct.Struct("<4s13id3i2q")
_ENTRY = struct.Struct("<qb")  # After a word's text: its count, and whether it is a label.
_TABLE = struct.Struct("<?2q")  # Whether it is quantised, and its shape.


class Recipe(NamedTuple):
    """How the vectors were trained, by the names of jaxlm's keys."""

    objective: str
    window: int
    negatives: int
    subsample: float
    epochs: int
    min_count: int


class FastTextModel(NamedTuple):
    words: Sequence[str]
    counts: np.ndarray
    own: np.ndarray
    subwords: Subwords | None
    output: np.ndarray | None  # None if its rows are not the words', as in a hierarchical softmax.
    recipe: Recipe
    remarks: Sequence[str] = ()

    def vectors(self) -> Vectors:
        table = self.subwords.vectors(self.words, self.own) if self.subwords else self.own
        return Vectors(self.words, table, self.remarks)


def to_fasttext(model: FastTextModel) -> Iterator[bytes]:
    count, size = model.own.shape
    recipe = model.recipe
    subwords = model.subwords or Subwords(0, 0, model.own[:0])
    counts = np.maximum(model.counts, 1).astype(np.int64)
    header = _Header(
        magic=MAGIC,
        version=_VERSIONS[-1],
        size=size,
        window=recipe.window,
        epochs=recipe.epochs,
        min_count=recipe.min_count,
        negatives=recipe.negatives,
        word_ngrams=1,
        loss=_SOFTMAX if recipe.objective == "softmax" else _NEGATIVE_SAMPLING,
        model=_SKIP_GRAM if recipe.objective == "skipgram" else _CBOW,
        buckets=len(subwords.table),
        shortest=subwords.shortest,
        longest=subwords.longest,
        rate_updates=100,
        subsample=recipe.subsample,
        entries=count,
        words=count,
        labels=0,
        tokens=counts.sum(),
        pruned=-1,
    )
    yield _HEADER.pack(*header)
    for word, occurrences in zip(model.words, counts.tolist(), strict=True):
        yield word.replace("\0", "\u2400").encode() + b"\0" + _ENTRY.pack(occurrences, 0)
    output = np.zeros_like(model.own) if model.output is None else model.output
    rows_at_once = -(-_BLOCK // size)
    for parts in [model.own, subwords.table], [output]:
        yield _TABLE.pack(False, sum(map(len, parts)), size)
        for part in parts:
            for first in range(0, len(part), rows_at_once):
                yield part[first : first + rows_at_once].astype("<f4").tobytes()


class _Reader:
    """It takes no room for what the file only promises."""

    def __init__(self, name: str, stream: Any) -> None:
        self.name = name
        self.stream = stream

    def damaged(self, fault: str) -> FileError:
        return FileError(self.name, f"is a fastText model, but {fault}; copy the whole file again")

    def take(self, size: int, part: str) -> bytearray:
        content = bytearray()
        while len(content) < size:
            block = self.stream.read(min(size - len(content), _BLOCK))
            if not block:
                raise self.damaged(f"it is cut short in its {part}")
            content += block
        return content

    def entry(self) -> tuple[bytes, int]:
        """A word's spelling and count."""
        spelling = bytearray()
        while (byte := self.stream.read(1)) != b"\0":
            if not byte:
                raise self.damaged("it is cut short in its words")
            spelling += byte
            if len(spelling) > _LONGEST_WORD:
                raise self.damaged("its words are damaged")
        count, kind = _ENTRY.unpack(self.take(_ENTRY.size, "words"))
        if count < 0 or kind not in (0, 1):
            raise self.damaged("its words are damaged")
        return bytes(spelling), count

    def table(self, rows: int, size: int, part: str) -> np.ndarray:
        _, *shape = _TABLE.unpack(self.take(_TABLE.size, part))
        if shape != [rows, size]:
            raise self.damaged(f"its {part} do not have the shape that it states")
        table = np.frombuffer(self.take(4 * rows * size, part), "<f4").reshape(rows, size)
        if not np.isfinite([table.min(), table.max()]).all():
            raise self.damaged(f"its {part} hold values that are not finite")
        return table


def _read_header(reader: _Reader) -> _Header:
    header = _Header(*_HEADER.unpack(reader.take(_HEADER.size, "settings")))
    if header.version not in _VERSIONS:
        raise FileError(
            reader.name,
            f"has fastText's format {header.version}, and only 11 and 12 are known; give its .vec",
        )
    if header.model == _SUPERVISED:  # fastText quantises no other kind.
        raise FileError(
            reader.name,
            "is a supervised fastText classifier, whole or quantised, and not word vectors; "
            "give a model from `fasttext cbow` or `skipgram`, or a .vec",
        )
    is_sound = (
        header.model in (_CBOW, _SKIP_GRAM)
        and min(header.size, header.words) > 0
        and min(header.buckets, header.labels, header.shortest, header.longest) >= 0
        and header.pruned <= 0
        and header.entries == header.words + header.labels
    )
    if not is_sound:
        raise reader.damaged("its settings are damaged")
    return header


def read_fasttext(name: str, stream: Any) -> FastTextModel:
    reader = _Reader(name, stream)
    header = _read_header(reader)
    entries = [reader.entry() for _ in range(header.entries)][: header.words]
    inputs = reader.table(header.words + header.buckets, header.size, "word vectors")
    output = reader.table(header.words, header.size, "output vectors")
    if stream.read(1):
        raise reader.damaged("something follows its end")

    row_of: dict[str, int] = {}
    for row, (spelling, _) in enumerate(entries):
        word = spelling.decode(errors="replace")
        if word.encode() == spelling:
            row_of.setdefault(word, row)
    if not row_of:
        raise reader.damaged("none of its words is UTF-8")
    rows = list(row_of.values())
    left_out = header.words - len(rows)
    remark = f"words left out, as they are repeated or not UTF-8: {left_out:,}"
    shortest = max(header.shortest, 1)
    subwords = Subwords(shortest, header.longest, inputs[header.words :])
    objective = "skipgram" if header.model == _SKIP_GRAM else "negative_sampling"
    return FastTextModel(
        words=list(row_of),
        counts=np.array([entries[row][1] for row in rows]),
        own=inputs[rows],
        subwords=subwords if header.buckets and shortest <= header.longest else None,
        output=output[rows] if header.loss == _NEGATIVE_SAMPLING else None,
        recipe=Recipe(
            objective=objective,
            window=max(header.window, 1),
            negatives=max(header.negatives, 1),
            subsample=header.subsample if 0 < header.subsample < 1 else 0.0,
            epochs=max(header.epochs, 1),
            min_count=max(header.min_count, 1),
        ),
        remarks=[remark] if left_out else [],
    )
