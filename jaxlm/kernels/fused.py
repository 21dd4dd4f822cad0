"""Bindings of the C kernels: products, recurrences and the softmax.

Each equals the plain op but for rounding.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlm.kernels.build import target
from jaxlm.kernels.operands import check_operands
from jaxlm.kernels.policy import current, use_kernel

_FEW_ROWS = 256


def _call(handler: str, shapes: list[Any], *arguments: Array, in_place: int = 0) -> Any:
    """A result is float32 unless it is given as a `ShapeDtypeStruct`.

    The caller has checked the operands. A backward pass has those of its forward pass, and
    cotangents that JAX checks.
    """
    results = [
        jax.ShapeDtypeStruct(shape, jnp.float32) if isinstance(shape, tuple) else shape
        for shape in shapes
    ]
    aliases = {index: index for index in range(in_place)}
    name = target(handler, **current().macros)
    return jax.ffi.ffi_call(name, results, input_output_aliases=aliases, vmap_method="sequential")(
        *arguments
    )


def matmul(
    a: Array,
    b: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_result: bool = False,
) -> Array:
    left = "float32 depth rows" if transpose_a else "float32 rows depth"
    right = "float32 columns depth" if transpose_b else "float32 depth columns"
    check_operands("matmul", a=(a, left), b=(b, right))
    shape = a.shape[transpose_a], b.shape[not transpose_b]
    transposed = jnp.array([transpose_a, transpose_b, transpose_result], jnp.int32)
    return _call("matmul", [shape[::-1] if transpose_result else shape], a, b, transposed)[0]


@jax.custom_vjp
def linear(x: Array, weight: Array) -> Array:
    """For a matrix x. Ask `use_kernel("matmul", ...)` first."""
    # The right side is packed, so make it the smaller one.
    if len(x) < min(len(weight), _FEW_ROWS):
        return matmul(weight, x, transpose_b=True, transpose_result=True)
    return matmul(x, weight, transpose_b=True)


linear.defvjp(
    lambda x, weight: (linear(x, weight), (x, weight)),
    lambda saved, d_out: (matmul(d_out, saved[1]), matmul(d_out, saved[0], transpose_a=True)),
)


def _recur_forwards(
    inputs: Array,
    h: Array,
    c: Array,
    weight: Array,
    bias: Array,
    lengths: Array,
    scales: Array | None = None,
) -> tuple[Any, Any]:
    check_operands(
        "LSTM",
        weight=(weight, "float32 4*units units"),
        inputs=(inputs, "float32 time batch 4*units"),
        h=(h, "float32 batch units"),
        c=(c, "float32 batch units"),
        bias=(bias, "float32 4*units"),
        lengths=(lengths, "int32 batch"),
        **({} if scales is None else {"scales": (scales, "float32 time batch units")}),
    )
    states = (len(inputs) + 1, *h.shape)
    shapes = [inputs.shape, states, states]
    operands = inputs, h, c, weight, bias, lengths
    if scales is None:
        gates, hs, cs = _call("lstm_forwards", shapes, *operands, in_place=1)
        scaled = None
    else:
        shapes.append(scales.shape)
        gates, hs, cs, scaled = _call("scaled_forwards", shapes, *operands, scales, in_place=1)
    return (hs[1:], (hs[-1], cs[-1])), (gates, hs, cs, weight, lengths, scales, scaled)


def _recur_backwards(saved: tuple[Array, ...], cotangents: Any) -> tuple[Array | None, ...]:
    gates, hs, cs, weight, lengths, scales, scaled = saved
    d_outputs, (d_h, d_c) = cotangents
    shapes = [gates.shape, d_h.shape, d_c.shape]
    operands = gates, d_h, d_c, weight, d_outputs, lengths, cs
    if scales is None:
        d_inputs, d_h, d_c = _call("lstm_backwards", shapes, *operands, in_place=3)
        previous = hs[:-1]
        d_scales = None
    else:
        shapes.append(scales.shape)
        d_inputs, d_h, d_c, d_scaled = _call(
            "scaled_backwards", shapes, *operands, scales, in_place=3
        )
        previous = scaled
        d_scales = d_scaled * hs[:-1]
    flat = d_inputs.reshape(-1, len(weight))
    previous = previous.reshape(-1, hs.shape[2])
    d_weight = (
        matmul(flat, previous, transpose_a=True)
        if use_kernel("matmul", previous, weight)
        else flat.T @ previous
    )
    return d_inputs, d_h, d_c, d_weight, flat.sum(axis=0), None, d_scales


@jax.custom_vjp
def recur(
    inputs: Array,
    h: Array,
    c: Array,
    weight: Array,
    bias: Array,
    lengths: Array,
    scales: Array | None = None,
) -> tuple[Array, Any]:
    """An LSTM's outputs and last state, as `ops.lstm.projected_lstm` gives them.

    Ask `use_kernel("lstm", ...)` first.
    """
    return _recur_forwards(inputs, h, c, weight, bias, lengths, scales)[0]


recur.defvjp(_recur_forwards, _recur_backwards)


def _pool_forwards(inputs: Array, c: Array, bias: Array, lengths: Array) -> tuple[Any, Any]:
    check_operands(
        "QRNN",
        inputs=(inputs, "float32 time batch 3*units"),
        c=(c, "float32 batch units"),
        bias=(bias, "float32 3*units"),
        lengths=(lengths, "int32 batch"),
    )
    shapes = [inputs.shape, (len(inputs), *c.shape), (len(inputs) + 1, *c.shape)]
    gates, hs, cs = _call("qrnn_forwards", shapes, inputs, c, bias, lengths, in_place=1)
    return (hs, cs[-1]), (gates, cs)


def _pool_backwards(
    saved: tuple[Array, Array], cotangents: tuple[Array, Array]
) -> tuple[Array | None, ...]:
    gates, cs = saved
    d_outputs, d_c = cotangents
    shapes = [gates.shape, d_c.shape, gates.shape[1:]]
    d_inputs, d_c, d_bias = _call("qrnn_backwards", shapes, gates, d_c, d_outputs, cs, in_place=2)
    return d_inputs, d_c, d_bias.sum(axis=0), None


@jax.custom_vjp
def pool(inputs: Array, c: Array, bias: Array, lengths: Array) -> tuple[Array, Array]:
    """A QRNN's outputs and last cell, from its projected inputs.

    Ask `use_kernel("qrnn", ...)` first.
    """
    return _pool_forwards(inputs, c, bias, lengths)[0]


pool.defvjp(_pool_forwards, _pool_backwards)


def softmax_losses(
    x: Array, weight: Array, bias: Array, targets: Array, counted: Array, gradients: bool
) -> Any:
    """Each token's loss, and perhaps the gradients of their weighted sum.

    Ask `use_kernel("softmax", ...)` first.
    """
    if not jnp.issubdtype(jnp.result_type(targets), jnp.integer):
        raise ValueError(
            f"the softmax kernel needs targets as integers, not {jnp.result_type(targets)}"
        )
    bias = jnp.asarray(bias, jnp.float32)
    targets = jnp.asarray(targets, jnp.int32)
    counted = jnp.asarray(counted, jnp.float32)
    check_operands(
        "softmax",
        weight=(weight, "float32 vocab dim"),
        x=(x, "float32 tokens dim"),
        bias=(bias, "float32 vocab"),
        targets=(targets, "int32 tokens"),
        counted=(counted, "float32 tokens"),
    )
    shapes = [targets.shape, *([x.shape, weight.shape, bias.shape] if gradients else [])]
    handler = "softmax_gradients" if gradients else "softmax_losses"
    return _call(handler, shapes, x, weight, bias, targets, counted)


@jax.custom_vjp
def target_log_probs(x: Array, weight: Array, bias: Array, targets: Array, wanted: Array) -> Array:
    """Zero for a token that is not `wanted`. Ask `use_kernel("softmax", ...)` first."""
    return jnp.where(
        wanted, -softmax_losses(x, weight, bias, targets, wanted, gradients=False)[0], 0
    )


def _target_backwards(
    saved: tuple[Array, Array, Array, Array, Array], d_out: Array
) -> tuple[Array | None, ...]:
    _, d_x, d_weight, d_bias = softmax_losses(
        *saved[:4], jnp.where(saved[4], -d_out, 0), gradients=True
    )
    return d_x, d_weight, d_bias.astype(saved[2].dtype), None, None


target_log_probs.defvjp(
    lambda *arguments: (target_log_probs(*arguments), arguments), _target_backwards
)
