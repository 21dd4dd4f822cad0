"""The recurrent cells, and their table."""

import math
from collections.abc import Mapping
from types import EllipsisType
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlm.errors import UsageError
from jaxlm.models.calling import drawn_noise
from jaxlm.ops.arrays import linear
from jaxlm.ops.dropout import Noise, weight_dropout, zoneout_mask
from jaxlm.ops.gru import gru
from jaxlm.ops.lstm import lstm
from jaxlm.ops.qrnn import pair_with_previous, qrnn
from jaxlm.ops.shapes import Shape, as_batch, as_narrow_as, as_rows, check_shapes

LayerState = tuple[Array, ...]
Weights = Mapping[str, np.ndarray]
_TORCH_NAMES = {"input_weight": "weight_ih_l0", "hidden_weight": "weight_hh_l0"}
_TORCH_NAMES |= {"bias": "bias_ih_l0", "hidden_bias": "bias_hh_l0", "gate_weight": "gate.weight"}


def uniform(limit: float) -> Any:
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -limit, limit)


class Cell(nn.Module):
    """One recurrent layer.

    Subclass this, and set `model.cell` to the class, for a cell of your own.
    """

    units: int
    weight_dropout: float = 0.0
    zoneout: float = 0.0
    first: bool = False  # It reads the embedding.

    def state_widths(self, input_size: int) -> tuple[int, ...]:
        """The width of each array of the state, which starts at zero."""
        return (self.units,)

    def __call__(
        self, x: Array, lengths: Array, state: LayerState, noise: Noise | None
    ) -> tuple[Array, LayerState]:
        """Run the layer over a padded batch.

        Args:
            x: The inputs, as (time, batch, dim).
            lengths: Each row's real steps. No state may advance past them.
            state: An array of (batch, width) for each of `state_widths`.
            noise: The randomness for dropout, or None outside training.

        Returns:
            Every output, as (time, batch, units), and the new state.
        """
        raise NotImplementedError("a cell must define __call__(x, lengths, state, noise)")

    def torch_weights(self, weights: Weights) -> dict[str, np.ndarray]:
        """The layer's parameters under PyTorch's names."""
        raise _cannot_export(self, "safetensors")

    def onnx_step(
        self, graph: Any, weights: Weights, x: str, state: list[str]
    ) -> tuple[str, list[str]]:
        """Add one time step to a `jaxlm.onnx.graph.Graph`.

        Returns the names of the output and of the new state.
        """
        raise _cannot_export(self, "onnx")


def _cannot_export(cell: Cell, kind: str) -> UsageError:
    return UsageError(
        f"the cell {type(cell).__name__} cannot be written as {kind}; use --format=stablehlo"
    )


class BuiltInCell(Cell):
    """It takes `x` of (time, *batch, dim), and needs no lengths, state or noise.

    It is a cell for `flax.linen.RNN` too, which calls it with a state and one step's input.
    """

    num_feature_axes = 1

    @nn.compact
    def __call__(
        self,
        x: Any,
        lengths: Any = None,
        state: LayerState | None = None,
        noise: Noise | EllipsisType | None = ...,
        *,
        train: bool | None = None,
    ) -> tuple[Any, Any]:
        is_one_step = isinstance(x, tuple)
        if is_one_step:
            state = x
            x = lengths[None]
            lengths = None
        if state is None:
            state = self.initialize_carry(None, x.shape[1:])
        batch = check_shapes(
            x=(x, "time *batch dim"),
            lengths=(lengths, "*batch"),
            **{f"state[{n}]": (part, f"*batch width_{n}") for n, part in enumerate(state)},
        )
        if lengths is None:
            lengths = jnp.full(batch, len(x))
        if noise is ...:
            noise = drawn_noise(self, train, math.prod(batch))
        outputs, last = self._run(
            as_rows(x, batch, axis=1), as_rows(lengths, batch), as_rows(tuple(state), batch), noise
        )
        outputs = as_batch(outputs, batch, axis=1)
        last = as_batch(last, batch)
        return (last, outputs[0]) if is_one_step else (outputs, last)

    @nn.nowrap
    def initialize_carry(self, key: Array | None, input_shape: Shape) -> LayerState:
        *batch, width = input_shape
        return tuple(jnp.zeros((*batch, size)) for size in self.state_widths(width))

    def _run(
        self, x: Array, lengths: Array, state: LayerState, noise: Noise | None
    ) -> tuple[Array, LayerState]:
        """As `Cell.__call__`."""
        raise NotImplementedError


