"""CBOW, skip-gram and subwords in plain float64 NumPy, one word at a time."""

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
        if settings.objective == "skipgram":
            score = scores(params, [target], mean=True)
            total += np.log(1 + np.exp(-score[context])).mean()
            total += settings.negatives * np.log(1 + np.exp(score[noise])).mean()
            continue
        score = scores(params, context, settings.combine == "mean")
        if settings.objective == "softmax":
            total += np.log(np.exp(score[is_word]).sum()) - score[target]
        else:
            total += np.log(1 + np.exp(-score[target])) + np.log(1 + np.exp(score[noise])).sum()
    return total


def ngram_rows(word, shortest, longest, buckets):
    marked = f"<{word}>"
    rows = []
    for first in range(len(marked)):
        for last in range(first + shortest, min(first + longest, len(marked)) + 1):
            if last - first == 1 and first in (0, len(marked) - 1):
                continue
            value = 2166136261
            for byte in marked[first:last].encode():
                signed = byte - 256 if byte >= 128 else byte
                value = (value ^ signed) * 16777619 % 2**32
            rows.append(value % buckets)
    return rows


def with_word_vectors(params, bags):
    """The plain model whose embedding is the mean of each word's own row and its n-grams'."""
    own = np.float64(params["embedding"])
    means = [
        np.mean([row, *params["ngrams"][bag]], axis=0) for row, bag in zip(own, bags, strict=True)
    ]
    return {"embedding": np.array(means), "output": np.float64(params["output"])}
