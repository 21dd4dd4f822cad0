"""The recurrent layers and the AWD encoder, as ONNX nodes over padded sequences."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.onnx.graph import RUNTIME, Graph, Value, Weights, integers, number, rounded
from jaxlm.onnx.messages import INT32
from jaxlm.ops.constants import RMS_FLOOR

Read = tuple[str, list[str]]  # Every output, and the state at each row's length.
_MOST_DEVIATIONS = 10  # Of a normalised feature. A wider range would make int8's steps coarse.
_SATURATED = 30.0  # Its sigmoid and its tanh are 1 in float32.


class Stack(NamedTuple):
    """An encoder's layers."""

    cell: str
    zoneout: float
    state_widths: Sequence[Sequence[int]]  # For each layer, and then for any context layer.
    own_cells: Sequence[Any] = ()  # A user's layers, which can write only one time step.

    @classmethod
    def of(cls, model: Mapping[str, Any], params: Weights) -> "Stack":
        """Of built-in cells. `model` is that section of a run's config."""
        cell = model["cell"]
        widths: list[tuple[int, ...]] = []
        for depth in range(model["layers"]):
            units = len(params[f"layer_{depth}"]["bias"]) // (3 if cell in ("gru", "qrnn") else 4)
            widths.append((units,) if cell in ("gru", "qrnn") else (units, units))
        if cell == "qrnn":
            widths[0] += (params["embedding"].shape[1],)
        if "context_layer" in params:
            widths.append((len(params["context_layer"]["decay"]),))
        return cls(cell, model["zoneout"], widths)

    @property
    def flat_widths(self) -> list[int]:
        return list(itertools.chain(*self.state_widths))


def largest_magnitude(array: np.ndarray) -> float:
    return float(max(array.max(), -array.min()))


def _in_order(gates: np.ndarray, order: list[int]) -> np.ndarray:
    return gates.reshape(len(order), -1, *gates.shape[1:])[order].reshape(gates.shape)


def lstm(
    g: Graph, weights: Weights, x: str, lengths: str, state: Sequence[str], bound: float
) -> Read:
    """No input's magnitude is over `bound`."""
    if g.int8:
        return _int8_lstm(g, weights, x, lengths, state, bound)
    from_x, from_h, biases = _lstm_arrays(weights)
    given = x, from_x[None], from_h[None], biases
    return _recurrent(g, "LSTM", given, lengths, state, hidden_size=from_h.shape[1])


