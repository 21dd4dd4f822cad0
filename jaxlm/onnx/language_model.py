"""A language model as ONNX: one builder, behind the inputs and outputs that each reader expects."""

import itertools
from collections.abc import Mapping, Sequence

from jaxlm.onnx.encoder import Read, Stack, encoded
from jaxlm.onnx.graph import INT64, Graph, Weights, integer, integers

SHERPA_FORMATS = ("sherpa-offline", "sherpa-streaming")


class LanguageModelGraph:
    """Call one of the public methods, once."""

    def __init__(
        self, params: Weights, stack: Stack, cutoffs: Sequence[int], int8: bool = False
    ) -> None:
        self._graph = Graph(int8)
        self._params = params
        self._stack = stack
        self._cutoffs = cutoffs
        self._words, self._width = params["embedding"].shape

    def _read(self, ids: str, lengths: str, state: Sequence[str] = ()) -> Read:
        embedded = self._graph.embedded(self._params["embedding"], ids)
        return encoded(self._graph, self._params, self._stack, embedded, lengths, state)

    def _log_probs(self, features: str) -> str:
        """From (tokens, dim) to (tokens, words)."""
        g = self._graph
        params = self._params
        weight = params.get("softmax_weight", params["embedding"])
        logits = g.linear(features, weight, params.get("softmax_bias"))
        if not self._cutoffs:
            return g("LogSoftmax", logits, axis=1)
        common = self._cutoffs[0]
        clusters = g.linear(features, params["cluster_weight"], params["cluster_bias"])
        head = g("LogSoftmax", g("Concat", g.columns(logits, 0, common), clusters, axis=1), axis=1)
        parts = [g.columns(head, 0, common)]
        spans = itertools.pairwise([*self._cutoffs, self._words])
        for column, (start, stop) in enumerate(spans, common):
            within = g("LogSoftmax", g.columns(logits, start, stop), axis=1)
            parts.append(g("Add", within, g.columns(head, column, column + 1)))
        return g("Concat", *parts, axis=1)

    def _after(self, ids: str, state: Sequence[str]) -> Read:
        """The log-probabilities and the state after rows that have no padding."""
        g = self._graph
        time, rows = (g("Gather", g("Shape", ids), integers(axis)) for axis in (0, 1))
        features, carried = self._read(ids, g("Expand", time, rows), state)
        return self._log_probs(g("Gather", features, integer(-1))), carried

    def step(self, metadata: Mapping[str, str]) -> bytes:
        """From `tokens`, `state_0`, ... to `log_probs`, `next_state_0`, ..."""
        g = self._graph
        widths = self._stack.flat_widths
        tokens = g.input("tokens", ["batch"], INT64)
        log_probs, carried = self._after(g.with_axis(tokens, 0), g.state_inputs(widths))
        g.output("log_probs", log_probs, ["batch", self._words])
        g.state_outputs("next_state", carried, widths)
        return g.finished("step", metadata)

    def sequences(self) -> bytes:
        """`log_probs` and `target_log_probs` have an entry for each real position, row by row."""
        g = self._graph
        widths = self._stack.flat_widths
        ids, lengths = g.padded_ids()
        targets = g.input("targets", ["batch", "time"], INT64)
        features, carried = self._read(ids, lengths, g.state_inputs(widths))
        real = g("Reshape", g.batch_first(g.real(ids, lengths)), integers(-1))
        places = g.without_axis(g("NonZero", real), 0)
        features = g("Reshape", g.batch_first(features), integers(-1, self._width))
        log_probs = self._log_probs(g("Gather", features, places))
        wanted = g("Gather", g("Reshape", targets, integers(-1, 1)), places)
        picked = g("GatherElements", log_probs, wanted, axis=1)
        g.output("log_probs", log_probs, ["tokens", self._words])
        g.output("target_log_probs", g.without_axis(picked, 1), ["tokens"])
        g.state_outputs("next_state", carried, widths)
        return g.finished("language_model")

    def sherpa(self, kind: str, start: int, end: int) -> bytes:
        """In one of the two layouts that icefall writes and sherpa-onnx reads."""
        g = self._graph
        about = {"model_type": "rnnlm", "version": 1, "vocab_size": self._words}
        about |= {"sos_id": start, "eos_id": end}
        ids = g("Transpose", g.input("x", ["N", "L"], INT64))
        if kind == "sherpa-offline":
            self._sherpa_offline(ids, start, end)
        else:
            about |= self._sherpa_streaming(ids)
        return g.finished("rnnlm", about)

    def _sherpa_offline(self, ids: str, start: int, end: int) -> None:
        """`x` has neither the start nor the end, and `nll` counts the end."""
        g = self._graph
        lengths = g.input("x_lens", ["N"], INT64)
        counts = g("Add", lengths, integers(1))
        starts = g("Expand", integers(start), g("Shape", lengths))
        inputs = g("Concat", g.with_axis(starts, 0), ids, axis=0)
        times = g.times(inputs)
        following = g("Pad", ids, integers(0, 0, 1, 0))
        targets = g("Where", g("Less", times, lengths), following, integers(end))
        real = g("Less", times, counts)
        inputs = g("Where", real, inputs, integers(start))  # Padding may be any number.
        features, _ = self._read(inputs, counts)
        log_probs = self._log_probs(g("Reshape", features, integers(-1, self._width)))
        picked = g("GatherElements", log_probs, g("Reshape", targets, integers(-1, 1)), axis=1)
        picked = g("Reshape", picked, g("Shape", real))
        g.output("nll", g("Neg", g.sum(g("Mul", picked, g.floats(real)), 0)), ["N"])

    def _sherpa_streaming(self, ids: str) -> dict[str, int]:
        """`h0` has the first part of each layer's state, and `c0` any second, all of one width."""
        g = self._graph
        layers = self._stack.state_widths
        hidden = max(self._stack.flat_widths)
        shape = len(layers), "N", hidden
        given = [g.input("h0", shape), g.input("c0", shape)]
        state = [
            g.columns(g("Gather", given[part], integer(depth)), 0, width)
            for depth, widths in enumerate(layers)
            for part, width in enumerate(widths)
        ]
        log_probs, carried = self._after(ids, state)
        g.output("log_softmax", log_probs, ["N", self._words])
        parts = iter(carried)
        zeros = g.zeros(g("Gather", ids, integer(0)), hidden)
        padded = []
        for widths in layers:
            filled = [g("Pad", next(parts), integers(0, 0, 0, hidden - width)) for width in widths]
            padded.append([*filled, zeros])
        for part, name in enumerate(("next_h0", "next_c0")):
            rows = [g.with_axis(layer[part], 0) for layer in padded]
            g.output(name, g("Concat", *rows, axis=0), shape)
        return {"embedding_dim": self._width, "num_layers": len(layers), "hidden_size": hidden}
