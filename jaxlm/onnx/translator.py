"""The translator as two ONNX graphs: its encoder, and one step of its decoder."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.onnx.encoder import Read, largest_magnitude, lstm
from jaxlm.onnx.graph import LOWEST, Graph, Weights, integers, number
from jaxlm.onnx.messages import INT64


class Layout(NamedTuple):
    """What a translator's weights do not say."""

    attention: str
    embedding_scale: float
    origins: Sequence[int]  # The encoder layer that each decoder layer starts from.

    @classmethod
    def of(cls, model: Mapping[str, Any]) -> "Layout":
        """`model` is that section of a run's config."""
        encoders = len(model["encoder_units"].split(","))
        decoders = len(model["decoder_units"].split(","))
        origins = [max(depth + encoders - decoders, 0) for depth in range(decoders)]
        return cls(model["attention"], model["embedding_scale"], origins)


def _embedded(g: Graph, table: np.ndarray, ids: str, layout: Layout) -> str:
    return g("Mul", g.embedded(table, ids), number(layout.embedding_scale))


def _through(g: Graph, x: str, weight: np.ndarray | None) -> str:
    return x if weight is None else g.linear(x, weight)


def _state_widths(params: Weights, layout: Layout) -> list[int]:
    """Each layer's h and c, and with attention the last context."""
    units = [len(params[f"decoder_{depth}_bias"]) // 4 for depth in range(len(layout.origins))]
    context = params["decoder_0_weight"].shape[1] - units[0]
    return [width for width in (*np.repeat(units, 2).tolist(), context) if width]


def encoder_graph(params: Weights, layout: Layout, int8: bool) -> bytes:
    """From `ids` and `lengths` to the decoder's first state, and with attention its `values`,
    `keys` and `padding`.
    """
    g = Graph(int8)
    ids, lengths = g.padded_ids("source")

    def run(weights: Weights, x: str, bound: float) -> Read:
        zeros = g.zeros(lengths, weights["hidden_weight"].shape[1])
        return lstm(g, weights, x, lengths, [zeros, zeros], bound)

    x = _embedded(g, params["source_embedding"], ids, layout)
    largest_input = largest_magnitude(params["source_embedding"]) * layout.embedding_scale
    finals = []
    for depth in range(sum(name.startswith("encoder_") for name in params)):
        below = x
        bound = 1.0 if depth else largest_input
        x, final = run(params[f"encoder_{depth}"], below, bound)
        if not depth and "reverse_encoder" in params:
            backwards, other = run(params["reverse_encoder"], g.reversed(below, lengths), bound)
            x = g("Concat", x, g.reversed(backwards, lengths), axis=2)
            final = [g("Concat", *both, axis=1) for both in zip(final, other, strict=True)]
        finals.append(final)
    widths = _state_widths(params, layout)
    state = [
        _through(g, value, params.get(f"bridge_{depth}_{part}"))
        for depth, origin in enumerate(layout.origins)
        for part, value in zip("hc", finals[origin], strict=True)
    ]
    if layout.attention != "none":
        state.append(g.zeros(lengths, widths[-1]))
        values = g.batch_first(x)
        query = params.get("attention_query")
        key_weight = params.get("attention_key", None if query is None else query.T)
        padding = g.floats(g("Transpose", g("GreaterOrEqual", g.times(ids), lengths)))
        g.output("values", values, ["batch", "source", widths[-1]])
        g.output("keys", _through(g, values, key_weight), ["batch", "source", "key"])
        g.output("padding", g("Mul", padding, LOWEST), ["batch", "source"])
    g.state_outputs("state", state, widths)
    return g.finished("encoder")


def _attended(g: Graph, params: Weights, layout: Layout, h: str, width: int) -> str:
    """The context. This adds the inputs that come from the encoder, and the output `attention`."""
    lines = g.input("lines", ["rows"], INT64)
    values = g("Gather", g.input("values", ["batch", "source", width]), lines)
    keys = g("Gather", g.input("keys", ["batch", "source", "key"]), lines)
    padding = g("Gather", g.input("padding", ["batch", "source"]), lines)
    if layout.attention == "additive":
        summed = g("Add", keys, g.with_axis(g.linear(h, params["attention_query"]), 1))
        vector = params["attention_vector"]
        flat = g("Reshape", g("Tanh", summed), integers(-1, len(vector)))
        # onnxruntime is several times as quick with one row on the left as one column on the right.
        scores = g("Reshape", g("Gemm", vector[None], flat, transB=1), g("Shape", padding))
    else:
        scores = g.without_axis(g("MatMul", keys, g.with_axis(h, 2)), 2)
    shares = g("Softmax", g("Add", scores, padding), axis=1)
    g.output("attention", shares, ["rows", "source"])
    return g.without_axis(g("MatMul", g.with_axis(shares, 1), values), 1)


def _lstm_cell(g: Graph, summed: str, c: str, units: int) -> list[str]:
    """The new h and c, from the sums that feed the gates."""
    write, forget, candidate, output = g.gates(summed, 4, units)
    added = g("Mul", g("Sigmoid", write), g("Tanh", candidate))
    c = g("Add", g("Mul", g("Sigmoid", forget), c), added)
    return [g("Mul", g("Sigmoid", output), g("Tanh", c)), c]


def decoder_graph(params: Weights, layout: Layout, int8: bool) -> bytes:
    """Each hypothesis reads its token of `tokens`, from the row of the state that `parents` names.

    Those with one parent share its largest product. `best_tokens` are the `count` likeliest to come
    next.
    """
    g = Graph(int8)
    widths = _state_widths(params, layout)
    attends = layout.attention != "none"
    tokens = g.input("tokens", ["rows"], INT64)
    parents = g.input("parents", ["rows"], INT64)
    state = g.state_inputs(widths, "parents")
    new: list[str] = []
    for depth in range(len(layout.origins)):
        h, c = state[2 * depth : 2 * depth + 2]
        weights = params[f"decoder_{depth}_weight"], params[f"decoder_{depth}_bias"]
        if depth:
            summed = g.linear(g("Concat", new[-2], g("Gather", h, parents), axis=1), *weights)
        else:
            shared = g.linear(g("Concat", state[-1], h, axis=1) if attends else h, *weights)
            embedded = _embedded(g, params["embedding"], tokens, layout)
            own = g.linear(embedded, params["decoder_input"])
            summed = g("Add", g("Gather", shared, parents), own)
        new += _lstm_cell(g, summed, g("Gather", c, parents), widths[2 * depth])
    x = new[-2]
    if attends:
        new.append(_attended(g, params, layout, x, widths[-1]))
        x = g("Concat", x, new[-1], axis=1)
    x = _through(g, x, params.get("projection"))
    weight = params.get("softmax_weight", params["embedding"])
    log_probs = g("LogSoftmax", g.linear(x, weight, params["softmax_bias"]), axis=1)
    _, best = g.several(2, "TopK", log_probs, g.input("count", [1], INT64))
    g.output("log_probs", log_probs, ["rows", len(weight)])
    g.output("best_tokens", best, ["rows", "best"], INT64)
    g.state_outputs("next_state", new, widths, "rows")
    return g.finished("decoder_step")