def _lstm_arrays(weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ONNX's gates are in the order i, o, f, g."""
    names = "input_weight", "hidden_weight", "bias"
    from_x, from_h, bias = (_in_order(weights[name], [0, 3, 1, 2]) for name in names)
    return from_x, from_h, np.r_[bias, np.zeros_like(bias)][None]


def _int8_lstm(
    g: Graph, weights: Weights, x: str, lengths: str, state: Sequence[str], bound: float
) -> Read:
    """onnxruntime rounds activations to the range of the whole batch, and takes no other range.

    So the layer gets two more inputs and two more units, which stay at the ends of the possible
    range and feed nothing. The scales are then fixed, and no row depends on the others.
    """
    units = weights["hidden_weight"].shape[1]
    from_x, from_h, biases = _lstm_arrays(_with_pinned_units(weights))
    from_x, x_scales = rounded(from_x)
    from_h, h_scales = rounded(from_h)
    centres = np.zeros((1, len(from_h)), np.int8)
    scaling = "", x_scales[None], centres, h_scales[None], centres
    h, c = state
    first = [_with_ends(g, h, 1.0), _with_ends(g, c, _SATURATED)]
    # The margin allows for rounding in whatever made the inputs.
    given = _with_ends(g, x, 1.001 * bound), from_x.T[None], from_h.T[None], biases
    about = {"hidden_size": units + 2, "domain": RUNTIME}
    outputs, last = _recurrent(g, "DynamicQuantizeLSTM", given, lengths, first, *scaling, **about)
    return g.columns(outputs, 0, units), [g.columns(part, 0, units) for part in last]


def _with_pinned_units(weights: Weights) -> Weights:
    """The new units never write or forget, and show their cells in full."""

    def widened(weight: np.ndarray) -> np.ndarray:
        by_gate = weight.reshape(4, -1, weight.shape[1])
        padded = np.pad(by_gate, [(0, 0), (0, 2), (0, 2)])
        return padded.reshape(-1, padded.shape[2])

    write_keep_candidate_read = np.array([-_SATURATED, _SATURATED, 0, _SATURATED], np.float32)
    new_biases = np.repeat(write_keep_candidate_read[:, None], 2, axis=1)
    return {
        "input_weight": widened(weights["input_weight"]),
        "hidden_weight": widened(weights["hidden_weight"]),
        "bias": np.hstack([weights["bias"].reshape(4, -1), new_biases]).ravel(),
    }


def _with_ends(g: Graph, x: str, end: float) -> str:
    """With two more columns, which hold minus and plus `end`."""
    leading = g.columns(g("Shape", x), 0, -1)
    ends = g("Expand", np.array([-end, end], np.float32), g("Concat", leading, integers(2), axis=0))
    return g("Concat", x, ends, axis=-1)


def _mogrifier(g: Graph, weights: Weights, x: str, lengths: str, state: Sequence[str]) -> Read:
    def step(h: str, c: str, from_x: str, scale: str, real: str) -> list[str]:
        from_h = g.linear(g("Mul", h, scale), weights["hidden_weight"])
        summed = g("Add", from_x, from_h)
        write, keep, candidate, read = g.gates(summed, 4, len(weights["gate_weight"]))
        kept = g("Mul", g("Sigmoid", keep), c)
        written = g("Mul", g("Sigmoid", write), g("Tanh", candidate))
        new_c = g("Add", kept, written)
        new_h = g("Mul", g("Sigmoid", read), g("Tanh", new_c))
        is_real = g("Greater", real, number(0))
        return [g("Where", is_real, new_h, h), g("Where", is_real, new_c, c), new_h]

    inputs = g.linear(x, weights["input_weight"], weights["bias"])
    scales = g("Mul", g("Sigmoid", g.linear(x, weights["gate_weight"])), number(2))
    *last, outputs = g.scan(state, [inputs, scales, g.floats(g.real(x, lengths))], step)
    return outputs, last


def _gru(g: Graph, weights: Weights, x: str, lengths: str, state: Sequence[str]) -> Read:
    """ONNX's gates are in the order z, r, n."""
    if g.int8:
        return _int8_gru(g, weights, x, lengths, state)
    names = "input_weight", "hidden_weight", "bias", "hidden_bias"
    from_x, from_h, *biases = (_in_order(weights[name], [1, 0, 2]) for name in names)
    given = x, from_x[None], from_h[None], np.concatenate(biases)[None]
    units = from_h.shape[1]
    return _recurrent(g, "GRU", given, lengths, state, hidden_size=units, linear_before_reset=1)


def _int8_gru(g: Graph, weights: Weights, x: str, lengths: str, state: Sequence[str]) -> Read:
    """onnxruntime has no such operator. Its float32 one rounds differently in each size of batch,
    which the next int8 product would magnify.
    """
    units = weights["hidden_weight"].shape[1]

    def step(h: str, from_x: str, real: str) -> list[str]:
        from_h = g.linear(g.operand(h, 1.0), weights["hidden_weight"], weights["hidden_bias"])
        x_reset, x_keep, x_candidate = g.gates(from_x, 3, units)
        h_reset, h_keep, h_candidate = g.gates(from_h, 3, units)
        reset = g("Sigmoid", g("Add", x_reset, h_reset))
        keep = g("Sigmoid", g("Add", x_keep, h_keep))
        candidate = g("Tanh", g("Add", x_candidate, g("Mul", reset, h_candidate)))
        new_h = g("Add", candidate, g("Mul", keep, g("Sub", h, candidate)))
        return [g("Where", g("Greater", real, number(0)), new_h, h), new_h]

    inputs = g.linear(x, weights["input_weight"], weights["bias"])
    *last, outputs = g.scan(state, [inputs, g.floats(g.real(x, lengths))], step)
    return outputs, last


def _recurrent(
    g: Graph,
    operator: str,
    given: Sequence[Value],
    lengths: str,
    state: Sequence[str],
    *more: Any,
    **attributes: Any,
) -> Read:
    reach = g("Cast", lengths, to=INT32)
    first = [g.with_axis(part, 0) for part in state]
    outputs, *last = g.several(1 + len(state), operator, *given, reach, *first, *more, **attributes)
    return g.without_axis(outputs, 1), [g.without_axis(part, 0) for part in last]


def _qrnn(
    g: Graph, weights: Weights, x: str, lengths: str, state: Sequence[str], zoneout: float
) -> Read:
    """A second part of the state is the input before the first."""
    carried = []
    if state[1:]:
        history = g("Concat", g.with_axis(state[1], 0), x, axis=0)
        x = g("Concat", x, g("Slice", history, integers(0), integers(-1)), axis=2)
        carried.append(g.at(history, lengths))
    summed = g.linear(x, weights["weight"], weights["bias"])
    candidate, forget, output = g.gates(summed, 3, len(weights["bias"]) // 3)
    update = g("Mul", g("Sigmoid", forget), number(1 - zoneout))
    added = g("Mul", update, g("Tanh", candidate))
    cells, last = g.fading_sums(state[0], added, g("Sub", number(1), update), lengths)
    return g("Mul", g("Sigmoid", output), cells), [last, *carried]


def _rms_normalised(g: Graph, x: str, scale: np.ndarray) -> str:
    if g.int8:
        # The last bit of ReduceMean depends on a row's place, and rounding would magnify that.
        return g("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=RMS_FLOOR)
    square = g("Add", g("ReduceMean", g("Mul", x, x), axes=[-1]), number(RMS_FLOOR))
    return g("Mul", g("Div", x, g("Sqrt", square)), scale)


def _recalled(
    g: Graph, weights: Weights, embedded: str, outputs: str, lengths: str, first: str
) -> tuple[list[str], str]:
    """What each part of a context layer adds to the features, and its last sums."""
    count = len(weights["bias"]) // 2
    summed = g.linear(outputs, weights["weight"], weights["bias"])
    gates = g.gates(g("Sigmoid", summed), 2 * count, 1)
    written = g("Concat", *(g("Mul", write, embedded) for write in gates[count:]), axis=-1)
    sums, last = g.fading_sums(first, written, g("Sigmoid", weights["decay"]), lengths)
    scales = np.split(weights["scale"], count)
    parts = zip(gates[:count], g.gates(sums, count, len(scales[0])), scales, strict=True)
    return [g("Mul", _rms_normalised(g, part, scale), read) for read, part, scale in parts], last


def feature_bound(params: Weights) -> float | None:
    """A magnitude that the features hardly ever pass, if one is known. A cell's never pass 1."""
    if "context_layer" in params:
        return None
    if "projector" not in params:
        return 1.0
    scale = params["projector"]["scale"]
    certain = math.sqrt(len(scale)) * largest_magnitude(scale)
    return min(certain, _MOST_DEVIATIONS * math.sqrt(np.square(scale).mean()))


def encoded(
    g: Graph, params: Weights, stack: Stack, embedded: str, lengths: str, state: Sequence[str] = ()
) -> Read:
    """The features of embedded tokens, and the new state.

    The state is flat, and zero by default.
    """

    def layer(depth: int, weights: Weights, x: str, first: list[str]) -> Read:
        if stack.own_cells:
            output, last = stack.own_cells[depth].onnx_step(g, weights, g.without_axis(x, 0), first)
            return g.with_axis(output, 0), last
        if stack.cell == "qrnn":
            return _qrnn(g, weights, x, lengths, first, stack.zoneout)
        if stack.cell == "lstm":
            bound = 1.0 if depth else largest_magnitude(params["embedding"])
            return lstm(g, weights, x, lengths, first, bound)
        read = {"mogrifier": _mogrifier, "gru": _gru}[stack.cell]
        return read(g, weights, x, lengths, first)

    parts = iter(state or [g.zeros(lengths, width) for width in stack.flat_widths])
    context = params.get("context_layer")
    x = embedded
    carried = []
    for depth, widths in enumerate(stack.state_widths[:-1] if context else stack.state_widths):
        first = [next(parts) for _ in widths]
        below = x
        x, last = layer(depth, params[f"layer_{depth}"], below, first)
        carried += last
        if f"reverse_layer_{depth}" in params:
            weights = params[f"reverse_layer_{depth}"]
            backwards, _ = layer(depth, weights, g.reversed(below, lengths), first)
            x = g("Concat", x, g.reversed(backwards, lengths), axis=2)
    features = x
    if "projector" in params:
        projector = params["projector"]
        projected = g.linear(g.operand(x, 1.0), projector["weight"])
        features = _rms_normalised(g, projected, projector["scale"])
    if not context:
        return features, carried
    added, last_sums = _recalled(g, context, embedded, x, lengths, next(parts))
    return g("Sum", features, *added), [*carried, last_sums]
