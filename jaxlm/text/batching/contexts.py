"""Batches of subsampled words with their contexts, in the layout that `ops.cbow` describes.

A row covers a fixed part of the text and is padded for the words that it drops, so no shape depends
on the draws.
"""

import dataclasses
import math

import numpy as np

from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.word_draws import WordDraws, below, random_bits

_WIDEST_MARGIN = 2**12  # A context does not reach across more dropped words than this.
_LONGEST_PARAGRAPH = 2**12  # A longer line is cut into paragraphs.


@dataclasses.dataclass(frozen=True)
class Reading:
    """How contexts and noise words are drawn."""

    draws: WordDraws
    window: int
    shrink: bool  # Each word's window is drawn from 1 to `window`.
    negatives: int  # Noise words for each run of `shared_by` positions.
    shared_by: int


class _Contexts:
    """One pass.

    Training gives an `epoch`, which shuffles the rows and makes new draws; evaluation gives None.
    """

    def __init__(self, corpus: Corpus, reading: Reading, seed: int, epoch: int | None) -> None:
        self.corpus = corpus
        self.reading = reading
        self.seed = (seed, 4) if epoch is None else (seed, 5, epoch)
        self.shuffle = None if epoch is None else np.random.default_rng(self.seed)

    def _draw(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each position's id, whether it is kept, and its window. Position 0 is an end of line."""
        ids = self.corpus.take(positions)
        first, second = random_bits(positions, (*self.seed, 0))
        window = self.reading.window
        reach = (
            below(second, window) + 1
            if self.reading.shrink
            else np.full(ids.shape, window, np.int32)
        )
        return ids, self.reading.draws.kept(ids, first), reach

    def _batch(
        self, starts: np.ndarray, ids: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> dict[str, np.ndarray]:
        batch = {"ids": ids, "before": before, "after": after}
        reading = self.reading
        if reading.negatives:
            shape = before.shape[1] // reading.shared_by, reading.negatives
            places = starts[:, None, None] * reading.negatives + np.arange(
                math.prod(shape)
            ).reshape(shape)
            batch["negatives"] = reading.draws.noise(places, (*self.seed, 1))
        return {name: array.astype(np.int32, copy=False) for name, array in batch.items()}


class Stretches(_Contexts):
    """Each row is `length` tokens of the stream.

    A context reaches into the next row, but never into the next line.
    """

    def __init__(
        self, corpus: Corpus, reading: Reading, rows: int, length: int, seed: int, epoch: int | None
    ) -> None:
        super().__init__(corpus, reading, seed, epoch)
        self.length = length = length + -length % reading.shared_by
        self.count = -(-corpus.size // length)
        self.rows = rows = min(rows, self.count)
        self.shapes = np.tile([rows, length], (-(-self.count // rows), 1))
        self.rate_scales = np.ones(len(self.shapes))
        # Row i is stretch (stride × i + offset) mod count: a shuffle that takes no memory, however
        # long the text.
        self.stride = 1
        self.offset = 0
        if self.shuffle is not None:
            self.stride = round(self.count * self.shuffle.uniform(0.61, 0.63))
            self.offset = int(self.shuffle.integers(self.count))
            while math.gcd(self.stride, self.count) != 1:
                self.stride += 1
        rows_before = np.minimum(np.arange(len(self.shapes) + 1) * rows, self.count)
        self.tokens = np.diff(rows_before) * length
        last = (self.count - 1 - self.offset) * pow(self.stride, -1, self.count) % self.count
        self.tokens[last // rows] -= self.count * length - corpus.size

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        numbers = index * self.rows + np.array(rows, np.int64)
        starts = (self.stride * numbers + self.offset) % self.count * self.length + 1
        starts[numbers >= self.count] = self.corpus.size + 1
        window = self.reading.window
        length = self.length
        margin = 4 * self.reading.window
        while True:
            positions = starts[:, None] + np.arange(-margin, length + margin)
            positions[(positions < 0) | (positions > self.corpus.size)] = 0
            ids, kept, reach = self._draw(positions)
            ends = ids == self.corpus.vocabulary.end
            sides = np.s_[:, :margin], np.s_[:, -margin:]
            have_context = (
                ((kept[side].sum(1) >= window) | ends[side].any(1)).all() for side in sides
            )
            if margin >= _WIDEST_MARGIN or all(have_context):
                break
            margin *= 4

        # From here on, only the kept words: those of the stretch, and `window` more on each side.
        at = np.flatnonzero(kept)
        width = length + 2 * window
        lines = ends.cumsum(dtype=np.int32).take(at)
        row = at // kept.shape[1]
        row_starts = np.arange(len(rows)) * kept.shape[1]
        first = np.searchsorted(at, row_starts + margin)
        stop = np.searchsorted(at, row_starts + margin + length)
        breaks = np.flatnonzero(np.diff(lines + row, prepend=-1, append=-1))
        sizes = np.diff(breaks)
        order = np.arange(len(at))
        before = order - breaks[:-1].repeat(sizes)
        after = sizes.repeat(sizes) - 1 - before
        source = first[:, None] + np.arange(-window, length + window)
        middle = source[:, window : width - window]
        ids, reach = (np.pad(x.take(at), (0, 1)) for x in (ids, reach))  # Never empty.
        reach = reach.take(middle, mode="clip") * (middle < stop[:, None])
        before, after = (
            np.minimum(reach, np.pad(x, (0, 1)).take(middle, mode="clip")) for x in (before, after)
        )
        return self._batch(starts, ids.take(source, mode="clip"), before, after)


class Paragraphs(_Contexts):
    """Each row is a line, whose edges are padded from the line itself.

    One of 2 × window words or fewer is skipped.
    """

    def __init__(
        self, corpus: Corpus, reading: Reading, rows: int, seed: int, epoch: int | None
    ) -> None:
        super().__init__(corpus, reading, seed, epoch)
        sizes = np.diff(corpus.ends)
        cuts = []
        for line in np.flatnonzero(sizes > _LONGEST_PARAGRAPH):
            marks = np.linspace(0, sizes[line], sizes[line] // _LONGEST_PARAGRAPH + 2)
            cuts.append(corpus.ends[line] + marks[1:-1].astype(np.int64))
        ends = np.sort(np.concatenate([corpus.ends, *cuts]))
        order = np.flatnonzero(np.diff(ends) > 2 * reading.window + 1)
        self.count = len(order)
        self.skipped = len(ends) - 1 - len(order)
        if self.shuffle is not None:
            self.shuffle.shuffle(order)
        self.rows = rows = max(min(rows, self.count), 1)
        spare = 0, -self.count % rows if self.count else 1
        self.starts, self.sizes = (
            np.pad(x[order], spare).reshape(-1, rows) for x in (ends + 1, np.diff(ends))
        )
        widest = self.sizes.max(axis=1).clip(min=2 * reading.window + 1)
        longest = 2 ** np.ceil(np.log2(widest)).astype(np.int64)
        self.shapes = np.stack(
            [np.full(len(longest), rows), longest + -longest % reading.shared_by], axis=1
        )
        self.tokens = self.sizes.sum(axis=1)
        self.rate_scales = np.ones(len(longest))

    def read(self, index: int, rows: range) -> dict[str, np.ndarray]:
        starts, sizes = (x[index, rows.start : rows.stop] for x in (self.starts, self.sizes))
        window = self.reading.window
        time = np.arange(self.shapes[index, 1])
        ids, kept, reach = self._draw(np.where(time < sizes[:, None], starts[:, None] + time, 0))
        order = np.argsort(~kept, axis=1, kind="stable")
        count = kept.sum(axis=1, keepdims=True)
        wide = np.arange(-window, len(time) + window)
        inwards = (wide < 0).astype(int) - (wide >= count)
        source = (wide + (2 * window + 1) * inwards).clip(0, len(time) - 1)
        ids = np.take_along_axis(ids, np.take_along_axis(order, source, 1), 1)
        reach = np.take_along_axis(reach, order, 1) * ((time < count) & (count > 2 * window))
        return self._batch(starts, ids, reach, reach)
