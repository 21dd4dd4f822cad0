"""The classifiers as ONNX graphs, from padded `ids` and their `lengths` to `logits`."""

import numpy as np

from jaxlm.onnx.encoder import Stack, encoded
from jaxlm.onnx.graph import LOWEST, Graph, Weights, integer, integers, number
from jaxlm.ops.constants import CORRECTION, VARIANCE_FLOOR

WINDOW = 1024  # Tokens of each text that are read at a time.


def _largest(g: Graph, x: str, counted: str) -> str:
    return g("ReduceMax", g("Where", counted, x, LOWEST), axes=[0], keepdims=0)


def _pooled(g: Graph, params: Weights, x: str, lengths: str) -> str:
    """As `concat_pool`."""
    last = g.at(x, g("Sub", lengths, integers(1)))
    if "reverse_layer_0" in params:
        width = params["embedding"].shape[1]
        first = g.columns(g("Gather", x, integer(0)), width // 2, width)
        last = g("Concat", g.columns(last, 0, width // 2), first, axis=1)
    real = g.real(x, lengths)
    shares = g.floats(real)
    mean = g("Div", g.sum(g("Mul", x, shares), 0), g.sum(shares, 0))
    return g("Concat", last, _largest(g, x, real), mean, axis=1)


def _pooled_in_windows(
    g: Graph, params: Weights, stack: Stack, ids: str, lengths: str, positions: int
) -> str:
    """As `_pooled`, over each text's last `positions`. One window's features are held at a time."""
    window = integer(WINDOW)
    one = integer(1)

    def read_window(turn: str, last: str, largest: str, total: str, *state: str) -> list[str]:
        start = g.with_axis(g("Mul", turn, window), 0)
        some = g("Slice", ids, start, g("Add", start, window), integers(0))
        left = g("Sub", lengths, start)
        # A row that has ended reads one token more, which counts for nothing.
        reach = g("Clip", left, one, window)
        embedded = g.embedded(params["embedding"], some)
        x, carried = encoded(g, params, stack, embedded, reach, state)
        is_early = g.real(some, g("Sub", left, integers(positions)))
        counted = g("And", g.real(some, left), g("Not", is_early))
        has_tokens = g.with_axis(g("GreaterOrEqual", left, one), 1)
        last = g("Where", has_tokens, g.at(x, g("Sub", reach, one)), last)
        largest = g("Max", largest, _largest(g, x, counted))
        total = g("Add", total, g.sum(g("Mul", x, g.floats(counted)), 0))
        return [last, largest, total, *carried]

    zeros = g.zeros(lengths, params["embedding"].shape[1])
    state = [g.zeros(lengths, width) for width in stack.flat_widths]
    longest = g("ReduceMax", lengths, keepdims=0)
    turns = g("Add", g("Div", g("Sub", longest, one), window), one)
    first = [zeros, g("Add", zeros, LOWEST), zeros, *state]
    last, largest, total, *_ = g.loop(turns, first, read_window)
    counts = g.with_axis(g.floats(g("Min", lengths, integers(positions))), 1)
    return g("Concat", last, largest, g("Div", total, counts), axis=1)


def _block(g: Graph, weights: Weights, x: str) -> str:
    if "running_mean" in weights:
        factor = weights["scale"] / np.sqrt(weights["running_variance"] + VARIANCE_FLOOR)
        x = g("Add", g("Mul", g("Sub", x, weights["running_mean"]), factor), weights["shift"])
    return g.linear(x, weights["weight"], weights["bias"])


def classifier_graph(params: Weights, stack: Stack, positions: int | None, int8: bool) -> bytes:
    """Only each text's last `positions` are pooled. With no such limit, a text is read whole."""
    g = Graph(int8)
    ids, lengths = g.padded_ids()
    if positions is None:
        features, _ = encoded(g, params, stack, g.embedded(params["embedding"], ids), lengths)
        x = _pooled(g, params, features, lengths)
    else:
        x = _pooled_in_windows(g, params, stack, ids, lengths, positions)
    for depth in range(sum(name.startswith("head_") for name in params)):
        x = _block(g, params[f"head_{depth}"], g("Relu", x) if depth else x)
    g.output("logits", x, ["batch", "classes"])
    return g.finished("classifier")


def student_graph(params: Weights, stack: Stack, int8: bool) -> bytes:
    g = Graph(int8)
    ids, lengths = g.padded_ids()
    embedded = g.embedded(params["embedding"], ids)
    features, _ = encoded(g, params, stack, embedded, lengths)
    scores = g("MatMul", features, params["gate"]["kernel"])
    shares = g("Softmax", g("Where", g.real(ids, lengths), scores, LOWEST), axis=0)
    width = params["embedding"].shape[1]
    mean = g("Mul", g.sum(g("Mul", shares, embedded), 0), number(width**-0.5))
    pooled = _pooled(g, params, features, lengths)
    vector = g("Add", mean, g("Mul", _block(g, params["correction"], pooled), number(CORRECTION)))
    by_vector = _block(g, params["head_0"], g("LpNormalization", vector, axis=1, p=2))
    by_pooled = _block(g, params["head_1"], pooled)
    g.output("logits", g("Add", by_vector, by_pooled), ["batch", "classes"])
    return g.finished("student")
