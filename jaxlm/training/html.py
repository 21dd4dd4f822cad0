"""The pieces that the report and each task's part of it are made of."""

import io
from collections.abc import Iterable
from html import escape
from typing import Any


def table(head: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, values: Iterable[Any]) -> str:
        shown = (
            "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value) for value in values
        )
        return f"<tr>{''.join(f'<{tag} dir=auto>{escape(text)}</{tag}>' for text in shown)}</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>"


def svg(figure: Any) -> str:
    """A Matplotlib figure, to stand inside a page."""
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + drawing.getvalue().partition("<svg")[2]
