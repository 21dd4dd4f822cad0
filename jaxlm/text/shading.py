"""Words with shaded backgrounds, as HTML for a notebook or the report."""

from collections.abc import Iterable
from html import escape

_FOR = "230 110 40"
_AGAINST = "70 140 220"


def shaded(words: Iterable[tuple[str, float]], darkest: float, unit: str = "") -> str:
    """Each word has a value, which shows when it is pointed at. A negative one is blue."""
    spans = []
    for word, value in words:
        colour = _FOR if value >= 0 else _AGAINST
        opacity = 0.8 * min(abs(value) / darkest, 1)
        style = f"background: rgb({colour} / {opacity:.2f})"
        spans.append(f'<span style="{style}" title="{value:.3g}{unit}">{escape(word)}</span>')
    # The classes keep a notebook from typesetting what lies between two dollar signs.
    return f'<p dir="auto" class="tex2jax_ignore mathjax_ignore">{" ".join(spans)}</p>'
