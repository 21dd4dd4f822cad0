"""The classifier's maths in plain float64 NumPy, one document at a time."""

import numpy as np

from tests.reference.awd import encode_row, log_softmax, sigmoid


def pooled(params, settings, ids, state):
    outputs = encode_row(params, settings, ids, state, None, 0)[0][-settings.positions :]
    largest = outputs[outputs.real.argmax(axis=0), np.arange(outputs.shape[1])]
    return np.concatenate([outputs[-1], largest, outputs.mean(axis=0)])


def logits(params, settings, documents, state, training):
    """Also the mean and the unbiased variance of each block's input."""
    x, moments = np.array([pooled(params, settings, ids, state) for ids in documents]), []
    for depth, block in enumerate(
        params[name] for name in sorted(params) if name.startswith("head")
    ):
        x = x * (x.real > 0) if depth else x
        mean, variance = x.mean(axis=0), ((x - x.mean(axis=0)) ** 2).mean(axis=0)
        moments.append((mean, variance * len(x) / max(len(x) - 1, 1)))
        if not training:
            mean, variance = block["running_mean"], block["running_variance"]
        x = ((x - mean) / np.sqrt(variance + 1e-5) * block["scale"] + block["shift"]) @ block[
            "weight"
        ].T + block["bias"]
    return x, moments


def loss(scores, targets, weights, smoothing, multiple):
    if multiple:
        chances = sigmoid(scores + np.log(weights))
        return -np.sum(
            weights * targets * np.log(chances) + (1 - targets) * np.log(1 - chances)
        ) / len(scores)
    smoothed = (1 - smoothing) * targets + smoothing / targets.shape[1]
    each = [-log_softmax(row) @ wanted for row, wanted in zip(scores, smoothed, strict=True)]
    return (targets @ weights) @ np.array(each) / np.sum(targets @ weights)
