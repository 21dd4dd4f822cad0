"""Batches of whole lines of like length, and of documents.

Only a document's last positions are pooled; the rest of it is its prefix.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.text.batching.padding import choose_buckets, padded, round_sizes
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.datasets.documents import Documents
from jaxlm.text.datasets.labels import Labels
from jaxlm.text.datasets.pairs import Pairs

_ROW_MULTIPLE = 8  # Suits vector units, and divides among 2, 4 or 8 devices.
# For so few batches, padding to this width costs less than another shape would.
_FEW_BATCHES = 4
_FEW_BATCHES_WIDTH = 64


class Shaping(NamedTuple):
    """A batch has `batch_size` rows up to `max_length`, and past that holds at most batch_size ×
    max_length tokens.
    """

    batch_size: int
    max_length: int
    padding: float  # The share to aim for.
    most: int  # Shapes.
    rounded: bool = False  # The shapes are such as other lines of like length would have.


class Buckets:
    """Lines grouped by padded length. Each group has one batch shape."""

    def __init__(self, lengths: np.ndarray, shaping: Shaping, widest: int | None = None) -> None:
        batch_size, max_length, padding, most, rounded = shaping
        self.lengths = self.tokens = lengths
        widths = lengths
        if rounded:
            least = _FEW_BATCHES_WIDTH if len(lengths) <= _FEW_BATCHES * batch_size else 0
            widths = round_sizes(lengths, least)
            widths = np.minimum(widths, widest or widths.max())
        distinct, weights = np.unique(widths, return_counts=True)
        buckets = choose_buckets(distinct, weights, padding, most)
        self.bucket_of = np.searchsorted(buckets, lengths)
        shapes = []
        sizes = []
        for length, count in zip(buckets, np.bincount(self.bucket_of), strict=True):
            rows = max(batch_size * max_length // max(length, max_length), 1)
            if batch_size > rows > 2 * _ROW_MULTIPLE:
                rows -= rows % _ROW_MULTIPLE
            batches = -(-count // rows)
            even = np.diff(np.arange(batches + 1) * count // batches)
            sizes.append(even)
            if not rounded:
                rows = min(rows, even.max() + -even.max() % _ROW_MULTIPLE)
            shapes += [(rows, length)] * batches
        self.shapes = np.array(shapes)
        self.edges = np.concatenate([[0], np.cumsum(np.concatenate(sizes))])

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        """The arrays of some lines from the bucket of this length."""
        raise NotImplementedError


class SentenceBuckets(Buckets):
    def __init__(self, corpus: Corpus, shaping: Shaping, backwards: bool) -> None:
        super().__init__(np.diff(corpus.ends), shaping)
        self.corpus = corpus
        self.backwards = backwards

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        return predicted_lines(self.corpus, lines, length, self.backwards)


def predicted_lines(
    corpus: Corpus, lines: np.ndarray, length: int, backwards: bool = False
) -> dict[str, np.ndarray]:
    """Each line with its end as the targets, and after its start as the inputs."""
    lengths = corpus.ends[lines + 1] - corpus.ends[lines]
    targets = corpus.words_at(lines[:, None], np.arange(length), backwards, corpus.vocabulary.end)
    inputs = np.pad(targets[:, :-1], [(0, 0), (1, 0)], constant_values=corpus.vocabulary.start)
    return {"inputs": inputs, "targets": targets, "lengths": lengths}


class PairBuckets(Buckets):
    """A pair's length is that of its longer side, with the source scaled to the targets' mean
    length.
    """

    def __init__(self, pairs: Pairs, shaping: Shaping, reverse_source: bool) -> None:
        source, target = (np.diff(side.ends) for side in pairs)
        lengths = np.maximum(target, source * pairs.target.size // pairs.source.size)
        super().__init__(lengths, shaping)
        self.pairs = pairs
        self.reverse_source = reverse_source
        self.tokens = target
        self._widths = {}
        for bucket, length in enumerate(np.unique(self.shapes[:, 1])):
            inside = self.bucket_of == bucket
            self._widths[length] = source[inside].max(), target[inside].max()

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        """A source ends with its end token, so even an empty one gives the attention something to
        see.
        """
        source_width, target_width = self._widths[length]
        source = predicted_lines(self.pairs.source, lines, source_width, self.reverse_source)
        target = predicted_lines(self.pairs.target, lines, target_width)
        return target | {"source": source["targets"], "source_lengths": source["lengths"]}


class Sentences:
    """One pass, in which every line appears exactly once: shuffled by (seed, epoch), or else from
    short to long.
    """

    def __init__(self, buckets: Buckets, shuffle: tuple[int, int] | None = None) -> None:
        self.buckets = buckets
        self.shuffle = shuffle
        count = len(buckets.shapes)
        self.order = (
            np.arange(count)
            if shuffle is None
            else np.random.default_rng([*shuffle, 2]).permutation(count)
        )
        self.shapes = buckets.shapes[self.order]
        self.rate_scales = np.ones(count)

    @functools.cached_property
    def _lines(self) -> np.ndarray:
        if self.shuffle is None:
            return np.argsort(self.buckets.lengths, kind="stable")
        mixed = np.random.default_rng([*self.shuffle, 3]).permutation(len(self.buckets.lengths))
        return mixed[np.argsort(self.buckets.bucket_of[mixed], kind="stable")]

    @functools.cached_property
    def tokens(self) -> np.ndarray:
        return np.add.reduceat(self.buckets.tokens[self._lines], self.buckets.edges[:-1])[
            self.order
        ]

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        batch = self.order[index]
        lines = self._lines[self.buckets.edges[batch] : self.buckets.edges[batch + 1]][
            rows.start : rows.stop
        ]
        arrays = self.buckets.read(lines, self.shapes[index, 1])
        spare = [(0, len(rows) - len(lines))]
        arrays = {
            name: x.astype(np.float32 if x.dtype.kind == "f" else np.int32)
            for name, x in arrays.items()
        }
        return {name: np.pad(x, spare + [(0, 0)] * (x.ndim - 1)) for name, x in arrays.items()}


def cut(
    lines: Sequence[np.ndarray], rows: int, width: int, prefix_width: int
) -> dict[str, np.ndarray]:
    """Each line's last `width` ids, and the earlier ones. Spare rows have length 0."""
    ids, lengths = padded([line[-width:] for line in lines], (rows, width))
    prefix, prefix_lengths = padded([line[:-width] for line in lines], (rows, prefix_width))
    return {"ids": ids, "lengths": lengths, "prefix": prefix, "prefix_lengths": prefix_lengths}


