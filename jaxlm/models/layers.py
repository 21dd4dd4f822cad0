"""The encoder's layers. The recurrent ones take (x, lengths, state, noise), time first, and return (outputs, state)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlm.ops.arrays import RMS_FLOOR, linear
from jaxlm.ops.dropout import Noise, weight_dropout, zoneout_mask
from jaxlm.ops.gru import gru
from jaxlm.ops.lstm import lstm
from jaxlm.ops.qrnn import pair_with_previous, qrnn

LayerState = tuple[Array, ...]


def uniform(limit: float) -> Any:
    return lambda key, shape: jax.random.uniform(key, shape, jnp.float32, -limit, limit)


class LSTM(nn.Module):
    units: int
    weight_dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, lengths: Array, state: LayerState, noise: Noise | None) -> tuple[Array, LayerState]:
        return lstm(x, (state[0], state[1]), *_gated_weights(self, 4, x, noise), lengths)


class GRU(nn.Module):
    units: int
    weight_dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, lengths: Array, state: LayerState, noise: Noise | None) -> tuple[Array, LayerState]:
        hidden_bias = self.param("hidden_bias", uniform(self.units**-0.5), (3 * self.units,))
        outputs, last = gru(x, state[0], *_gated_weights(self, 3, x, noise), hidden_bias, lengths)
        return outputs, (last,)


def _gated_weights(layer: LSTM | GRU, gates: int, x: Array, noise: Noise | None) -> tuple[Array, Array, Array]:
    """The input weight, the dropped hidden weight and the bias, initialised as PyTorch does."""
    init, size = uniform(layer.units**-0.5), gates * layer.units
    hidden = layer.param("hidden_weight", init, (size, layer.units))
    if noise is not None and layer.weight_dropout:
        hidden = weight_dropout(noise.key, hidden, layer.weight_dropout)
    return layer.param("input_weight", init, (size, x.shape[-1])), hidden, layer.param("bias", init, (size,))


class QRNN(nn.Module):
    """The state is (cell,), or (cell, previous input) with a window of 2."""

    units: int
    weight_dropout: float = 0.0
    zoneout: float = 0.0
    window: int = 1

    @nn.compact
    def __call__(self, x: Array, lengths: Array, state: LayerState, noise: Noise | None) -> tuple[Array, LayerState]:
        carried: LayerState = ()
        if self.window == 2:
            x, previous = pair_with_previous(x, state[1], lengths)
            carried = (previous,)
        init = uniform(x.shape[-1] ** -0.5)
        weight = self.param("weight", init, (3 * self.units, x.shape[-1]))
        update: Array | float = 1 - self.zoneout
        if noise is not None:
            for_weight, for_zoneout = noise.split(2)
            if self.weight_dropout:
                weight = weight_dropout(for_weight.key, weight, self.weight_dropout)
            if self.zoneout:
                update = zoneout_mask(for_zoneout.row_keys(), len(x), self.units, self.zoneout)
        outputs, cell = qrnn(x, state[0], weight, self.param("bias", init, (3 * self.units,)), lengths, update)
        return outputs, (cell, *carried)


class Projection(nn.Module):
    """A linear map (Sak et al., 2014), then RMS normalisation with a scale for each unit (Zhang and Sennrich, 2019)."""

    units: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = linear(x, self.param("weight", uniform(x.shape[-1] ** -0.5), (self.units, x.shape[-1])))
        scale = self.param("scale", nn.initializers.constant(0.3), (self.units,))
        return y * jax.lax.rsqrt(jnp.mean(y**2, axis=-1, keepdims=True) + RMS_FLOOR) * scale
