"""The translator as two ONNX graphs: its encoder, and one step of its decoder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.formats.onnx_layers import Layers, Shape, Weights
from jaxlm.formats.onnx_library import TensorProto


class Layout(NamedTuple):
    """What a translator's weights do not say."""

    attention: str
    embedding_scale: float
    origins: Sequence[int]  # The encoder layer that each decoder layer starts from.


def _embedded(g: Layers, table: np.ndarray, ids: str, layout: Layout) -> str:
    return g("Mul", g.embedded(table, ids), np.array(layout.embedding_scale, np.float32))


def _through(g: Layers, x: str, weight: np.ndarray | None) -> str:
    return x if weight is None else g.linear(x, weight)


def _state_widths(params: Weights, layout: Layout) -> list[int]:
    """Each layer's h and c, and with attention the last context."""
    units = [len(params[f"decoder_{depth}_bias"]) // 4 for depth in range(len(layout.origins))]
    context = params["decoder_0_weight"].shape[1] - units[0]
    return [width for width in (*np.repeat(units, 2).tolist(), context) if width]


def encoder_graph(params: Weights, layout: Layout, int8: bool) -> bytes:
    """From `ids` and `lengths` to the decoder's first state, and with attention its `values`, `keys` and `padding`."""
    g, finals = Layers(int8), []
    ids = g("Transpose", g.input("ids", ["batch", "source"], TensorProto.INT64))
    lengths = g.input("lengths", ["batch"], TensorProto.INT64)

    def run(weights: Weights, x: str) -> tuple[str, list[str]]:
        return g.lstm(weights, x, lengths, [g.zeros(lengths, weights["hidden_weight"].shape[1])] * 2)

    x = _embedded(g, params["source_embedding"], ids, layout)
    for depth in range(sum(name.startswith("encoder_") for name in params)):
        x, final = run(params[f"encoder_{depth}"], below := x)
        if not depth and "reverse_encoder" in params:
            backwards, other = run(params["reverse_encoder"], g.reversed(below, lengths))
            x = g("Concat", x, g.reversed(backwards, lengths), axis=2)
            final = [g("Concat", *both, axis=1) for both in zip(final, other, strict=True)]
        finals.append(final)
    widths, state = _state_widths(params, layout), []
    for depth, origin in enumerate(layout.origins):
        state += [_through(g, finals[origin][n], params.get(f"bridge_{depth}_{part}")) for n, part in enumerate("hc")]
    if layout.attention != "none":
        state.append(g.zeros(lengths, widths[-1]))
        values, query = g("Transpose", x, perm=[1, 0, 2]), params.get("attention_query")
        key_weight = params.get("attention_key", None if query is None else query.T)
        padding = g.floats(g("Transpose", g("GreaterOrEqual", g.times(ids), lengths)))
        g.output("values", values, ["batch", "source", widths[-1]])
        g.output("keys", _through(g, values, key_weight), ["batch", "source", "key"])
        g.output("padding", g("Mul", padding, np.array(-1e30, np.float32)), ["batch", "source"])
    for number, (value, width) in enumerate(zip(state, widths, strict=True)):
        g.output(f"state_{number}", value, ["batch", width])
    return g.finished("encoder")


def _attended(g: Layers, params: Weights, layout: Layout, h: str, width: int) -> str:
    """The context. This adds the inputs that come from the encoder, and the output `attention`."""
    lines = g.input("lines", ["rows"], TensorProto.INT64)
    shapes: dict[str, Shape] = {"values": [width], "keys": ["key"], "padding": []}
    values, keys, padding = (g("Gather", g.input(k, ["batch", "source", *last]), lines) for k, last in shapes.items())
    if layout.attention == "additive":
        summed = g("Add", keys, g.with_axis(g.linear(h, params["attention_query"]), 1))
        scores = g("MatMul", g("Tanh", summed), params["attention_vector"])
    else:
        scores = g.without_axis(g("MatMul", keys, g.with_axis(h, 2)), 2)
    g.output("attention", shares := g("Softmax", g("Add", scores, padding), axis=1), ["rows", "source"])
    return g.without_axis(g("MatMul", g.with_axis(shares, 1), values), 1)


def decoder_graph(params: Weights, layout: Layout, int8: bool) -> bytes:
    """Each hypothesis reads its token of `tokens`, from the row of the state that `parents` names.

    Those with one parent share its largest product. `best_tokens` are the `count` likeliest to come next.
    """
    g, widths, attends = Layers(int8), _state_widths(params, layout), layout.attention != "none"
    tokens, parents = (g.input(name, ["rows"], TensorProto.INT64) for name in ("tokens", "parents"))
    state = [g.input(f"state_{number}", ["parents", width]) for number, width in enumerate(widths)]
    new: list[str] = []
    for depth in range(len(layout.origins)):
        (h, c), weights = state[2 * depth : 2 * depth + 2], (params[f"decoder_{depth}_{x}"] for x in ("weight", "bias"))
        if depth:
            summed = g.linear(g("Concat", new[-2], g("Gather", h, parents), axis=1), *weights)
        else:
            shared = g.linear(g("Concat", state[-1], h, axis=1) if attends else h, *weights)
            own = g.linear(_embedded(g, params["embedding"], tokens, layout), params["decoder_input"])
            summed = g("Add", g("Gather", shared, parents), own)
        new += g.lstm_cell(summed, g("Gather", c, parents), widths[2 * depth])
    x = new[-2]
    if attends:
        new.append(_attended(g, params, layout, x, widths[-1]))
        x = g("Concat", x, new[-1], axis=1)
    x, weight = _through(g, x, params.get("projection")), params.get("softmax_weight", params["embedding"])
    log_probs = g("LogSoftmax", g.linear(x, weight, params["softmax_bias"]), axis=1)
    _, best = g.several(2, "TopK", log_probs, g.input("count", [1], TensorProto.INT64))
    g.output("log_probs", log_probs, ["rows", len(weight)])
    g.output("best_tokens", best, ["rows", "best"], TensorProto.INT64)
    for number, (value, width) in enumerate(zip(new, widths, strict=True)):
        g.output(f"next_state_{number}", value, ["rows", width])
    return g.finished("decoder_step")
