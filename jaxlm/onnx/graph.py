"""An ONNX graph that is built node by node, with float32 or int8 weights."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlm.onnx.messages import BOOL, FLOAT, INT64, Shape, add_constant, attribute, declared, schema

RUNTIME = "com.microsoft"  # The domain of onnxruntime's own operators.
LOWEST = np.array(-1e30, np.float32)
_LARGEST = 63  # With larger weights, products saturate on processors that have no VNNI.
_STEPS = 127  # An activation is rounded to so many steps on each side of zero.
_ZERO = np.array(128, np.uint8)

Weights = Mapping[str, Any]
Value = str | np.ndarray  # The name of a node's result, or a constant.


class Operand(NamedTuple):
    """The left side of some products. In int8, no row's scale depends on the other rows."""

    values: str
    bound: float = 1.0  # In int8, the magnitude that the last step stands for.
    peaks: str | None = None  # In int8, a column of any magnitudes that the rows were divided by.


class Part(NamedTuple):
    """One of the runs of rows that a matrix is cut into."""

    sizes: tuple[int, ...]
    number: int


def rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix as int8, and each row's scale."""
    scales = np.abs(weight).max(axis=1).clip(min=1e-12) / _LARGEST
    return np.round(weight / scales[:, None]).astype(np.int8), scales


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def integer(value: int) -> np.ndarray:
    return np.array(value, np.int64)


def number(value: float) -> np.ndarray:
    return np.array(value, np.float32)


