"""Layers over whole padded sequences as ONNX nodes, in float32 or int8. A sequence is (time, batch, dim)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlm.formats.onnx_library import TensorProto, helper
from jaxlm.formats.onnx_step import Graph

RUNTIME = "com.microsoft"  # The domain of onnxruntime's own operators.
_LARGEST = 63  # With larger weights, products saturate on processors that have no VNNI.
_OPSET, _IR_VERSION = 13, 7
_ONE = np.array(1, np.float32)

Weights = Mapping[str, Any]
Shape = Sequence[int | str]


def rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix as int8, and each row's scale."""
    scales = np.abs(weight).max(axis=1).clip(min=1e-12) / _LARGEST
    return np.round(weight / scales[:, None]).astype(np.int8), scales


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _in_order(gates: np.ndarray, order: list[int]) -> np.ndarray:
    return gates.reshape(len(order), -1, *gates.shape[1:])[order].reshape(gates.shape)


class Layers(Graph):
    """Each matrix is stored once, however it is used. onnxruntime transposes and packs it while loading."""

    def __init__(self, int8: bool) -> None:
        super().__init__()
        self.int8 = int8
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._renamed: dict[str, str] = {}
        self._rounded: dict[int, tuple[np.ndarray, ...]] = {}

    def input(self, name: str, shape: Shape, kind: int | None = None) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind or TensorProto.FLOAT, shape))
        return name

    def output(self, name: str, value: str, shape: Shape, kind: int | None = None) -> None:
        """The value itself takes the name if it can, since onnxruntime would copy it through an Identity."""
        is_taken = value in self._renamed or any(given.name == value for given in self._inputs)
        self._renamed[self("Identity", value) if is_taken else value] = name
        self._outputs.append(helper.make_tensor_value_info(name, kind or TensorProto.FLOAT, shape))

    def finished(self, name: str, metadata: dict[str, str] | None = None) -> bytes:
        for values in (values for node in self.nodes for values in (node.input, node.output)):
            values[:] = [self._renamed.get(value, value) for value in values]
        opsets = {"": _OPSET} | ({RUNTIME: 1} if self.int8 else {})
        model = self.model(name, self._inputs, self._outputs, opsets, _IR_VERSION)
        helper.set_model_props(model, metadata or {})
        return model.SerializeToString()

    def loop(self, count: str, first: Sequence[str], step: Callable[[str, list[str]], list[str]]) -> list[str]:
        """Apply `step(turn, values)` `count` times. It may use any value from outside. All values are float32."""
        start = len(self.nodes)
        turn, going, *values = (f"loop_{start}_{index}" for index in range(2 + len(first)))
        results = [self("Identity", value) for value in (going, *step(turn, values))]
        kinds = [TensorProto.INT64, TensorProto.BOOL, *[TensorProto.FLOAT] * len(first)]
        shapes: list[Any] = [[], [], *[None] * len(first)]
        inputs = list(map(helper.make_tensor_value_info, [turn, going, *values], kinds, shapes))
        outputs = list(map(helper.make_tensor_value_info, results, kinds[1:], shapes[1:]))
        body = helper.make_graph(self.nodes[start:], f"loop_{start}", inputs, outputs)
        del self.nodes[start:]
        return self.several(len(first), "Loop", count, np.array(True), *first, body=body)

    def _stored(self, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        if id(weight) not in self._rounded:
            self._rounded[id(weight)] = *rounded(weight), weight  # Holding the matrix keeps its id from being reused.
        return self._rounded[id(weight)][:2]

    def linear(self, x: str, weight: np.ndarray, bias: np.ndarray | None = None) -> str:
        if not self.int8:
            product = self("MatMul", x, self("Transpose", weight))
            return product if bias is None else self("Add", product, bias)
        values, scales = self._stored(weight)
        added = () if bias is None else ("", bias)
        return self("DynamicQuantizeMatMul", x, self("Transpose", values), scales, *added, domain=RUNTIME)

    def embedded(self, table: np.ndarray, ids: str) -> str:
        if not self.int8:
            return self("Gather", table, ids)
        values, scales = self._stored(table)
        return self("Mul", self.floats(self("Gather", values, ids)), self.with_axis(self("Gather", scales, ids), -1))

    def floats(self, x: str | np.ndarray) -> str:
        return self("Cast", x, to=TensorProto.FLOAT)

    def with_axis(self, x: str | np.ndarray, axis: int) -> str:
        return self("Unsqueeze", x, integers(axis))

    def without_axis(self, x: str, axis: int) -> str:
        return self("Squeeze", x, integers(axis))

    def sum(self, x: str, axis: int) -> str:
        return self("ReduceSum", x, integers(axis), keepdims=0)

    def times(self, x: str) -> str:
        """Each step's number, as (time, 1)."""
        zero, one = np.array(0, np.int64), np.array(1, np.int64)
        return self.with_axis(self("Range", zero, self("Gather", self("Shape", x), zero), one), 1)

    def zeros(self, lengths: str, width: int) -> str:
        """(batch, width)."""
        return self("ConstantOfShape", self("Concat", self("Shape", lengths), integers(width), axis=0))

    def at(self, x: str, times: str) -> str:
        """Each row's value at its own time, as (batch, dim)."""
        return self("GatherND", self("Transpose", x, perm=[1, 0, 2]), self.with_axis(times, 1), batch_dims=1)

    def reversed(self, x: str, lengths: str) -> str:
        return self("ReverseSequence", x, lengths, time_axis=0, batch_axis=1)

    def lstm(self, weights: Weights, x: str, lengths: str, state: Sequence[str]) -> tuple[str, list[str]]:
        """Every output, and the state at each row's length. ONNX's gates are in the order i, o, f, g."""
        w, r, bias = (_in_order(weights[name], [0, 3, 1, 2]) for name in ("input_weight", "hidden_weight", "bias"))
        biases, units = np.r_[bias, np.zeros_like(bias)][None], r.shape[1]
        if not self.int8:
            return self._recurrent("LSTM", x, [w[None], r[None], biases], lengths, state, hidden_size=units)
        (w, w_scales), (r, r_scales), centres = rounded(w), rounded(r), np.zeros((1, 4 * units), np.int8)
        scaling = "", w_scales[None], centres, r_scales[None], centres
        matrices = w.T[None], r.T[None], biases
        return self._recurrent(
            "DynamicQuantizeLSTM", x, matrices, lengths, state, *scaling, hidden_size=units, domain=RUNTIME
        )

    def gru(self, weights: Weights, x: str, lengths: str, state: Sequence[str]) -> tuple[str, list[str]]:
        """ONNX's gates are in the order z, r, n. onnxruntime has no int8 GRU, so int8 makes this one only smaller."""
        names = "input_weight", "hidden_weight", "bias", "hidden_bias"
        w, r, *biases = (_in_order(weights[name], [1, 0, 2]) for name in names)
        given = self._restored(w), self._restored(r), np.concatenate(biases)[None]
        return self._recurrent("GRU", x, given, lengths, state, hidden_size=r.shape[1], linear_before_reset=1)

    def _restored(self, weight: np.ndarray) -> str | np.ndarray:
        if not self.int8:
            return weight[None]
        values, scales = rounded(weight)
        return self("Mul", self.floats(values[None]), scales[:, None])

    def _recurrent(
        self, operator: str, x: str, weights: Sequence[Any], lengths: str, state: Sequence[str], *more: Any, **keys: Any
    ) -> tuple[str, list[str]]:
        reach, first = self("Cast", lengths, to=TensorProto.INT32), [self.with_axis(part, 0) for part in state]
        outputs, *last = self.several(1 + len(state), operator, x, *weights, reach, *first, *more, **keys)
        return self.without_axis(outputs, 1), [self.without_axis(part, 0) for part in last]

    def qrnn(
        self, weights: Weights, x: str, lengths: str, state: Sequence[str], zoneout: float
    ) -> tuple[str, list[str]]:
        """A second part of the state is the input before the first."""
        carried = []
        if state[1:]:
            history = self("Concat", self.with_axis(state[1], 0), x, axis=0)
            x = self("Concat", x, self("Slice", history, integers(0), integers(-1)), axis=2)
            carried.append(self.at(history, lengths))
        z, f, o = self.gates(self.linear(x, weights["weight"], weights["bias"]), 3, len(weights["bias"]) // 3)
        update = self("Mul", self("Sigmoid", f), np.array(1 - zoneout, np.float32))
        added, kept = self("Mul", update, self("Tanh", z)), self("Sub", _ONE, update)
        cells, last = self.fading_sums(state[0], added, kept, lengths)
        return self("Mul", self("Sigmoid", o), cells), [last, *carried]

    def fading_sums(self, first: str, added: str, kept: str, lengths: str) -> tuple[str, str]:
        """Every sₜ = addedₜ + keptₜ · sₜ₋₁, and the one at each row's length."""
        real = self.with_axis(self("Less", self.times(added), lengths), 2)
        steps = self("Mul", self.floats(real), added), self("Where", real, kept, _ONE)
        last, sums = self.several(2, "Scan", first, *steps, body=_fading_step(), num_scan_inputs=2)
        return sums, last


def _fading_step() -> Any:
    nodes = [
        helper.make_node("Mul", ["kept", "sum"], ["faded"]),
        helper.make_node("Add", ["added", "faded"], ["new_sum"]),
        helper.make_node("Identity", ["new_sum"], ["every_sum"]),
    ]
    names = "sum", "added", "kept", "new_sum", "every_sum"
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None]) for name in names]
    return helper.make_graph(nodes, "fading_step", values[:3], values[3:])
