"""The AWD encoder (Merity, Keskar and Socher, 2018): an embedding and layers, with five dropouts.

Its optional context layer follows Mikolov et al. (2015): fading sums of the embeddings that have
been read. Under a tied softmax, adding such a sum to the features favours the recent words, and
words like them. An LSTM takes many epochs to learn that for itself.
"""

from dataclasses import field
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.models.calling import drawn_noise, id_rows
from jaxlm.models.cells import Cell, LayerState, find_cell, uniform
from jaxlm.ops.arrays import fading_sums, linear, reverse_rows, rms_normalised, time_mask
from jaxlm.ops.dropout import Noise, embedding_dropout, locked_dropout, step_masks
from jaxlm.ops.shapes import Shape, as_batch, as_rows, look_up, widened

# What each sum keeps at each token, before training.
DECAYS = np.array([0.8, 0.97, 0.997], np.float32)
# An optional collection. Its "dropout" is a rate for each word, in place of `embedding_dropout`.
TABLES = "tables"


class Context(nn.Module):
    """Each sum has one gate for writing a token and one for being read.

    Each unit has its own decay and scale.
    """

    @nn.compact
    def __call__(
        self,
        embedded: Float[Array, "time batch dim"],
        outputs: Float[Array, "time batch units"],
        lengths: Int[Array, " batch"],
        state: Float[Array, "batch sums*dim"],
    ) -> tuple[Float[Array, "time batch dim"], Float[Array, "batch sums*dim"]]:
        """What to add to the features, and the new state.

        The gates see the last recurrent layer's `outputs`.
        """
        count = len(DECAYS)
        width = embedded.shape[2]
        weight = self.param("weight", uniform(0.01), (2 * count, outputs.shape[2]))
        bias = self.param("bias", nn.initializers.zeros, (2 * count,))
        # These two are flat, so that weight decay does not take them for matrices.
        decay = self.param("decay", lambda key: jnp.repeat(jax.scipy.special.logit(DECAYS), width))
        scale = self.param("scale", nn.initializers.constant(0.09), (count * width,))

        read, write = jnp.split(
            jax.nn.sigmoid(linear(outputs, weight) + bias)[..., None], 2, axis=2
        )
        real = time_mask(embedded, lengths)[..., None, None]
        kept = jnp.where(real, jax.nn.sigmoid(decay.astype(write.dtype)).reshape(count, width), 1)
        first = state.reshape(-1, count, width).astype(write.dtype)
        sums = fading_sums(first, real * write * embedded[:, :, None], kept)
        recalled = read * rms_normalised(sums) * scale.reshape(count, width)
        return recalled.sum(axis=2), sums[-1].reshape(state.shape)


class Encoded(NamedTuple):
    features: Float[Array, "*batch time dim"]
    state: Any  # Arrays of (*batch, width).
    # The last layer's own outputs, if they differ.
    undropped: Float[Array, "*batch time units"] | None = None


