"""Batches of documents. Only a document's last positions are pooled; the rest of it is its prefix."""

from collections.abc import Sequence

import numpy as np

from jaxlm.text.batching.padding import padded
from jaxlm.text.batching.sentences import Buckets
from jaxlm.text.datasets.documents import Documents
from jaxlm.text.datasets.labels import Labels


def cut(lines: Sequence[np.ndarray], rows: int, width: int, prefix_width: int) -> dict[str, np.ndarray]:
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
        batch_size: int,
        max_length: int,
        positions: int | None,
        backwards: bool,
        padding: float,
        most: int,
    ) -> None:
        """With no limit on the `positions`, no document has a prefix."""
        lengths = np.diff(documents.corpus.ends)
        super().__init__(np.minimum(lengths, positions or lengths.max()), batch_size, max_length, padding, most)
        self.documents, self.tokens, self.backwards, self.known = documents, lengths, backwards, len(labels.names)
        self.names, self.classes = documents.classes(labels)

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        corpus = self.documents.corpus
        ids = [corpus.take(np.arange(corpus.ends[line], corpus.ends[line + 1]) + 1) for line in lines]
        prefix_width = self.tokens.max() - length if length == self.lengths.max() else 0
        targets = np.zeros((len(lines), len(self.names)), np.int32)
        for row, line in enumerate(lines):
            targets[row, self.classes[line]] = 1
        batch = cut([in_reading_order(line, self.backwards) for line in ids], len(lines), length, prefix_width)
        return batch | {"targets": targets[:, : self.known], "lines": lines}
