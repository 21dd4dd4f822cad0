"""A language model as ONNX: one builder, behind the inputs and outputs that each reader expects."""

import itertools
from collections.abc import Mapping, Sequence

from jaxlm.onnx.encoder import Read, Stack, encoded
from jaxlm.onnx.graph import Graph, Weights, integer, integers
from jaxlm.onnx.messages import INT64

SHERPA_FORMATS = ("sherpa-offline", "sherpa-streaming")


class LanguageModelGraph:
    """Call one of the public methods, once."""

    def __init__(self, params: Weights, stack: Stack, cutoffs: str, int8: bool = False) -> None:
        """`cutoffs` is as `model.adaptive_cutoffs` has it."""
        self._graph = Graph(int8)
        self._params = params
        self._stack = stack
        self._words, self._width = params["embedding"].shape
        wanted = map(int, cutoffs.replace(",", " ").split())
        self._cutoffs = [cutoff for cutoff in wanted if cutoff < self._words]

    def _read(self, ids: str, lengths: str, state: Sequence[str] = ()) -> Read:
        embedded = self._graph.embedded(self._params["embedding"], ids)
        return encoded(self._graph, self._params, self._stack, embedded, lengths, state)

    def _logits(self, features: str, span: tuple[int, int] | None = None) -> str:
        """Of these words, or of all."""
        params = self._params
        weight = params.get("softmax_weight", params["embedding"])
        return self._graph.linear(features, weight, params.get("softmax_bias"), span)

    def _head(self, features: str) -> str:
        """The log-probabilities of the common words, and then of each cluster."""
        g = self._graph
        params = self._params
        if not self._cutoffs:
            return g("LogSoftmax", self._logits(features), axis=1)
        common = self._logits(features, (0, self._cutoffs[0]))
        clusters = g.linear(features, params["cluster_weight"], params["cluster_bias"])
        return g("LogSoftmax", g("Concat", common, clusters, axis=1), axis=1)

    def _clusters(self) -> list[tuple[int, tuple[int, int]]]:
        """Each one's column in the head, and its words."""
        spans = itertools.pairwise([*self._cutoffs, self._words])
        return [(self._cutoffs[0] + number, span) for number, span in enumerate(spans)]

    def _log_probs(self, features: str) -> str:
        """From (tokens, dim) to (tokens, words)."""
        g = self._graph
        head = self._head(features)
        if not self._cutoffs:
            return head
        parts = [g.columns(head, 0, self._cutoffs[0])]
        for column, span in self._clusters():
            within = g("LogSoftmax", self._logits(features, span), axis=1)
            parts.append(g("Add", within, g.columns(head, column, column + 1)))
        return g("Concat", *parts, axis=1)

    def _picked(self, log_probs: str, columns: str) -> str:
        g = self._graph
        return g.without_axis(g("GatherElements", log_probs, g.with_axis(columns, 1), axis=1), 1)

    def _target_log_probs(self, features: str, targets: str) -> str:
        """A cluster sees only the tokens whose targets it has."""
        g = self._graph
        columns = targets
        total = g("ConstantOfShape", g("Shape", targets))
        for column, (start, stop) in self._clusters():
            is_past_start = g("GreaterOrEqual", targets, integer(start))
            inside = g("And", is_past_start, g("Less", targets, integer(stop)))
            columns = g("Where", inside, integer(column), columns)
            places = g.without_axis(g("NonZero", inside), 0)
            logits = self._logits(g("Gather", features, places), (start, stop))
            own_targets = g("Sub", g("Gather", targets, places), integer(start))
            found = self._picked(g("LogSoftmax", logits, axis=1), own_targets)
            total = g("ScatterElements", total, places, found)
        return g("Add", total, self._picked(self._head(features), columns))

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
        """`log_probs` and `target_log_probs` have an entry for each real position, row by row.

        Under an adaptive softmax, the input `distributions` limits the rows of `log_probs`.
        """
        g = self._graph
        widths = self._stack.flat_widths
        ids, lengths = g.padded_ids()
        targets = g.input("targets", ["batch", "time"], INT64)
        features, carried = self._read(ids, lengths, g.state_inputs(widths))
        real = g("Reshape", g.batch_first(g.real(ids, lengths)), integers(-1))
        places = g.without_axis(g("NonZero", real), 0)
        features = g("Reshape", g.batch_first(features), integers(-1, self._width))
        features = g("Gather", features, places)
        wanted = g("Gather", g("Reshape", targets, integers(-1)), places)
        if self._cutoffs:
            count = g.optional_input("distributions", integers(2**62), INT64)
            log_probs = self._log_probs(g("Slice", features, integers(0), count))
            picked = self._target_log_probs(features, wanted)
        else:
            log_probs = self._log_probs(features)
            picked = self._picked(log_probs, wanted)
        g.output("log_probs", log_probs, [None, self._words])
        g.output("target_log_probs", picked, ["tokens"])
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
        features = g("Reshape", features, integers(-1, self._width))
        picked = self._target_log_probs(features, g("Reshape", targets, integers(-1)))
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
