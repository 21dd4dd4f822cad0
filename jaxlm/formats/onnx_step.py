"""A language model's step as an ONNX graph of plain operators, which even small runtimes have."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlm.formats.onnx_library import TensorProto, helper, numpy_helper
from jaxlm.ops.arrays import RMS_FLOOR

_OPSET, _IR_VERSION = 13, 7


class Graph:
    """Values are known by name. An array given as an input becomes a constant, stored once."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._numbers = itertools.count()
        self.constants: dict[int, tuple[np.ndarray, str]] = {}

    def __call__(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}_{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), [name], **attributes))
        return name

    def several(self, count: int, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> list[str]:
        """An operator with `count` outputs."""
        names = [f"{operator.lower()}_{next(self._numbers)}" for _ in range(count)]
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), names, **attributes))
        return names

    def _name(self, value: str | np.ndarray) -> str:
        if isinstance(value, str):
            return value
        return self.constants.setdefault(id(value), (value, f"constant_{len(self.constants)}"))[1]

    def model(self, name: str, inputs: list[Any], outputs: list[Any], opsets: dict[str, int], version: int) -> Any:
        constants = [numpy_helper.from_array(array, key) for array, key in self.constants.values()]
        graph = helper.make_graph(self.nodes, name, inputs, outputs, constants)
        imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=version, producer_name="jaxlm")

    def linear(self, x: str, weight: np.ndarray, bias: np.ndarray | None = None) -> str:
        return self("Gemm", x, weight, *([] if bias is None else [bias]), transB=1)

    def columns(self, x: str, start: int, stop: int) -> str:
        return self("Slice", x, *(np.array([value], np.int64) for value in (start, stop, -1)))

    def gates(self, x: str, count: int, units: int) -> list[str]:
        return [self.columns(x, gate * units, (gate + 1) * units) for gate in range(count)]

    def lstm_cell(self, summed: str, c: str, units: int) -> list[str]:
        """The new h and c, from the sums that feed the gates."""
        i, f, z, o = self.gates(summed, 4, units)
        c = self("Add", self("Mul", self("Sigmoid", f), c), self("Mul", self("Sigmoid", i), self("Tanh", z)))
        return [self("Mul", self("Sigmoid", o), self("Tanh", c)), c]

    def towards(self, old: str, new: str, share: str) -> str:
        """old + share × (new - old)."""
        return self("Add", old, self("Mul", share, self("Sub", new, old)))


def _rms_normalised(g: Graph, x: str) -> str:
    square = g("Add", g("ReduceMean", g("Mul", x, x), axes=[-1]), np.array(RMS_FLOOR, np.float32))
    return g("Div", x, g("Sqrt", square))


def projected(g: Graph, projector: Mapping[str, np.ndarray], x: str) -> str:
    return g("Mul", _rms_normalised(g, g.linear(x, projector["weight"])), projector["scale"])


def context_inputs(g: Graph, weights: Mapping[str, np.ndarray], embedded: str, outputs: str) -> tuple[list[str], str]:
    """A context layer's gates for reading, and what is written to its sums."""
    count = len(weights["bias"]) // 2
    gates = g.gates(g("Sigmoid", g.linear(outputs, weights["weight"], weights["bias"])), 2 * count, 1)
    return gates[:count], g("Concat", *(g("Mul", write, embedded) for write in gates[count:]), axis=-1)


def with_context(g: Graph, weights: Mapping[str, np.ndarray], features: str, reads: list[str], sums: str) -> str:
    scales = np.split(weights["scale"], len(reads))
    parts = zip(reads, g.gates(sums, len(reads), len(scales[0])), scales, strict=True)
    return g("Sum", features, *(g("Mul", g("Mul", _rms_normalised(g, x), scale), read) for read, x, scale in parts))


def log_probs(g: Graph, params: Mapping[str, Any], x: str, cutoffs: Sequence[int]) -> str:
    weight = params.get("softmax_weight", params["embedding"])
    logits = g.linear(x, weight, params.get("softmax_bias"))
    if not cutoffs:
        return g("LogSoftmax", logits, axis=1)
    words, clusters = cutoffs[0], g.linear(x, params["cluster_weight"], params["cluster_bias"])
    head = g("LogSoftmax", g("Concat", g.columns(logits, 0, words), clusters, axis=1), axis=1)
    tails = [
        g("Add", g("LogSoftmax", g.columns(logits, a, b), axis=1), g.columns(head, words + i, words + i + 1))
        for i, (a, b) in enumerate(itertools.pairwise([*cutoffs, len(weight)]))
    ]
    return g("Concat", g.columns(head, 0, words), *tails, axis=1)


def to_onnx(
    params: Mapping[str, Any], cells: Sequence[Any], cutoffs: Sequence[int], metadata: Mapping[str, str]
) -> bytes:
    """Inputs `tokens` and `state_0`, `state_1`, ...; outputs `log_probs` and `next_state_0`, ...; any batch size."""
    g, numbers = Graph(), itertools.count()
    inputs = [helper.make_tensor_value_info("tokens", TensorProto.INT64, ["batch"])]
    outputs = [helper.make_tensor_value_info("log_probs", TensorProto.FLOAT, ["batch", len(params["embedding"])])]

    def carry(name: str, value: str, width: int) -> None:
        g("Identity", value, name=f"next_{name}")
        inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]))
        outputs.append(helper.make_tensor_value_info(f"next_{name}", TensorProto.FLOAT, ["batch", width]))

    x = embedded = g("Gather", params["embedding"], "tokens")
    for depth, cell in enumerate(cells):
        widths = cell.state_widths(cells[depth - 1].units if depth else params["embedding"].shape[1])
        state = [f"state_{next(numbers)}" for _ in widths]
        x, carried = cell.onnx_step(g, params[f"layer_{depth}"], x, state)
        for name, value, width in zip(state, carried, widths, strict=True):
            carry(name, value, width)
    features = projected(g, params["projector"], x) if "projector" in params else x
    if context := params.get("context_layer"):
        name, (reads, written) = f"state_{next(numbers)}", context_inputs(g, context, embedded, x)
        sums = g("Add", written, g("Mul", g("Sigmoid", context["decay"]), name))
        carry(name, sums, len(context["decay"]))
        features = with_context(g, context, features, reads, sums)
    g("Identity", log_probs(g, params, features, cutoffs), name="log_probs")
    model = g.model("step", inputs, outputs, {"": _OPSET}, _IR_VERSION)
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()
