"""CBOW in plain float64 NumPy, one word at a time."""

import numpy as np


def examples(batch, window, shared_by):
    """Each (context ids, target id, noise ids)."""
    for row, ids in enumerate(batch["ids"]):
        for at, (before, after) in enumerate(
            zip(batch["before"][row], batch["after"][row], strict=True)
        ):
            if before + after:
                middle = window + at
                noise = batch["negatives"][row, at // shared_by] if "negatives" in batch else None
                yield (
                    [*ids[middle - before : middle], *ids[middle + 1 : middle + 1 + after]],
                    ids[middle],
                    noise,
                )


def scores(params, context, mean):
    return (
        params["output"] @ params["embedding"][context].sum(axis=0) / (len(context) if mean else 1)
    )


def loss(params, batch, settings, is_word):
    total = 0
    for context, target, noise in examples(batch, settings.window, settings.negatives_shared_by):
        score = scores(params, context, settings.combine == "mean")
        if settings.objective == "softmax":
            total += np.log(np.exp(score[is_word]).sum()) - score[target]
        else:
            total += np.log(1 + np.exp(-score[target])) + np.log(1 + np.exp(score[noise])).sum()
    return total