def in_reading_order(line: np.ndarray, backwards: bool) -> np.ndarray:
    """`line` has its end token, which stays last."""
    return np.append(line[-2::-1], line[-1]) if backwards else line


class DocumentBuckets(Buckets):
    def __init__(
        self,
        documents: Documents,
        labels: Labels,
        shaping: Shaping,
        positions: int | None,
        backwards: bool,
    ) -> None:
        """With no limit on the `positions`, no document has a prefix."""
        lengths = np.diff(documents.corpus.ends)
        pooled = np.minimum(lengths, positions or lengths.max())
        super().__init__(pooled, shaping, positions)
        self.documents = documents
        self.tokens = lengths
        beyond = lengths.max() - pooled.max()
        self._widest_prefix = int(round_sizes(beyond, 0) if shaping.rounded and beyond else beyond)
        self.backwards = backwards
        self.known = len(labels.names)
        self.names, self.classes = documents.classes(labels)

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        corpus = self.documents.corpus
        written = (corpus.take(np.arange(*corpus.ends[line : line + 2]) + 1) for line in lines)
        ids = [in_reading_order(line, self.backwards) for line in written]
        prefix_width = self._widest_prefix if length == self.lengths.max() else 0
        targets = np.zeros((len(lines), len(self.names)), np.int32)
        for row, line in enumerate(lines):
            targets[row, self.classes[line]] = 1
        batch = cut(ids, len(lines), length, prefix_width)
        return batch | {"targets": targets[:, : self.known], "lines": lines}
