"""The report's 2-D map of frequent words."""

from collections.abc import Sequence
from html import escape

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import shortest_path

_WIDTH, _HEIGHT, _LETTER, _LINE = 900, 620, 7, 13
_NEIGHBOURS = 5


def _isomap(units: np.ndarray) -> np.ndarray:
    """Classical scaling of distances along the graph of nearest neighbours (Tenenbaum et al., 2000)."""
    distances = np.sqrt(np.maximum(2 - 2 * units @ units.T, 1e-9))
    near = distances.argsort(axis=1).argsort(axis=1) <= _NEIGHBOURS
    squares = shortest_path(np.where(near, distances, 10 * distances), directed=False) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    return eigh(-centred)[1][:, :-3:-1]


def word_map(words: Sequence[str], units: np.ndarray) -> str:
    """An SVG whose labels are text, so that the browser's fonts draw any script. One that would overlap is a dot."""
    if len(words) < 3:
        return ""
    ranks = _isomap(units.astype(np.float64)).argsort(axis=0).argsort(axis=0)  # Ranks spread the words evenly.
    points = (0.05 + 0.9 * ranks / (len(words) - 1)) * (_WIDTH, _HEIGHT)
    marks, taken = [], np.zeros((0, 3))
    for word, (x, y) in zip(words, points, strict=True):
        half = _LETTER * len(word[:20]) / 2
        if ((abs(taken[:, 0] - x) < taken[:, 2] + half) & (abs(taken[:, 1] - y) < _LINE)).any():
            marks.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="2" fill="#aaa"><title>{escape(word)}</title></circle>')
        else:
            marks.append(f'<text x="{x:.0f}" y="{y:.0f}">{escape(word[:20])}</text>')
            taken = np.vstack([taken, (x, y, half)])
    return (
        f"<p>The {len(words)} most frequent words. Words with like vectors lie near each other.</p>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" style="width: 100%" font-size="12" text-anchor="middle">'
        f"{''.join(marks)}</svg>"
    )
