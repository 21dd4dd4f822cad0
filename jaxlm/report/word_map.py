"""The report's 2-D map of frequent words."""

import warnings
from collections.abc import Sequence
from html import escape

import numpy as np
from sklearn.manifold import Isomap

_WIDTH, _HEIGHT, _LETTER, _LINE = 900, 620, 7, 13
_NEIGHBOURS = 5


def word_map(words: Sequence[str], units: np.ndarray) -> str:
    """An SVG whose labels are text, so that the browser's fonts draw any script. One that would overlap is a dot."""
    if len(words) < 3:
        return ""
    with warnings.catch_warnings(action="ignore"):  # It warns when it has to join islands of words.
        isomap = Isomap(n_neighbors=min(_NEIGHBOURS, len(words) - 1), eigen_solver="dense")
        places = isomap.fit_transform(units.astype(np.float64))
    ranks = places.argsort(axis=0).argsort(axis=0)  # Ranks spread the words evenly.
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
