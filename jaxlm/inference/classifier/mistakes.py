"""The classifier's part of the report: gathered at each validation, and drawn from the best one."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from jaxlm.store.progress import Metrics
from jaxlm.text.datasets.documents import Row

_MOST_CLASSES = 30
_MOST_MISTAKES = 15


def gather(
    names: Sequence[str],
    rows: Sequence[Row],
    truth: np.ndarray,
    chosen: np.ndarray,
    probabilities: np.ndarray,
) -> Metrics:
    """With several labels, a cell off the diagonal counts texts where its row was missed and its
    column was wrong.
    """
    shown = np.sort(np.argsort(-truth.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    missed = truth & ~chosen
    wrong = chosen & ~truth
    right_counts = (truth & chosen)[:, shown].sum(axis=0)
    confusion = missed[:, shown].T.astype(int) @ wrong[:, shown] + np.diag(right_counts)
    confidence = (probabilities * wrong).max(axis=1)
    worst = np.argsort(-confidence, kind="stable")[
        : min(_MOST_MISTAKES, np.count_nonzero(confidence))
    ]

    def listed(marks: np.ndarray) -> str:
        return ", ".join(names[index] for index in np.flatnonzero(marks).tolist())

    # A run folder may be shared, so it keeps each text's place among these rows and in its file,
    # and not the text.
    mistakes = [
        [
            index,
            rows[index].place.row,
            listed(truth[index]),
            listed(chosen[index]),
            float(confidence[index]),
        ]
        for index in worst.tolist()
    ]
    return {
        "names": [names[index] for index in shown],
        "confusion": confusion.tolist(),
        "mistakes": mistakes,
    }


def render(validated: Metrics, rows: Sequence[Row], kept_texts: Mapping[float, str]) -> str:
    """`rows` are the validation texts, if they can still be read.

    `kept_texts` are any that the run holds.
    """
    from jaxlm.report.page import table  # Matplotlib is slow to import, and `gather` needs none.

    found = validated["_report"]
    classes = validated["classes"]
    majority = validated["majority"]
    columns = list(next(iter(classes.values())))
    by_class = ([name, *map(metrics.get, columns)] for name, metrics in classes.items())
    mistakes = []
    for index, row, label, predicted, probability in found["mistakes"]:
        text = rows[index].excerpt if rows and index is not None else kept_texts.get(probability)
        mistakes.append(
            [row, text or "(its data has moved or changed)", label, predicted, probability]
        )
    return "".join(
        [
            "<p>On the validation texts. "
            f"Always answering {escape(majority['label'])} would have an accuracy of ",
            f"{majority['accuracy']:.3f} and a macro F1 of {majority['macro_f1']:.3f}.</p>",
            table(["class", *columns], by_class),
            _coverage(found["coverage"]),
            "<h3>Confusion matrix</h3><p>Rows are the true classes, "
            "and columns the predicted ones.</p>",
            _matrix(found["names"], found["confusion"]),
            "<h3>The most confident mistakes</h3>",
            table(["row", "text", "label", "predicted", "probability"], mistakes),
        ]
    )


def _matrix(names: list[str], counts: list[list[int]]) -> str:
    def cell(count: int, total: int) -> str:
        shade = f"background: rgb(70 140 220 / {0.75 * count / max(total, 1):.2f})"
        return (
            '<td style="padding: .25em; text-align: center; '
            f'white-space: nowrap; {shade}">{count or ""}</td>'
        )

    head = "".join(
        f'<th style="writing-mode: vertical-rl; padding: .25em">{escape(name)}</th>'
        for name in names
    )
    rows = (
        f"<tr><th>{escape(name)}</th>{''.join(cell(count, sum(row)) for count in row)}</tr>"
        for name, row in zip(names, counts, strict=True)
    )
    return f"<table><tr><th></th>{head}</tr>{''.join(rows)}</table>"


def _coverage(points: list[list[float]]) -> str:
    """Each point is a least probability, the share of texts that reach it, and their accuracy."""
    if not points:
        return ""
    from matplotlib.figure import Figure

    from jaxlm.report.page import svg

    figure = Figure(figsize=(5.6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(*np.array(points).T[1:], marker=".")
    for least, *place in points:
        if least in (0.5, 0.7, 0.9, 0.99):
            axes.annotate(f"{least:g}", (place[0], place[1]), (3, 3), textcoords="offset points")
    axes.set(xlabel="share of the texts answered", ylabel="accuracy of those answers")
    axes.grid(alpha=0.2)
    return (
        "<h3>Answering only when sure</h3><p>The marks are values of classify "
        f"--min-probability.</p>{svg(figure)}"
    )