class Graph:
    """Calling it adds an operator, and gives the name of the result.

    A sequence is (time, batch, dim). Each matrix is stored once, however it is used: onnxruntime
    transposes and packs it while loading.
    """

    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8
        self._nodes: list[Any] = []
        self._numbers = itertools.count()
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._renamed: dict[str, str] = {}
        # These two are by id(). They hold the array too, which keeps its id from being reused.
        self._constants: dict[int, tuple[np.ndarray, str]] = {}
        self._rounded: dict[int, tuple[np.ndarray, ...]] = {}
        self._parts: dict[tuple[int, tuple[int, ...]], list[str]] = {}  # By a constant's id().

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        """An operator with `count` outputs."""
        given = [self._name(value) for value in inputs]
        results = [f"{operator.lower()}_{next(self._numbers)}" for _ in range(count)]
        domain = attributes.pop("domain", None)
        node = schema.NodeProto(op_type=operator, domain=domain, input=given, output=results)
        node.attribute.extend(attribute(*item) for item in sorted(attributes.items()))
        self._nodes.append(node)
        return results

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        new_name = f"constant_{len(self._constants)}"
        return self._constants.setdefault(id(value), (value, new_name))[1]

    def input(self, name: str, shape: Shape, kind: int = FLOAT) -> str:
        self._inputs.append(declared(name, kind, shape))
        return name

    def optional_input(self, name: str, default: np.ndarray, kind: int) -> str:
        self._constants[id(default)] = default, name
        return self.input(name, default.shape, kind)

    def output(self, name: str, value: str, shape: Shape, kind: int = FLOAT) -> None:
        """The value itself takes the name if it can, since onnxruntime copies for an Identity."""
        if value in self._renamed or any(given.name == value for given in self._inputs):
            value = self("Identity", value)
        self._renamed[value] = name
        self._outputs.append(declared(name, kind, shape))

    def state_inputs(self, widths: Sequence[int], rows: str = "batch") -> list[str]:
        return [self.input(f"state_{index}", [rows, width]) for index, width in enumerate(widths)]

    def state_outputs(
        self, prefix: str, state: Sequence[str], widths: Sequence[int], rows: str = "batch"
    ) -> None:
        for index, (value, width) in enumerate(zip(state, widths, strict=True)):
            self.output(f"{prefix}_{index}", value, [rows, width])

    def finished(
        self, name: str, metadata: Mapping[str, Any] | None = None, opset: int = 13
    ) -> bytes:
        for node in self._nodes:
            for values in (node.input, node.output):
                values[:] = [self._renamed.get(value, value) for value in values]
        graph = {"name": name, "node": self._nodes, "input": self._inputs, "output": self._outputs}
        version = 7 if opset < 15 else 8  # The oldest format that has those operators.
        model = schema.ModelProto(graph=graph, ir_version=version, producer_name="jaxlm")
        for array, constant_name in self._constants.values():
            add_constant(model.graph, array, constant_name)
        model.opset_import.add(domain="", version=opset)
        if self.int8:
            model.opset_import.add(domain=RUNTIME, version=1)
        for key, value in (metadata or {}).items():
            model.metadata_props.add(key=key, value=str(value))
        return model.SerializeToString()

    def _body(
        self, step: Callable[..., list[str]], taken: Sequence[int], given: Sequence[int]
    ) -> Any:
        """The inner graph of a Loop or a Scan, from the types of what `step` takes and gives.

        The step may use any value from outside. Floats are (batch, dim), and the rest are scalars.
        """
        start = len(self._nodes)
        names = [f"inner_{next(self._numbers)}" for _ in taken]
        results = [self("Identity", value) for value in step(*names)]

        def inner(name: str, kind: int) -> Any:
            return declared(name, kind, ["batch", None] if kind == FLOAT else [])

        body = schema.GraphProto(name=names[0], node=self._nodes[start:])
        body.input.extend(map(inner, names, taken))
        body.output.extend(map(inner, results, given))
        del self._nodes[start:]
        return body

    def loop(self, count: str, first: Sequence[str], step: Callable[..., list[str]]) -> list[str]:
        """Apply `step(turn, *values)` `count` times. All the values are float32."""

        def turn(index: str, goes_on: str, *values: str) -> list[str]:
            return [goes_on, *step(index, *values)]

        kinds = [BOOL, *[FLOAT] * len(first)]
        body = self._body(turn, [INT64, *kinds], kinds)
        return self.several(len(first), "Loop", count, np.array(True), *first, body=body)

    def scan(
        self, first: Sequence[str], sequences: Sequence[str], step: Callable[..., list[str]]
    ) -> list[str]:
        """At each time, `step(*state, *inputs)` gives the new state and then one output.

        Returns the last state and then every output. All the values are float32.
        """
        taken = [*first, *sequences]
        count = len(first) + 1
        body = self._body(step, [FLOAT] * len(taken), [FLOAT] * count)
        return self.several(count, "Scan", *taken, body=body, num_scan_inputs=len(sequences))

    def fading_sums(self, first: str, added: str, kept: str, lengths: str) -> tuple[str, str]:
        """Every sₜ = addedₜ + keptₜ · sₜ₋₁, and the one at each row's length."""

        def step(total: str, added: str, kept: str) -> list[str]:
            return [self("Add", added, self("Mul", kept, total))] * 2

        real = self.real(added, lengths)
        added = self("Mul", self.floats(real), added)
        kept = self("Where", real, kept, number(1))
        last, sums = self.scan([first], [added, kept], step)
        return sums, last

    def _stored(self, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        if id(weight) not in self._rounded:
            self._rounded[id(weight)] = *rounded(weight), weight
        return self._rounded[id(weight)][:2]

    def _rows(self, array: np.ndarray, part: Part) -> str:
        """One Split serves every part, since loading copies the whole array for each Slice."""
        key = id(array), part.sizes
        if key not in self._parts:
            self._parts[key] = self.split(array, part.sizes, axis=0)
        return self._parts[key][part.number]

    def operand(self, x: str, bound: float | None = None) -> Operand:
        """In int8, values are clipped to any `bound`. Without one, each row gets its own scale,
        which costs a few more passes.
        """
        if not self.int8:
            return Operand(x)
        if bound is not None:
            return Operand(self("QuantizeLinear", x, number(bound / _STEPS), _ZERO), bound)
        peaks = self("ReduceMax", self("Abs", x), axes=[-1])
        peaks = self("Max", peaks, number(1e-12))
        return self.operand(self("Div", x, peaks), 1.0)._replace(peaks=peaks)

    def linear(
        self,
        x: str | Operand,
        weight: np.ndarray,
        bias: np.ndarray | None = None,
        part: Part | None = None,
    ) -> str:
        """With a `part`, only those rows of the weight and the bias are used."""

        def rows(array: np.ndarray) -> Value:
            return self._rows(array, part) if part else array

        left = self.operand(x) if isinstance(x, str) else x
        if self.int8:
            values, scales = map(rows, self._stored(weight))
            step = number(left.bound / _STEPS)
            given = left.values, self("Transpose", values), step, scales, _ZERO
            if bias is not None and left.peaks is None:
                return self("MatMulIntegerToFloat", *given, "", rows(bias), domain=RUNTIME)
            product = self("MatMulIntegerToFloat", *given, domain=RUNTIME)
        else:
            product = self("MatMul", left.values, self("Transpose", rows(weight)))
        if left.peaks is not None:
            product = self("Mul", product, left.peaks)
        return product if bias is None else self("Add", product, rows(bias))

    def embedded(self, table: np.ndarray, ids: str) -> str:
        if not self.int8:
            return self("Gather", table, ids)
        values, scales = self._stored(table)
        rows = self.floats(self("Gather", values, ids))
        return self("Mul", rows, self.with_axis(self("Gather", scales, ids), -1))

    def columns(self, x: str, start: int, stop: int) -> str:
        return self("Slice", x, integers(start), integers(stop), integers(-1))

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> list[str]:
        return self.several(len(sizes), "Split", x, integers(*sizes), axis=axis)

    def gates(self, x: str, count: int, units: int) -> list[str]:
        return [self.columns(x, gate * units, (gate + 1) * units) for gate in range(count)]

    def floats(self, x: Value) -> str:
        return self("Cast", x, to=FLOAT)

    def with_axis(self, x: Value, axis: int) -> str:
        return self("Unsqueeze", x, integers(axis))

    def without_axis(self, x: str, axis: int) -> str:
        return self("Squeeze", x, integers(axis))

    def sum(self, x: str, axis: int) -> str:
        return self("ReduceSum", x, integers(axis), keepdims=0)

    def batch_first(self, x: str) -> str:
        return self("Transpose", x, perm=[1, 0, 2])

    def times(self, x: str) -> str:
        """Each step's number, as (time, 1)."""
        count = self("Gather", self("Shape", x), integer(0))
        return self.with_axis(self("Range", integer(0), count, integer(1)), 1)

    def real(self, x: str, lengths: str) -> str:
        """Which positions are not padding, as (time, batch, 1)."""
        return self.with_axis(self("Less", self.times(x), lengths), 2)

    def zeros(self, lengths: str, width: int) -> str:
        """(batch, width)."""
        shape = self("Concat", self("Shape", lengths), integers(width), axis=0)
        return self("ConstantOfShape", shape)

    def at(self, x: str, times: str) -> str:
        """Each row's value at its own time, as (batch, dim)."""
        return self("GatherND", self.batch_first(x), self.with_axis(times, 1), batch_dims=1)

    def reversed(self, x: str, lengths: str) -> str:
        return self("ReverseSequence", x, lengths, time_axis=0, batch_axis=1)

    def padded_ids(self, length_name: str = "time") -> tuple[str, str]:
        """Adds the inputs `ids` and `lengths`, and gives the ids with time first."""
        ids = self.input("ids", ["batch", length_name], INT64)
        return self("Transpose", ids), self.input("lengths", ["batch"], INT64)
