"""A translator's attention, as a heat map."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlm.files import write_output
from jaxlm.text.corpus.vocabulary import END
from jaxlm.text.tokenizers.rules import SPACE

MOST_MAPS = 6
_CELL, _MARGIN = 0.25, 1.8  # Inches.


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
        for axis, tokens, angle in ((axes.xaxis, found.source_tokens, 90), (axes.yaxis, found.tokens, 0)):
            labels = ["␣" if token == SPACE else token[:20] for token in (*tokens, END)]
            axis.set_ticks(range(len(labels)), labels, rotation=angle, parse_math=False)
        axes.xaxis.tick_top()
    drawing = io.BytesIO()
    # An SVG keeps its labels as text, so it suits scripts that Matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(drawing, format=path.suffix[1:].lower(), dpi=min(100, 20_000 / sum(heights)))
    write_output(path, drawing.getvalue())
