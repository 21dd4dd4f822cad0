"""The models that are built on the AWD encoder, as ONNX graphs from padded `ids` and their `lengths`."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.formats.onnx_layers import Layers, Weights, integers
from jaxlm.formats.onnx_library import TensorProto
from jaxlm.formats.onnx_step import context_inputs, log_probs, projected, with_context
from jaxlm.ops.pooling import VARIANCE_FLOOR

_LOWEST = np.array(-1e30, np.float32)
_WINDOW = 1024  # Tokens of each text that a classifier reads at a time.


class Stack(NamedTuple):
    """What an encoder's weights do not say."""

    cell: str
    zoneout: float
    state_widths: Sequence[Sequence[int]]  # For each layer, and then for any context layer.


def _inputs(g: Layers) -> tuple[str, str]:
    """The ids with time first, and the lengths."""
    ids, lengths = (
        g.input("ids", ["batch", "time"], TensorProto.INT64),
        g.input("lengths", ["batch"], TensorProto.INT64),
    )
    return g("Transpose", ids), lengths


def encoded(
    g: Layers, params: Weights, stack: Stack, x: str, lengths: str, state: Sequence[Sequence[str]] = ()
) -> tuple[str, list[str]]:
    """The features of embedded tokens, and the new state. By default the state starts at zero."""

    def layer(weights: Weights, x: str, first: Sequence[str]) -> tuple[str, list[str]]:
        if stack.cell == "qrnn":
            return g.qrnn(weights, x, lengths, first, stack.zoneout)
        return {"lstm": g.lstm, "gru": g.gru}[stack.cell](weights, x, lengths, first)

    state = state or [[g.zeros(lengths, width) for width in widths] for widths in stack.state_widths]
    embedded, context, carried = x, params.get("context_layer"), []
    for depth, first in enumerate(state[:-1] if context else state):
        below = x
        x, last = layer(params[f"layer_{depth}"], below, first)
        carried += last
        if weights := params.get(f"reverse_layer_{depth}"):
            x = g("Concat", x, g.reversed(layer(weights, g.reversed(below, lengths), first)[0], lengths), axis=2)
    features = projected(g, params["projector"], x) if "projector" in params else x
    if not context:
        return features, carried
    reads, written = context_inputs(g, context, embedded, x)
    sums, last_sums = g.fading_sums(state[-1][0], written, g("Sigmoid", context["decay"]), lengths)
    return with_context(g, context, features, reads, sums), [*carried, last_sums]


def language_model_graph(params: Weights, stack: Stack, cutoffs: Sequence[int], int8: bool) -> bytes:
    """`log_probs` and `target_log_probs` have an entry for each real position, row after row."""
    g, numbers, (vocab, width) = Layers(int8), itertools.count(), params["embedding"].shape
    (ids, lengths), targets = _inputs(g), g.input("targets", ["batch", "time"], TensorProto.INT64)
    state = [[g.input(f"state_{next(numbers)}", ["batch", size]) for size in sizes] for sizes in stack.state_widths]
    x, carried = encoded(g, params, stack, g.embedded(params["embedding"], ids), lengths, state)
    real = g("Reshape", g("Transpose", g("Less", g.times(ids), lengths)), integers(-1))
    places = g.without_axis(g("NonZero", real), 0)
    features = g("Gather", g("Reshape", g("Transpose", x, perm=[1, 0, 2]), integers(-1, width)), places)
    every, wanted = log_probs(g, params, features, cutoffs), g("Gather", g("Reshape", targets, integers(-1)), places)
    g.output("log_probs", every, ["tokens", vocab])
    g.output(
        "target_log_probs", g.without_axis(g("GatherElements", every, g.with_axis(wanted, 1), axis=1), 1), ["tokens"]
    )
    for number, (value, size) in enumerate(zip(carried, itertools.chain(*stack.state_widths), strict=True)):
        g.output(f"next_state_{number}", value, ["batch", size])
    return g.finished("language_model")


