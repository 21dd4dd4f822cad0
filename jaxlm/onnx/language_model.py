"""A language model as ONNX: one builder, behind the inputs and outputs that each reader expects."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlm.onnx.encoder import Read, Stack, encoded, feature_bound
from jaxlm.onnx.graph import Graph, Operand, Part, Weights, integer, integers
from jaxlm.onnx.messages import INT64

SHERPA_FORMATS = ("sherpa-offline", "sherpa-streaming")


class _Rare(NamedTuple):
    """The targets that are not in the head, sorted by cluster."""

    places: str  # Among all the targets.
    clusters: str
    offsets: str  # From the cluster's first word.
    counts: str  # Of each cluster's targets.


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

    def _logits(self, features: Operand, cluster: Part | None = None) -> str:
        """Of a cluster's words, or of all."""
        params = self._params
        weight = params.get("softmax_weight", params["embedding"])
        return self._graph.linear(features, weight, params.get("softmax_bias"), cluster)

    @functools.cached_property
    def _head_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight and the bias of the common words, and then of the clusters."""
        params = self._params
        common = self._cutoffs[0]
        weight = params.get("softmax_weight", params["embedding"])[:common]
        bias = params.get("softmax_bias", np.zeros(common, np.float32))[:common]
        return np.r_[weight, params["cluster_weight"]], np.r_[bias, params["cluster_bias"]]

    def _head(self, features: Operand) -> str:
        """The log-probabilities of the common words, and then of each cluster."""
        g = self._graph
        logits = g.linear(features, *self._head_layer) if self._cutoffs else self._logits(features)
        return g("LogSoftmax", logits, axis=1)

    def _clusters(self) -> list[Part]:
        sizes = tuple(np.diff([0, *self._cutoffs, self._words]).tolist())
        return [Part(sizes, number) for number in range(1, len(sizes))]

    def _log_probs(self, features: str) -> str:
        """From (tokens, dim) to (tokens, words)."""
        g = self._graph
        operand = g.operand(features, feature_bound(self._params))
        head = self._head(operand)
        if not self._cutoffs:
            return head
        clusters = self._clusters()
        common, *shares = g.split(head, [self._cutoffs[0], *[1] * len(clusters)], axis=1)
        parts = [
            g("Add", g("LogSoftmax", self._logits(operand, cluster), axis=1), share)
            for cluster, share in zip(clusters, shares, strict=True)
        ]
        return g("Concat", common, *parts, axis=1)

    def _picked(self, log_probs: str, columns: str) -> str:
        g = self._graph
        return g.without_axis(g("GatherElements", log_probs, g.with_axis(columns, 1), axis=1), 1)

    def _target_log_probs(self, features: str, targets: str) -> str:
        g = self._graph
        operand = g.operand(features, feature_bound(self._params))
        head = self._head(operand)
        if not self._cutoffs:
            return self._picked(head, targets)
        rare = self._rare(targets)
        cluster_columns = g("Add", rare.clusters, integer(self._cutoffs[0]))
        columns = g("ScatterElements", targets, rare.places, cluster_columns)
        zeros = g("ConstantOfShape", g("Shape", targets))
        within = g("ScatterElements", zeros, rare.places, self._in_clusters(operand, rare))
        return g("Add", self._picked(head, columns), within)

    def _rare(self, targets: str) -> _Rare:
        g = self._graph
        starts = integers(*self._cutoffs)
        stops = integers(*self._cutoffs[1:], self._words)
        unsorted = g.without_axis(g("NonZero", g("Greater", targets, starts[:1] - 1)), 0)
        words = g("Gather", targets, unsorted)
        is_past_start = g("Greater", words, starts[:, None] - 1)
        is_inside = g("And", is_past_start, g("Less", words, stops[:, None]))  # (clusters, words)
        found = g("NonZero", is_inside)
        clusters = g("Gather", found, integer(0))
        order = g("Gather", found, integer(1))
        offsets = g("Sub", g("Gather", words, order), g("Gather", starts, clusters))
        counts = g.sum(g("Cast", is_inside, to=INT64), 1)
        return _Rare(g("Gather", unsorted, order), clusters, offsets, counts)

    def _in_clusters(self, features: Operand, rare: _Rare) -> str:
        """Each rare target's log-probability in its cluster, which sees only its own tokens."""
        g = self._graph

        def by_cluster(x: str) -> list[str]:
            return g.several(len(self._cutoffs), "Split", x, rare.counts)

        values = by_cluster(g("Gather", features.values, rare.places))
        peaks = by_cluster(g("Gather", features.peaks, rare.places)) if features.peaks else None
        offsets = by_cluster(g.with_axis(rare.offsets, 1))
        found = []
        for number, cluster in enumerate(self._clusters()):
            own = Operand(values[number], features.bound, peaks[number] if peaks else None)
            log_probs = g("LogSoftmax", self._logits(own, cluster), axis=1)
            found.append(g("GatherElements", log_probs, offsets[number], axis=1))
        return g.without_axis(g("Concat", *found, axis=0), 1)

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
        real = g("NonZero", g("Transpose", g("Less", g.times(ids), lengths)))
        rows, times = (g("Gather", real, integer(axis)) for axis in (0, 1))
        batch, time = (g("Gather", g("Shape", targets), integer(axis)) for axis in (0, 1))
        features = g("Reshape", features, integers(-1, self._width))
        features = g("Gather", features, g("Add", g("Mul", times, batch), rows))
        wanted = g("Reshape", targets, integers(-1))
        wanted = g("Gather", wanted, g("Add", g("Mul", rows, time), times))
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
