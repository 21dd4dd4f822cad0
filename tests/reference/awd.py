"""The language model's maths in plain float64 NumPy, one row and one token at a time.

Every function is analytic, so `gradient` can differentiate it exactly by the complex-step method.
"""

import numpy as np

from jaxlm.selfcheck.definitions import (
    adaptive_log_softmax,
    gru_cell,
    log_softmax,
    lstm_cell,
    qrnn_cell,
    sigmoid,
)


def lstm_step(layer, x, state, weight_mask, update):
    h, c = state
    h, c = lstm_cell(
        layer["input_weight"] @ x + (layer["hidden_weight"] * weight_mask) @ h + layer["bias"], c
    )
    return h, (h, c)


def mogrifier_step(layer, x, state, weight_mask, update):
    h, c = state
    return lstm_step(layer, x, (2 * sigmoid(layer["gate_weight"] @ x) * h, c), weight_mask, update)


def gru_step(layer, x, state, weight_mask, update):
    from_h = (layer["hidden_weight"] * weight_mask) @ state[0] + layer["hidden_bias"]
    h = gru_cell(layer["input_weight"] @ x + layer["bias"], from_h, state[0])
    return h, (h,)


def qrnn_step(layer, x, state, weight_mask, update):
    summed = (layer["weight"] * weight_mask) @ np.concatenate([x, *state[1:]]) + layer["bias"]
    output, c = qrnn_cell(summed, state[0], update)
    return output, (c, x)[: len(state)]


def next_log_probs(params, h, cutoffs=()):
    logits = params.get("softmax_weight", params["embedding"]) @ h + params.get("softmax_bias", 0)
    if not cutoffs:
        return log_softmax(logits)
    return adaptive_log_softmax(
        logits, params["cluster_weight"] @ h + params["cluster_bias"], cutoffs
    )


def unit_mask(masks, name, row, time):
    """A mask that is not locked has time as its first axis."""
    if not masks:
        return 1
    return masks[name][time, row] if masks[name].ndim == 3 else masks[name][row]


def encode_row(params, settings, ids, state, masks, row):
    """The last layer's outputs, before output dropout, and the row's new state."""
    steps = {"lstm": lstm_step, "mogrifier": mogrifier_step, "gru": gru_step, "qrnn": qrnn_step}
    step = steps[settings.cell]
    state, outputs = [tuple(part[row] for part in layer) for layer in state], []
    for time, token in enumerate(ids):
        x = params["embedding"][token] * (masks["embedding"][token] if masks else 1)
        for depth in range(settings.layers):
            x = x * unit_mask(masks, f"hidden_{depth}" if depth else "input", row, time)
            update = (
                masks[f"zoneout_{depth}"][time, row]
                if masks and settings.zoneout
                else 1 - settings.zoneout
            )
            weight_mask = masks[f"weight_{depth}"] if masks else 1
            x, state[depth] = step(params[f"layer_{depth}"], x, state[depth], weight_mask, update)
        outputs.append(x)
    return np.array(outputs), state


def project(params, outputs):
    if "projector" not in params:
        return outputs
    y = outputs @ params["projector"]["weight"].T
    return params["projector"]["scale"] * y / np.sqrt((y**2).mean(axis=1, keepdims=True) + 1e-5)


def recall(layer, embedded, outputs, sums):
    """What a context layer adds to each token's features, and its last sums."""
    added = []
    for x, output in zip(embedded, outputs, strict=True):
        read, write = np.split(sigmoid(layer["weight"] @ output + layer["bias"]), 2)
        sums = sigmoid(layer["decay"]) * sums + np.outer(write, x).ravel()
        parts = zip(np.split(sums, 3), np.split(layer["scale"], 3), strict=True)
        added.append(
            read @ [scale * part / np.sqrt((part**2).mean() + 1e-5) for part, scale in parts]
        )
    return np.array(added), sums


def features_of(params, settings, ids, state, masks, row):
    """What the softmax reads, the last layer's outputs, and the row's new state."""
    raw, last = encode_row(params, settings, ids, state, masks, row)
    times = slice(len(ids))
    top = raw * unit_mask(masks, "hidden_last", row, times) if settings.projection else raw
    features = project(params, top)
    if settings.context:
        embedded = params["embedding"][ids] * (masks["embedding"][ids] if masks else 1)
        if masks and settings.context_dropout:
            embedded = embedded * unit_mask(masks, "context", row, times)
        added, sums = recall(params["context_layer"], embedded, top, state[-1][0][row])
        features, last = features + added, [*last[:-1], (sums,)]
    return features * unit_mask(masks, "output", row, times), raw, last


def losses(params, settings, batch, state, masks=None, cutoffs=()):
    """The mean cross-entropy, and the same with both penalties."""
    entropy, squares, changes = [], [], []
    for row, length in enumerate(batch["lengths"]):
        if length:
            dropped, raw, _ = features_of(
                params, settings, batch["inputs"][row, :length], state, masks, row
            )
            entropy += [
                -next_log_probs(params, h, cutoffs)[t]
                for h, t in zip(dropped, batch["targets"][row], strict=False)
            ]
            squares += list((dropped if settings.alpha_on_dropped else raw) ** 2)
            changes += list(np.diff(raw, axis=0) ** 2)
    return np.mean(entropy), np.mean(entropy) + settings.alpha * np.mean(
        squares
    ) + settings.beta * np.mean(changes)


def gradient(function, params):
    """Of a scalar function, for every entry of nested dictionaries of arrays."""

    def to_complex(tree):
        return {
            k: to_complex(v) if isinstance(v, dict) else np.array(v, complex)
            for k, v in tree.items()
        }

    def visit(node):
        if isinstance(node, dict):
            return {key: visit(value) for key, value in node.items()}
        result = np.zeros(node.shape)
        for index in np.ndindex(node.shape):
            node[index] += 1e-30j
            result[index] = function(point).imag / 1e-30
            node[index] -= 1e-30j
        return result

    point = to_complex(params)
    return visit(point)