class LSTM(BuiltInCell):
    """The state is (h, c)."""

    def state_widths(self, input_size: int) -> tuple[int, ...]:
        return self.units, self.units

    def _run(
        self, x: Array, lengths: Array, state: LayerState, noise: Noise | None
    ) -> tuple[Array, LayerState]:
        return lstm(x, (state[0], state[1]), *_gated_weights(self, 4, x, noise), lengths)

    def torch_weights(self, weights: Weights) -> dict[str, np.ndarray]:
        """PyTorch has two biases, which are only ever added together."""
        return {_TORCH_NAMES[name]: value for name, value in weights.items()} | {
            "bias_hh_l0": np.zeros(4 * self.units)
        }


class Mogrifier(LSTM):
    """An LSTM whose input first gates the h that it reads (after Melis et al., 2020).

    The paper lets h gate the input too. That would put two more products inside the time loop.
    """

    def _run(
        self, x: Array, lengths: Array, state: LayerState, noise: Noise | None
    ) -> tuple[Array, LayerState]:
        weights = _gated_weights(self, 4, x, noise)
        gate_weight = self.param("gate_weight", uniform(0.05), (self.units, x.shape[-1]))
        scales = 2 * jax.nn.sigmoid(linear(x, gate_weight))
        return lstm(x, (state[0], state[1]), *weights, lengths, scales)


class GRU(BuiltInCell):
    """The state is (h,)."""

    def _run(
        self, x: Array, lengths: Array, state: LayerState, noise: Noise | None
    ) -> tuple[Array, LayerState]:
        hidden_bias = self.param("hidden_bias", uniform(self.units**-0.5), (3 * self.units,))
        outputs, last = gru(x, state[0], *_gated_weights(self, 3, x, noise), hidden_bias, lengths)
        return outputs, (last,)

    def torch_weights(self, weights: Weights) -> dict[str, np.ndarray]:
        return {_TORCH_NAMES[name]: value for name, value in weights.items()}


def _gated_weights(
    layer: Cell, gates: int, x: Array, noise: Noise | None
) -> tuple[Array, Array, Array]:
    """The input weight, the dropped hidden weight and the bias, initialised as PyTorch does."""
    init = uniform(layer.units**-0.5)
    size = gates * layer.units
    hidden = layer.param("hidden_weight", init, (size, layer.units))
    if noise is not None and layer.weight_dropout:
        hidden = weight_dropout(noise.key, hidden, noise.scaled(layer.weight_dropout))
    return (
        layer.param("input_weight", init, (size, x.shape[-1])),
        hidden,
        layer.param("bias", init, (size,)),
    )


class QRNN(BuiltInCell):
    """The state is (cell,), or (cell, previous input) in the first layer, whose window is 2."""

    def state_widths(self, input_size: int) -> tuple[int, ...]:
        return (self.units, input_size) if self.first else (self.units,)

    def _run(
        self, x: Array, lengths: Array, state: LayerState, noise: Noise | None
    ) -> tuple[Array, LayerState]:
        carried: LayerState = ()
        if self.first:
            check_shapes(x=(x, "time rows dim"), previous=(state[1], "rows dim"))
            paired, previous = pair_with_previous(x, state[1], lengths)
            x = as_narrow_as(paired, x)
            carried = (as_narrow_as(previous, state[1]),)
        init = uniform(x.shape[-1] ** -0.5)
        weight = self.param("weight", init, (3 * self.units, x.shape[-1]))
        update: Array | float = 1 - self.zoneout
        if noise is not None:
            for_weight, for_zoneout = noise.split(2)
            if self.weight_dropout:
                weight = weight_dropout(for_weight.key, weight, noise.scaled(self.weight_dropout))
            if self.zoneout:
                update = zoneout_mask(for_zoneout.row_keys(), len(x), self.units, self.zoneout)
        outputs, cell = qrnn(
            x, state[0], weight, self.param("bias", init, (3 * self.units,)), lengths, update
        )
        return outputs, (cell, *carried)

    def torch_weights(self, weights: Weights) -> dict[str, np.ndarray]:
        return {f"linear.{name}": value for name, value in weights.items()}


CELLS: dict[str, type[Cell]] = {"lstm": LSTM, "mogrifier": Mogrifier, "gru": GRU, "qrnn": QRNN}


def find_cell(setting: Any) -> type[Cell]:
    """The class for a name, or for a class of the user's own."""
    if isinstance(setting, type) and issubclass(setting, Cell):
        return setting
    if setting not in CELLS:
        raise UsageError(
            f"model.cell is {setting}, but must be one of {', '.join(CELLS)}, or a subclass of Cell"
        )
    return CELLS[setting]
