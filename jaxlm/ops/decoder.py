"""An LSTM decoder that attends to a memory, and is fed its last context (Luong et al., 2015).

Attention is additive (Bahdanau et al., 2015) or dot, for several queries of each source.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlm.ops.arrays import linear, scan_time, weight_gradient
from jaxlm.ops.lstm import lstm_cell
from jaxlm.ops.shapes import check_shapes

Arrays = tuple[Array, ...]


class Memory(NamedTuple):
    values: Float[Array, "batch source dim"]
    # The values, already projected for comparison with a query.
    keys: Float[Array, "batch source key"]
    real: Bool[Array, "batch source"]


def attend(
    memory: Memory,
    queries: Float[Array, "batch beam key"],
    vector: Float[Array, " key"] | None = None,
) -> tuple[Float[Array, "batch beam dim"], Float[Array, "batch beam source"]]:
    """The context and the weights.

    The score is vector · tanh(key + query), or without a vector key · query.
    """
    check_shapes(
        values=(memory.values, "rows source dim"),
        keys=(memory.keys, "rows source key"),
        real=(memory.real, "rows source"),
        queries=(queries, "rows beam key"),
        vector=(vector, "key"),
    )
    if vector is None:
        scores = jnp.einsum("bsk,bqk->bqs", memory.keys, queries)
    else:
        scores = jnp.tanh(memory.keys[:, None] + queries[:, :, None]) @ vector.astype(queries.dtype)
    weights = jax.nn.softmax(jnp.where(memory.real[:, None], scores, -1e30))
    return jnp.einsum("bqs,bsd->bqd", weights, memory.values), weights


class Weights(NamedTuple):
    """A layer's matrix reads (what is below it, its own last output).

    Below the first is the last context.
    """

    # One for each layer, and with additive attention a last one that makes the query.
    matrices: Arrays
    vector: Float[Array, " key"] | None  # Additive attention's.


class State(NamedTuple):
    """Every array is (batch, beam, width). Without attention, the context has no width."""

    h: Arrays
    c: Arrays
    context: Array

    @property
    def output(self) -> Array:
        return jnp.concatenate([self.h[-1], self.context], axis=-1)


def decoder_step(
    weights: Weights, memory: Memory | None, state: State, added: Arrays, masks: Arrays = ()
) -> tuple[State, Array | None, Arrays]:
    """The new state, the attention weights, and what each matrix read.

    `added` goes onto each matrix's product: its bias, and for the first the input token's share.
    `masks` are the dropout between layers.
    """
    below = state.context
    read = []
    cells = []
    for depth, (h, c) in enumerate(zip(state.h, state.c, strict=True)):
        masked = below * masks[depth - 1] if masks and depth else below
        read.append(jnp.concatenate([masked, h], axis=-1))
        summed = linear(read[-1], weights.matrices[depth]) + added[depth]
        cells.append(lstm_cell(summed, c))
        below = cells[-1][0]
    hs, cs = zip(*cells, strict=True)
    if memory is None:
        return State(hs, cs, state.context), None, tuple(read)
    if weights.vector is not None:
        read.append(below)
        below = linear(below, weights.matrices[-1]) + added[-1]
    context, attention = attend(memory, below, weights.vector)
    return State(hs, cs, context), attention, tuple(read)


def _unroll(
    weights: Weights, memory: Memory | None, state: State, added: Arrays, masks: Arrays
) -> tuple[Array, Arrays]:
    def step(state: State, now: tuple[Arrays, Arrays]) -> tuple[State, Any]:
        state, _, read = decoder_step(weights, memory, state, *now)
        return state, (state.output, read)

    return scan_time(step, state, (added, masks))[1]


@jax.custom_vjp
def decode(
    weights: Weights, memory: Memory | None, state: State, added: Arrays, masks: Arrays
) -> Float[Array, "time batch beam units+dim"]:
    """Every step's output, given `added` and `masks` with time as their first axis."""
    return _unroll(weights, memory, state, added, masks)[0]


def _forward(
    weights: Weights, memory: Memory | None, state: State, added: Arrays, masks: Arrays
) -> tuple[Array, Any]:
    def with_fixed_matrices(vector: Array | None, *others: Any) -> tuple[Array, Arrays]:
        return _unroll(Weights(weights.matrices, vector), others[0], others[1], others[2], masks)

    outputs, pull_back, read = jax.vjp(
        with_fixed_matrices, weights.vector, memory, state, added, has_aux=True
    )
    return outputs, (
        pull_back,
        tuple(x.astype(m.dtype) for x, m in zip(read, weights.matrices, strict=True)),
    )


def _backward(saved: Any, d_outputs: Array) -> tuple[Any, ...]:
    """What is added to a product has that product's gradient, so each matrix's is one product after
    the loop.
    """
    pull_back, read = saved
    d_vector, d_memory, d_state, d_added = pull_back(d_outputs)
    d_matrices = tuple(map(weight_gradient, d_added, read))
    return Weights(d_matrices, d_vector), d_memory, d_state, d_added, None


decode.defvjp(_forward, _backward)
