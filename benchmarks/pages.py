"""Writing the benchmarks' tables and plots into the README and docs/benchmarks.md."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.harness import Figures

ROOT = Path(__file__).resolve().parent.parent
_BETWEEN_MARKS = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.S)
# Each picture's y axis, and the x axis of each of its panels.
PLOTS = {
    "language-models.png": (
        "bits per byte (lower is better)",
        ("seconds of training", "words scored a second"),
    ),
    "classifiers.png": ("accuracy, in percent", ("seconds to fit", "texts classified a second")),
}


def markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def _marked(name: str, text: str) -> str:
    return f"<!-- {name} -->\n\n{text}\n\n<!-- end -->"


def write(machine: str, found: Sequence[Figures], is_whole: bool) -> str:
    """Returns every table, and the README's last. Only a whole run changes the pages."""
    parts = {name: markdown(rows) for one in found for name, rows in one.tables.items()}
    parts["machine"] = f"Each contender had one core of this processor: {machine}."
    headlines = [row for one in found for row in one.headlines]
    parts["headlines"] = markdown([["job", "jaxlm", "beside it"], *headlines])
    if is_whole:
        for page in ROOT / "README.md", ROOT / "docs/benchmarks.md":
            text = page.read_text(encoding="utf-8")
            text = _BETWEEN_MARKS.sub(lambda mark: _marked(mark[1], parts[mark[1]]), text)
            page.write_text(text, encoding="utf-8")
        plot([point for one in found for point in one.points])
    return "\n\n".join(parts.values())


def plot(points: Sequence[tuple[str, str, float, float]]) -> None:
    for name, (y_label, x_labels) in PLOTS.items():
        figure = Figure(figsize=(8, 2.8), layout="constrained")
        colours: dict[str, str] = defaultdict(lambda: f"C{len(colours)}")  # noqa: B023
        for axes, x_label in zip(figure.subplots(1, 2, sharey=True), x_labels, strict=True):
            own = [point for point in points if point[0] == x_label]
            for series in dict.fromkeys(point[1] for point in own):
                x, y = zip(*sorted(point[2:] for point in own if point[1] == series), strict=True)
                label = None if series in colours else series
                axes.plot(x, y, marker="o", color=colours[series], label=label)
            axes.set(xlabel=x_label, xscale="log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.xaxis.set_minor_formatter("")
            axes.tick_params(labelsize=8)
            axes.spines[["top", "right"]].set_visible(False)
        figure.axes[0].set_ylabel(y_label)
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(ROOT / "docs" / name, dpi=110)
