"""A translator's attention as a heat map, and a 2-D map of frequent words."""

import io
import warnings
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.manifold import Isomap

from jaxlm.files import write_output
from jaxlm.text.corpus.vocabulary import END
from jaxlm.text.tokenizers.rules import SPACE

MOST_MAPS = 6
# Inches.
_CELL = 0.25
_MARGIN = 1.8
_WIDTH = 900
_HEIGHT = 620
_LETTER = 7
_LINE = 13
_NEIGHBOURS = 5


def write_heat_maps(path: Path, translations: Sequence[Any]) -> None:
    """Draw each `Translation` below the last, with the source across and the translation down."""
    import matplotlib
    from matplotlib.figure import Figure

    heights = [_CELL * len(found.tokens) + _MARGIN for found in translations]
    width = _CELL * max(len(found.source_tokens) for found in translations) + _MARGIN
    figure = Figure(figsize=(width, sum(heights)), layout="constrained")
    panels = figure.subplots(len(translations), squeeze=False, height_ratios=heights)[:, 0]
    for axes, found in zip(panels, translations, strict=True):
        axes.imshow(found.attention, cmap="Blues", vmin=0, vmax=1)
        for axis, tokens, angle in (
            (axes.xaxis, found.source_tokens, 90),
            (axes.yaxis, found.tokens, 0),
        ):
            labels = ["␣" if token == SPACE else token[:20] for token in (*tokens, END)]
            axis.set_ticks(range(len(labels)), labels, rotation=angle, parse_math=False)
        axes.xaxis.tick_top()
    drawing = io.BytesIO()
    # An SVG keeps its labels as text, so it suits scripts that Matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(drawing, format=path.suffix[1:].lower(), dpi=min(100, 20_000 / sum(heights)))
    write_output(path, drawing.getvalue())


def word_map(words: Sequence[str], units: np.ndarray) -> str:
    """An SVG whose labels are text, so that the browser's fonts draw any script.

    One that would overlap is a dot.
    """
    if len(words) < 3:
        return ""
    with warnings.catch_warnings(action="ignore"):  # It warns when it has to join islands of words.
        isomap = Isomap(n_neighbors=min(_NEIGHBOURS, len(words) - 1), eigen_solver="dense")
        places = isomap.fit_transform(units.astype(np.float64))
    ranks = places.argsort(axis=0).argsort(axis=0)  # Ranks spread the words evenly.
    points = (0.05 + 0.9 * ranks / (len(words) - 1)) * (_WIDTH, _HEIGHT)
    marks = []
    taken = np.zeros((0, 3))
    for word, (x, y) in zip(words, points, strict=True):
        half = _LETTER * len(word[:20]) / 2
        if ((abs(taken[:, 0] - x) < taken[:, 2] + half) & (abs(taken[:, 1] - y) < _LINE)).any():
            marks.append(
                f'<circle cx="{x:.0f}" cy="{y:.0f}" r="2" '
                f'fill="#aaa"><title>{escape(word)}</title></circle>'
            )
        else:
            marks.append(f'<text x="{x:.0f}" y="{y:.0f}">{escape(word[:20])}</text>')
            taken = np.vstack([taken, (x, y, half)])
    return (
        f"<p>The {len(words)} most frequent words. Words with like vectors lie near each other.</p>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" style="width: '
        '100%" font-size="12" text-anchor="middle">'
        f"{''.join(marks)}</svg>"
    )
