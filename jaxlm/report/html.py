"""The pieces that the report and each task's part of it are made of."""

import io
from collections.abc import Iterable
from html import escape
from typing import Any


def table(head: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, values: Iterable[Any]) -> str:
        shown = ("" if x is None else f"{x:.6g}" if isinstance(x, float) else str(x) for x in values)
        return f"<tr>{''.join(f'<{tag} dir=auto>{escape(text)}</{tag}>' for text in shown)}</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>"


def svg(figure: Any) -> str:
    """A Matplotlib figure, to stand inside a page."""
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
