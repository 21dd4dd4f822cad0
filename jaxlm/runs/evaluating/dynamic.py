"""Dynamic evaluation (Krause et al., 2018): score a segment, and only then learn from it."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from tqdm import tqdm

from jaxlm.backends.jax.language_model import JaxPredictor
from jaxlm.errors import UsageError
from jaxlm.kernels.platforms import products_in
from jaxlm.runs.evaluating.segments import Scored, segments
from jaxlm.text.batching.windows import even_windows
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.task import Batch, Tree

SEGMENT = 20  # Tokens between updates.
TUNING_TOKENS = 20_000
# Batches, rows and length of the training text that gives the gradients' usual size.
_STATISTICS_SHAPE = (100, 32, 16)
# A parameter's (floor, boost). The floor is added to that size, as a share of its mean: without it,
# a word absent from the sample would be learnt too fast and never forgotten. The boost multiplies
# the rate. Both are tuned on the validation text of Penn Treebank.
_USUAL = (0.3, 1.0)
_WORD_ROWS = (3.0, 7.5)
_RULES = {"embedding": _WORD_ROWS, "softmax_weight": _WORD_ROWS, "softmax_bias": (0.3, 4.0)}


def _rule(path: Any) -> tuple[float, float]:
    return _RULES.get(path[-1].key, _USUAL)


@dataclasses.dataclass(frozen=True)
class DynamicSettings:
    rate: float
    decay: float  # The pull back towards the trained weights.

    def __post_init__(self) -> None:
        if not (0 <= self.rate < math.inf and 0 <= self.decay <= 1):
            raise UsageError(
                "dynamic evaluation needs a rate of at least 0, and a decay from 0 to 1"
            )


class DynamicEvaluator:
    """The paper's best rule: each weight's step is divided by its root-mean-square gradient on the
    training text.
    """

    def __init__(self, network: JaxPredictor, train: Corpus) -> None:
        self.network = network
        self._update = jax.jit(self._score_and_learn, donate_argnums=0)
        count, rows, length = _STATISTICS_SHAPE
        windows = even_windows(train, rows, length, network.backwards)
        count = min(count, len(windows.shapes))

        @functools.partial(jax.jit, donate_argnums=0)
        def add(squares: Tree, params: Tree, state: Any, batch: Batch) -> tuple[Tree, Any]:
            gradients, _, _, state = self._gradients(params, state, **batch)
            new = jax.tree.map(lambda gradient: (gradient / (rows * length)) ** 2, gradients)
            return jax.tree.map(jnp.add, squares, new), state

        squares = jax.tree.map(jnp.zeros_like, network.params)
        state = network.module.initial_state(rows)
        for index in range(count):
            squares, state = add(squares, network.params, state, windows.read(index, range(rows)))
        sizes = jax.tree.map(lambda total: jnp.sqrt(total / count), squares)
        leaves = jax.tree.leaves(sizes)
        self.mean = float(sum(leaf.sum() for leaf in leaves) / sum(leaf.size for leaf in leaves))
        self.sizes = jax.tree.map_with_path(
            lambda path, size: size / self.mean + _rule(path)[0], sizes
        )

    @products_in("float32")
    def _gradients(
        self, params: Tree, state: Any, inputs: Array, targets: Array, lengths: Array
    ) -> tuple[Any, ...]:
        """The summed loss's gradient, each target's log-probability, the features and the new
        state.
        """

        def loss(params: Tree, counted: Array) -> tuple[Array, Any]:
            model = self.network.module.bind({"params": params})
            out = model(inputs, lengths, state, None)
            features = out.features.reshape(targets.size, -1)
            return model.cross_entropy(features, targets.ravel(), counted.ravel()), out

        counted = (jnp.arange(inputs.shape[1]) < lengths[:, None]).astype(jnp.float32)
        # The loss is linear in `counted`, so its gradient there is each token's loss, with no
        # second pass.
        (gradients, losses), out = jax.grad(loss, (0, 1), has_aux=True)(params, counted)
        return gradients, -losses, out.features, out.state

    def _score_and_learn(
        self,
        params: Tree,
        trained: Tree,
        sizes: Tree,
        rate: float,
        decay: float,
        state: Any,
        *segment: Array,
    ) -> tuple[Any, ...]:
        def learn(path: Any, now: Array, first: Array, size: Array, gradient: Array) -> Array:
            step = _rule(path)[1] * rate / (SEGMENT * self.mean) * gradient / size
            return now - step + jnp.minimum(decay * size, 1) * (first - now)

        gradients, *scored = self._gradients(params, state, *segment)
        return jax.tree.map_with_path(learn, params, trained, sizes, gradients), *scored

    def read(
        self, corpus: Corpus, settings: DynamicSettings, most_tokens: int | None = None
    ) -> Iterator[Scored]:
        """Always from the trained weights, which are left as they are."""
        network = self.network
        first_state = network.module.initial_state(1)
        state = first_state
        params = jax.tree.map(jnp.copy, network.params)
        fixed = network.params, self.sizes, settings.rate, settings.decay
        total = min(corpus.size, most_tokens or corpus.size)
        with tqdm(
            desc="Dynamic evaluation", total=total, unit=" tokens", leave=False, disable=None
        ) as bar:
            for segment in segments(network, corpus, SEGMENT, most_tokens):
                state = first_state if segment.fresh else state
                params, log_probs, features, state = self._update(
                    params, *fixed, state, *segment[:3]
                )
                yield Scored.of(segment, log_probs, features)
                bar.update(int(segment.lengths[0]))

    def tune(self, validation: Corpus) -> DynamicSettings:
        """Climb from a usual choice, first along the rate and then along the decay."""

        @functools.cache
        def loss(settings: DynamicSettings) -> float:
            parts = self.read(validation, settings, TUNING_TOKENS)
            total = -sum(float(part.log_probs.sum()) for part in parts)
            return total if np.isfinite(total) else math.inf

        best = DynamicSettings(1.2e-4, 0.0025)
        for name, factor in (("rate", 1.5), ("decay", 2)):
            for change in (1 / factor, factor):
                before = best
                for _ in range(6):
                    value = min(getattr(best, name) * change, 1)
                    tried = dataclasses.replace(best, **{name: float(f"{value:.2g}")})
                    if loss(tried) >= loss(best):
                        break
                    best = tried
                if best != before:
                    break
        return best