def _pooled(g: Layers, params: Weights, x: str, lengths: str, counted: str) -> str:
    """As `concat_pool`, over the positions that are `counted`, which is (time, batch, 1)."""
    last, width = g.at(x, g("Sub", lengths, integers(1))), params["embedding"].shape[1]
    if "reverse_layer_0" in params:
        first = g("Gather", x, np.array(0, np.int64))
        last = g("Concat", g.columns(last, 0, width // 2), g.columns(first, width // 2, width), axis=1)
    largest, shares = g("ReduceMax", g("Where", counted, x, _LOWEST), axes=[0], keepdims=0), g.floats(counted)
    return g("Concat", last, largest, g("Div", g.sum(g("Mul", x, shares), 0), g.sum(shares, 0)), axis=1)


def _block(g: Layers, weights: Weights, x: str) -> str:
    if "running_mean" in weights:
        factor = weights["scale"] / np.sqrt(weights["running_variance"] + VARIANCE_FLOOR)
        x = g("Add", g("Mul", g("Sub", x, weights["running_mean"]), factor), weights["shift"])
    return g.linear(x, weights["weight"], weights["bias"])


def _pooled_in_windows(g: Layers, params: Weights, stack: Stack, ids: str, lengths: str, positions: int) -> str:
    """As `_pooled`, over each text's last `positions`. Only one window's features are held at a time."""
    width = params["embedding"].shape[1]
    window = np.array(_WINDOW, np.int64)
    one = np.array(1, np.int64)

    def read_window(turn: str, carried: list[str]) -> list[str]:
        last, largest, total, *flat = carried
        parts = iter(flat)
        state = [[next(parts) for _ in widths] for widths in stack.state_widths]
        start = g.with_axis(g("Mul", turn, window), 0)
        some = g("Slice", ids, start, g("Add", start, window), integers(0))
        left = g("Sub", lengths, start)
        reach = g("Clip", left, one, window)  # A row that has ended reads one token more, which counts for nothing.
        x, flat = encoded(g, params, stack, g.embedded(params["embedding"], some), reach, state)
        times = g.times(some)
        is_late = g("GreaterOrEqual", times, g("Sub", left, integers(positions)))
        counted = g.with_axis(g("And", g("Less", times, left), is_late), 2)
        has_tokens = g.with_axis(g("GreaterOrEqual", left, one), 1)
        last = g("Where", has_tokens, g.at(x, g("Sub", reach, one)), last)
        largest = g("Max", largest, g("ReduceMax", g("Where", counted, x, _LOWEST), axes=[0], keepdims=0))
        total = g("Add", total, g.sum(g("Mul", x, g.floats(counted)), 0))
        return [last, largest, total, *flat]

    zeros = g.zeros(lengths, width)
    state = [g.zeros(lengths, size) for widths in stack.state_widths for size in widths]
    longest = g("ReduceMax", lengths, keepdims=0)
    turns = g("Add", g("Div", g("Sub", longest, one), window), one)
    last, largest, total, *_ = g.loop(turns, [zeros, g("Add", zeros, _LOWEST), zeros, *state], read_window)
    counts = g.with_axis(g.floats(g("Min", lengths, integers(positions))), 1)
    return g("Concat", last, largest, g("Div", total, counts), axis=1)


def classifier_graph(params: Weights, stack: Stack, positions: int | None, int8: bool) -> bytes:
    """Only each text's last `positions` are pooled. With no such limit, a text is read whole."""
    g = Layers(int8)
    ids, lengths = _inputs(g)
    if positions is None:
        x, _ = encoded(g, params, stack, g.embedded(params["embedding"], ids), lengths)
        x = _pooled(g, params, x, lengths, g.with_axis(g("Less", g.times(ids), lengths), 2))
    else:
        x = _pooled_in_windows(g, params, stack, ids, lengths, positions)
    for depth in range(sum(name.startswith("head_") for name in params)):
        x = _block(g, params[f"head_{depth}"], g("Relu", x) if depth else x)
    g.output("logits", x, ["batch", "classes"])
    return g.finished("classifier")


def student_graph(params: Weights, stack: Stack, correction: float, int8: bool) -> bytes:
    """`correction` is the share of the encoder's correction in a sentence's vector."""
    g, width = Layers(int8), params["embedding"].shape[1]
    ids, lengths = _inputs(g)
    x, _ = encoded(g, params, stack, tokens := g.embedded(params["embedding"], ids), lengths)
    real = g.with_axis(g("Less", g.times(ids), lengths), 2)
    shares = g("Softmax", g("Where", real, g("MatMul", x, params["gate"]["kernel"]), _LOWEST), axis=0)
    mean = g("Mul", g.sum(g("Mul", shares, tokens), 0), np.array(width**-0.5, np.float32))
    pooled = _pooled(g, params, x, lengths, real)
    vector = g("Add", mean, g("Mul", _block(g, params["correction"], pooled), np.array(correction, np.float32)))
    by_vector = _block(g, params["head_0"], g("LpNormalization", vector, axis=1, p=2))
    g.output("logits", g("Add", by_vector, _block(g, params["head_1"], pooled)), ["batch", "classes"])
    return g.finished("student")
