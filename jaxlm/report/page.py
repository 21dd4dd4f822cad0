"""One self-contained HTML page about runs, and the pieces that each task's part is made of.

Nothing here imports JAX.
"""

import io
import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from jaxlm.config.loading import flatten
from jaxlm.store.run_folder import RunFolder

_NOT_CURVES = {"seconds", "tokens_per_second"}
_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8">\n<title>jaxlm: '
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222 }
body { max-width: 62em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse }
th, td { padding: .25em .9em; border-bottom: 1px solid #ddd; text-align: left }
td { font-variant-numeric: tabular-nums; overflow-wrap: anywhere }
svg { width: 30em; max-width: 100%; height: auto }
"""


def table(head: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, values: Iterable[Any]) -> str:
        shown = (
            "" if x is None else f"{x:.6g}" if isinstance(x, float) else str(x) for x in values
        )
        return f"<tr>{''.join(f'<{tag} dir=auto>{escape(text)}</{tag}>' for text in shown)}</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>"


def svg(figure: Any) -> str:
    """A Matplotlib figure, to stand inside a page."""
    drawing = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(drawing, format="svg", metadata=no_metadata)
    return "<svg" + drawing.getvalue().partition("<svg")[2]


def is_report(head: bytes) -> bool:
    return head.startswith(_OPENING.encode())


def _bits_per_byte(run: RunFolder) -> float:
    """Validation's, by which language models are ranked. Other runs follow, as they were given."""
    return flatten(run.read_result() or {}).get("valid.bits_per_byte", math.inf)


def render_report(runs: Sequence[RunFolder], illustrate: Callable[[RunFolder], str]) -> str:
    """A run that is still training is shown as far as it has come.

    `illustrate` gives a run's own HTML, if any.
    """
    runs = sorted(runs, key=_bits_per_byte)
    names = [str(run.path) for run in runs]
    configs = [flatten(run.read_config()) for run in runs]
    histories = [run.read_metrics() for run in runs]
    results = [flatten(run.read_result() or {"state": "not finished"}) for run in runs]
    keys = _all_keys(configs)
    differing = [
        key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)
    ]
    records = (record for history in histories for record in history)
    metrics = _all_keys(
        {key: value for key, value in record.items() if isinstance(value, float)}
        for record in records
    )
    parts = [
        f"{_OPENING}{escape(', '.join(names))}</title><style>{_STYLE}</style><h1>jaxlm report</h1>",
        "<h2>Results</h2>",
        _table(names, results, [key for key in _all_keys(results) if key.count(".") < 2]),
        "<h2>Curves</h2>",
        *(_chart(figure, names, histories) for figure in metrics if figure not in _NOT_CURVES),
    ]
    for run in runs:
        inside = illustrate(run)
        if inside:
            parts.append(f"<h2>Inside {escape(str(run.path))}</h2>{inside}")
    if len(runs) > 1:
        parts.append("<h2>Settings that differ</h2>")
        parts.append(_table(names, configs, differing) if differing else "<p>None.</p>")
    everything = _table(names, configs, keys)
    parts.append(f"<details><summary>All settings</summary>{everything}</details></html>\n")
    return "\n".join(parts)


def _all_keys(mappings: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def _table(names: list[str], columns: list[dict[str, Any]], keys: list[str]) -> str:
    return table(["", *names], ([key, *(column.get(key) for column in columns)] for key in keys))


def _chart(name: str, runs: list[str], histories: list[list[dict[str, Any]]]) -> str:
    figure = Figure(figsize=(5.6, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = []
    labels = []
    for number, (run, history) in enumerate(zip(runs, histories, strict=True)):
        for split, style in (("train", {"alpha": 0.45, "marker": "."}), ("valid", {"marker": "o"})):
            records = [one for one in history if one.get("split") == split and name in one]
            if records:
                steps = [record["step"] for record in records]
                values = [record[name] for record in records]
                lines += axes.plot(steps, values, color=f"C{number}", markersize=4, **style)
                label = f"{run[-32:]}, {split}" if len(runs) > 1 else split
                labels.append(label.replace("$", r"\$"))
    axes.set(xlabel="step", yscale="log" if name == "perplexity" else "linear")
    axes.set_title(name.replace("_", " "), parse_math=False)
    axes.grid(alpha=0.2, which="both")
    axes.legend(lines, labels, fontsize=8)
    return svg(figure)