class Encoder(nn.Module):
    """Turns ids into features of the embedding's width.

    Call it with `ids` of (*batch, time), and any `lengths` and `state`. It gives an `Encoded`. With
    `train=True` the dropouts draw from Flax's `dropout` stream. The trainer gives its own `noise`.

    Attributes:
        vocab_size: The rows of the embedding.
        cell: lstm, mogrifier, gru, qrnn, or a subclass of `Cell`.
        embedding_size: The width of the embedding and of the features.
        hidden_size: The width of every layer but the last.
        layers: The number of recurrent layers.
        bidirectional: Half the units run from each row's end to its start, from a zero state.
        embedding_dropout: The rate at which whole words are dropped.
        input_dropout: That of the embedded tokens' units.
        weight_dropout: That of the recurrent weights.
        hidden_dropout: That of the units between layers.
        output_dropout: That of the features.
        zoneout: The rate at which a QRNN's unit keeps its last value.
        lock_masks: Drop the same units at every time step.
        projection: The last layer is as wide as the others, and is mapped to the embedding's width.
        context: Add fading sums of the embeddings so far to the features.
        context_dropout: The rate at which tokens are left out of those sums.
    """

    vocab_size: int
    cell: str | type[Cell] = "lstm"
    embedding_size: int = 400
    hidden_size: int = 1150
    layers: int = 3
    bidirectional: bool = False
    embedding_dropout: float = 0.0
    input_dropout: float = 0.0
    weight_dropout: float = 0.0
    hidden_dropout: float = 0.0
    output_dropout: float = 0.0
    zoneout: float = 0.0
    lock_masks: bool = True
    projection: bool = False
    context: bool = field(default=False, kw_only=True)
    context_dropout: float = field(default=0.0, kw_only=True)

    def setup(self) -> None:
        self.embedding = self.param(
            "embedding", uniform(0.1), (self.vocab_size, self.embedding_size)
        )
        self.layer = [self._make_layer(depth) for depth in range(self.layers)]
        if self.bidirectional:
            self.reverse_layer = [self._make_layer(depth) for depth in range(self.layers)]
        if self.projection:
            self.projector = Projection(self.embedding_size)
        if self.context:
            self.context_layer = Context()

    def __call__(
        self,
        ids: Int[Array, "*batch time"],
        lengths: Int[Array, "*batch"] | None = None,
        state: Any = None,
        noise: Noise | None = None,
        *,
        train: bool | None = None,
    ) -> Encoded:
        ids, lengths, batch = id_rows(ids, lengths)
        # In an export for any batch size, `len` would fail.
        if state is None:
            state = self.initial_state(ids.shape[0])
        else:
            self._check_state(state, batch)
            state = as_rows(state, batch)
        if noise is None:
            noise = drawn_noise(self, train, ids.shape[0])
        return as_batch(self._encode(ids, lengths, state, noise), batch)

    @nn.nowrap
    def _check_state(self, state: Any, batch: Shape) -> None:
        found = [jnp.shape(part) for part in jax.tree.leaves(state)]
        wanted = [(*batch, width) for layer in state_widths_of(self) for width in layer]
        if found != wanted:
            raise ValueError(f"the state has the shapes {found}, but these ids need {wanted}")

    def _encode(self, ids: Array, lengths: Array, state: Any, noise: Noise | None) -> Encoded:
        count = 3 + 3 * self.layers + self.projection
        *in_order, for_context = [None] * count if noise is None else noise.split(count)
        draws = iter(in_order)

        def drop(x: Array, rate: float) -> Array:
            draw = next(draws)
            if draw is None or not rate:
                return x
            if self.lock_masks:
                return locked_dropout(draw.row_keys(), x, draw.scaled(rate))
            masks = step_masks(draw.row_keys(), len(x), x.shape[2], draw.scaled(rate))
            return (x * masks).astype(x.dtype)

        draw = next(draws)
        if draw is not None and (self.embedding_dropout or self.has_variable(TABLES, "dropout")):
            rate = self.get_variable(TABLES, "dropout", self.embedding_dropout)
            x = embedding_dropout(draw.key, self.embedding, ids.T, draw.scaled(rate))
        else:
            x = look_up(self.embedding, ids.T)
        embedded = x
        carried: list[LayerState] = []
        last: LayerState
        for depth in range(self.layers):
            inputs = widened(drop(x, self.hidden_dropout if depth else self.input_dropout))
            draw = next(draws)
            x, last = self.layer[depth](inputs, lengths, state[depth], draw)
            carried.append(last)
            draw = next(draws)
            if self.bidirectional:
                zeros = self._zero_state(depth, len(ids))
                backwards, _ = self.reverse_layer[depth](
                    reverse_rows(inputs, lengths), lengths, zeros, draw
                )
                x = jnp.concatenate([x, reverse_rows(backwards, lengths)], axis=-1)
        top = drop(x, self.hidden_dropout) if self.projection else x
        features = self.projector(top) if self.projection else top
        if self.context:
            if for_context is not None and self.context_dropout:
                # Its rate does not rise: the sums can give a passage away from its second reading.
                row_keys = for_context.row_keys()
                embedded *= step_masks(row_keys, len(embedded), 1, self.context_dropout)
            recalled, sums = self.context_layer(embedded, top, lengths, state[-1][0])
            features += recalled
            carried.append((sums,))
        return Encoded(
            drop(features, self.output_dropout).swapaxes(0, 1), tuple(carried), x.swapaxes(0, 1)
        )

    @nn.nowrap
    def initial_state(self, rows: int) -> tuple[LayerState, ...]:
        """Each layer's state, and then any context layer's."""
        sums = [(jnp.zeros((rows, len(DECAYS) * self.embedding_size)),)] if self.context else []
        return *(self._zero_state(depth, rows) for depth in range(self.layers)), *sums

    @nn.nowrap
    def _make_layer(self, depth: int, **options: Any) -> Cell:
        width = (
            self.embedding_size
            if depth == self.layers - 1 and not self.projection
            else self.hidden_size
        )
        if self.bidirectional and width % 2:
            raise ValueError(f"a bidirectional encoder needs even sizes, not {width}")
        units = width // 2 if self.bidirectional else width
        return find_cell(self.cell)(units, self.weight_dropout, self.zoneout, not depth, **options)

    @nn.nowrap
    def _zero_state(self, depth: int, rows: int) -> LayerState:
        widths = self._make_layer(depth, parent=None).state_widths(
            self.hidden_size if depth else self.embedding_size
        )
        return tuple(jnp.zeros((rows, width)) for width in widths)


class Projection(nn.Module):
    """A linear map (Sak et al., 2014), then RMS normalisation with a scale for each unit (Zhang and
    Sennrich, 2019).
    """

    units: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = linear(x, self.param("weight", uniform(x.shape[-1] ** -0.5), (self.units, x.shape[-1])))
        scale = self.param("scale", nn.initializers.constant(0.3), (self.units,))
        return rms_normalised(y) * scale


def state_widths_of(encoder: Encoder) -> list[tuple[int, ...]]:
    """Those of each forward layer, and then of any context layer."""
    state = jax.eval_shape(lambda: encoder.initial_state(1))
    return [tuple(part.shape[1] for part in layer) for layer in state]


def cells_of(encoder: Encoder) -> list[Cell]:
    """Its forward layers, without their weights."""
    return [encoder._make_layer(depth, parent=None) for depth in range(encoder.layers)]
