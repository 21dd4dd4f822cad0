"""A language model in the two ONNX layouts that icefall writes and sherpa-onnx reads."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlm.formats.onnx_encoders import Stack, encoded
from jaxlm.formats.onnx_layers import Layers, Weights, integers
from jaxlm.formats.onnx_library import TensorProto
from jaxlm.formats.onnx_step import log_probs

FORMATS = ("sherpa-offline", "sherpa-streaming")


def to_sherpa(kind: str, params: Weights, stack: Stack, cutoffs: Sequence[int], start: int, end: int) -> bytes:
    g, (vocab, width) = Layers(int8=False), params["embedding"].shape
    about = {"model_type": "rnnlm", "version": 1, "sos_id": start, "eos_id": end, "vocab_size": vocab}
    ids = g("Transpose", g.input("x", ["N", "L"], TensorProto.INT64))
    if kind == "sherpa-offline":
        _offline(g, params, stack, cutoffs, ids, start, end)
    else:
        about |= {"embedding_dim": width, **_streaming(g, params, stack, cutoffs, ids)}
    return g.finished("rnnlm", {key: str(value) for key, value in about.items()})


def _offline(g: Layers, params: Weights, stack: Stack, cutoffs: Sequence[int], ids: str, start: int, end: int) -> None:
    """`x` has neither the start nor the end, and `nll` counts the end."""
    lengths = g.input("x_lens", ["N"], TensorProto.INT64)
    counts = g("Add", lengths, integers(1))
    inputs = g("Concat", g.with_axis(g("Expand", integers(start), g("Shape", lengths)), 0), ids, axis=0)
    times, following = g.times(inputs), g("Pad", ids, integers(0, 0, 1, 0))
    targets = g("Where", g("Less", times, lengths), following, integers(end))
    inputs = g("Where", real := g("Less", times, counts), inputs, integers(start))  # Padding may be any number.
    x, _ = encoded(g, params, stack, g.embedded(params["embedding"], inputs), counts)
    every = log_probs(g, params, g("Reshape", x, integers(-1, params["embedding"].shape[1])), cutoffs)
    wanted = g("Reshape", g("GatherElements", every, g("Reshape", targets, integers(-1, 1)), axis=1), g("Shape", real))
    g.output("nll", g("Neg", g.sum(g("Mul", wanted, g.floats(real)), 0)), ["N"])


def _streaming(g: Layers, params: Weights, stack: Stack, cutoffs: Sequence[int], ids: str) -> Mapping[str, int]:
    """`h0` holds the first part of each layer's state, and `c0` any second, filled out to one width."""
    layers, hidden = len(stack.state_widths), max(map(max, stack.state_widths))
    given = [g.input(name, [layers, "N", hidden]) for name in ("h0", "c0")]
    state = [
        [g.columns(g("Gather", given[part], np.array(depth, np.int64)), 0, width) for part, width in enumerate(widths)]
        for depth, widths in enumerate(stack.state_widths)
    ]
    time, rows = (g("Gather", g("Shape", ids), integers(axis)) for axis in (0, 1))
    x, carried = encoded(
        g, params, stack, g.embedded(params["embedding"], ids), lengths := g("Expand", time, rows), state
    )
    last = g("Gather", x, np.array(-1, np.int64))
    g.output("log_softmax", log_probs(g, params, last, cutoffs), ["N", len(params["embedding"])])
    parts = iter(carried)
    padded = [
        [*(g("Pad", next(parts), integers(0, 0, 0, hidden - width)) for width in widths), g.zeros(lengths, hidden)]
        for widths in stack.state_widths
    ]
    for part, name in enumerate(("next_h0", "next_c0")):
        g.output(name, g("Concat", *(g.with_axis(layer[part], 0) for layer in padded), axis=0), [layers, "N", hidden])
    return {"num_layers": layers, "hidden_size": hidden}
