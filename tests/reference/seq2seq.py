"""The translator's maths in plain float64 NumPy, one pair and one token at a time."""

import numpy as np

from tests.reference.awd import log_softmax, lstm_step


def _read(layer, xs):
    state, outputs = (np.zeros(len(layer["bias"]) // 4),) * 2, []
    for x in xs:
        h, state = lstm_step(layer, x, state, 1, 1)
        outputs.append(h)
    return np.array(outputs), state


def _projected(params, name, x):
    return params[name] @ x if name in params else x


def encode(params, model, source):
    xs, finals = params["source_embedding"][source] * model.embedding_scale, []
    for depth in range(len(model.encoder_units)):
        outputs, final = _read(params[f"encoder_{depth}"], xs)
        if model.bidirectional and depth == 0:
            backwards, other = _read(params["reverse_encoder"], xs[::-1])
            outputs = np.hstack([outputs, backwards[::-1]])
            final = np.hstack([final[0], other[0]]), np.hstack([final[1], other[1]])
        xs = outputs
        finals.append(final)
    finals = ([finals[0]] * len(model.decoder_units) + finals)[-len(model.decoder_units) :]
    return xs, [
        (_projected(params, f"bridge_{depth}_h", h), _projected(params, f"bridge_{depth}_c", c))
        for depth, (h, c) in enumerate(finals)
    ]


def log_probs(params, model, source, inputs):
    """The distribution after each input."""
    memory, states = encode(params, model, source)
    context, found = np.zeros(0 if model.attention == "none" else memory.shape[1]), []
    for token in inputs:
        x = np.hstack([params["embedding"][token] * model.embedding_scale, context])
        for depth, units in enumerate(model.decoder_units):
            weight = params[f"decoder_{depth}_weight"]
            inward = (
                weight[:, :-units]
                if depth
                else np.hstack([params["decoder_input"], weight[:, :-units]])
            )
            layer = {
                "input_weight": inward,
                "hidden_weight": weight[:, -units:],
                "bias": params[f"decoder_{depth}_bias"],
            }
            x, states[depth] = lstm_step(layer, x, states[depth], 1, 1)
        query = _projected(params, "attention_query", x)
        if model.attention == "additive":
            scores = [
                params["attention_vector"] @ np.tanh(params["attention_key"] @ s + query)
                for s in memory
            ]
            context = np.exp(log_softmax(np.array(scores))) @ memory
        elif model.attention == "dot":
            context = np.exp(log_softmax(memory @ query)) @ memory
        features = _projected(params, "projection", np.hstack([x, context]))
        found.append(
            log_softmax(
                params.get("softmax_weight", params["embedding"]) @ features
                + params["softmax_bias"]
            )
        )
    return np.array(found)


def losses(params, model, batch, smoothing):
    """The summed cross-entropy, without label smoothing and with it."""
    plain = smoothed = 0
    for row, length in enumerate(batch["lengths"]):
        if length:
            source = batch["source"][row, : batch["source_lengths"][row]]
            found = log_probs(params, model, source, batch["inputs"][row, :length])
            true = np.eye(found.shape[1])[batch["targets"][row, :length]]
            plain -= np.sum(true * found)
            smoothed -= np.sum(((1 - smoothing) * true + smoothing / found.shape[1]) * found)
    return plain, smoothed
