"""A language model with its weights and compiled functions, and reading a text in its own order."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlm.kernels.platforms import products_in, sizes
from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.models.encoder import TABLES
from jaxlm.ops.arrays import linear
from jaxlm.text.batching.windows import even_windows
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.predictor import Predictor
from jaxlm.training.task import Tree

# Tokens for each word, and numbers.
_TABLE_USES = 3
_LARGEST_TABLE = 2**25
_CLUSTER_TOKENS = 3072


class Network(Predictor):
    """The one holder of a loaded language model's weights."""

    def __init__(
        self,
        model: LanguageModel,
        params: Tree,
        vocabulary: Vocabulary,
        stream: bool,
        backwards: bool,
    ) -> None:
        super().__init__(vocabulary, stream, backwards)
        self.model = model
        self.params = jax.device_put(params)
        # The embedding and weight that it was made from, and itself.
        self._table: tuple[Any, ...] = None, None, None
        self._cut: tuple[Any, ...] = None, None  # Likewise for the softmax's weight in pieces.
        self.step = jax.jit(self._step)
        self.window = jax.jit(self._window)
        self._initial_state = jax.jit(model.initial_state, static_argnums=0)

    @functools.cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:  # type: ignore[override]
        shapes = sizes().scoring_shapes
        if not getattr(self.model, "cutoffs", ()):
            return shapes
        # Each window reads every cluster's weights, for however few tokens.
        *wide, narrowest = shapes
        return *(
            (rows, max(window, min(_CLUSTER_TOKENS // rows, 32))) for rows, window in wide
        ), narrowest

    @products_in("float32")
    def _step(
        self, params: Tree, state: Any, tokens: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch vocab"], Any]:
        model = self.model.bind({"params": params})
        out = model(tokens[:, None], jnp.ones(tokens.shape, jnp.int32), state, None)
        return model.log_probs(out.features[:, 0]), out.state

    @products_in("float32")
    def _window(
        self,
        params: Tree,
        state: Any,
        inputs: Array,
        targets: Array,
        lengths: Array,
        tables: Any = None,
    ) -> tuple[Array, Array, Any]:
        """The targets' log-probabilities, the features, and the new state."""
        model = self.model.bind({"params": params, TABLES: tables or {}})
        out = model(inputs, lengths, state, None)
        real = jnp.arange(targets.shape[1]) < lengths[:, None]
        log_probs = model._wanted_log_probs(
            out.features.reshape(targets.size, -1), targets.ravel(), real.ravel()
        )
        return log_probs.reshape(targets.shape), out.features, out.state

    @products_in("float32")
    def tables_for(self, tokens: int) -> dict[str, Array] | None:
        """For `window`.

        Over many tokens, it is quicker to take the first layer's product once for each word.
        """
        if type(self.model) is not AWDLanguageModel or self.model.cell != "lstm":
            return None
        embedding = self.params["embedding"]
        weight = self.params["layer_0"]["input_weight"]
        if self._table[0] is not embedding or self._table[1] is not weight:
            pays = tokens > _TABLE_USES * len(embedding)
            if not pays or len(embedding) * len(weight) > _LARGEST_TABLE:
                return None
            self._table = embedding, weight, jax.jit(linear)(embedding, weight)
        return {"projected": self._table[2]}

    def _clusters(self) -> dict[str, Any]:
        cutoffs = getattr(self.model, "cutoffs", ())
        if not cutoffs:
            return {}
        weight = self.params.get("softmax_weight", self.params["embedding"])
        if self._cut[0] is not weight:
            self._cut = weight, tuple(jnp.split(weight, cutoffs)[1:])
        return {"clusters": self._cut[1]}

    def initial_state(self, rows: int) -> Any:
        return self._initial_state(rows)

    def advance(self, state: Any, tokens: np.ndarray) -> tuple[Array, Any]:
        return self.step(self.params, state, np.int32(tokens))

    def read(
        self,
        state: Any,
        inputs: np.ndarray,
        targets: np.ndarray,
        lengths: np.ndarray,
        workload: int = 0,
    ) -> tuple[Array, Any]:
        tables = self.tables_for(workload) if workload else None
        tables = (tables or {}) | self._clusters()
        log_probs, _, state = self.window(self.params, state, inputs, targets, lengths, tables)
        return log_probs, state

    def map_state(self, function: Callable[..., Any], *states: Any) -> Any:
        return jax.tree.map(function, *states)


class Segment(NamedTuple):
    """One padded row."""

    inputs: np.ndarray
    targets: np.ndarray
    lengths: np.ndarray
    fresh: bool  # It starts from the initial state.


class Scored(NamedTuple):
    """The real positions of a segment."""

    log_probs: np.ndarray
    features: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, segment: Segment, log_probs: object, features: object) -> "Scored":
        arrays = (np.asarray(log_probs, np.float64), np.asarray(features), segment.targets)
        return cls(*(array[0, : segment.lengths[0]] for array in arrays))


def segments(
    network: Network, corpus: Corpus, length: int, most_tokens: int | None = None
) -> Iterator[Segment]:
    taken = 0
    for segment in (_stream_segments if network.stream else _line_segments)(
        network, corpus, length
    ):
        yield segment
        taken += segment.lengths[0]
        if most_tokens is not None and taken >= most_tokens:
            return


def _stream_segments(network: Network, corpus: Corpus, length: int) -> Iterator[Segment]:
    windows = even_windows(corpus, 1, length, network.backwards)
    return (
        Segment(**windows.read(index, range(1)), fresh=index == 0)
        for index in range(len(windows.shapes))
    )


def _line_segments(network: Network, corpus: Corpus, length: int) -> Iterator[Segment]:
    for a, b in zip(corpus.ends[:-1], corpus.ends[1:], strict=True):
        line = np.pad(network.framed(corpus.take(np.arange(a + 1, b))), (0, length))[None]
        for at in range(0, b - a, length):
            lengths = np.array([min(b - a - at, length)], np.int32)
            yield Segment(
                line[:, at : at + length], line[:, at + 1 : at + length + 1], lengths, at == 0
            )


def read_fixed(
    network: Network, corpus: Corpus, most_tokens: int | None = None
) -> Iterator[Scored]:
    """With the weights as they are."""
    state = None
    for segment in segments(network, corpus, 512 if network.stream else 32, most_tokens):
        state = network.initial_state(1) if segment.fresh else state
        log_probs, features, state = network.window(network.params, state, *segment[:3])
        yield Scored.of(segment, log_probs, features)


def total_loss(log_probs: Iterable[np.ndarray]) -> tuple[float, int]:
    """The sum of the negative log-probabilities, and their number."""
    total = 0.0
    count = 0
    for part in log_probs:
        total = total - float(part.sum())
        count = count + len(part)
    return total, count
