"""A tied adaptive softmax (Grave et al., 2017; Merity et al., 2018). With no cutoffs it is the plain one.

The head chooses among the frequent words and one entry for each cluster of rarer words, and a cluster then chooses
among its own. Every word keeps a full-width row, so the weight can be the embedding matrix.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlm.ops import softmax
from jaxlm.ops.arrays import linear


@dataclasses.dataclass(frozen=True)
class Softmax:
    weight: Float[Array, "vocab dim"]
    bias: Float[Array, " vocab"]
    cluster_weight: Float[Array, "clusters dim"] | None = None
    cluster_bias: Float[Array, " clusters"] | None = None
    cutoffs: tuple[int, ...] = ()  # Each cluster's first id.

    def log_probs(self, x: Float[Array, "tokens dim"]) -> Float[Array, "tokens vocab"]:
        weight, bias = self._head()
        head = jax.nn.log_softmax(linear(x, weight) + bias)
        words = len(weight) - len(self.cutoffs)
        tails = [
            jax.nn.log_softmax(linear(x, self.weight[a:b]) + self.bias[a:b]) + head[:, words + cluster, None]
            for cluster, (a, b) in enumerate(self._spans())
        ]
        return jnp.concatenate([head[:, :words], *tails], axis=1)

    def target_log_probs(
        self, x: Float[Array, "tokens dim"], targets: Int[Array, " tokens"], wanted: Array | None = None
    ) -> Float[Array, " tokens"]:
        total = softmax.target_log_probs(x, *self._head(), self._head_targets(targets), wanted)
        for order, inside, weight, bias, within in self._tails(targets):
            part = softmax.target_log_probs(jnp.asarray(x)[order], weight, bias, within, inside)
            total = total.at[order].add(jnp.where(inside, part, 0))
        return total

    def cross_entropy(
        self, x: Float[Array, "tokens dim"], targets: Int[Array, " tokens"], counted: Float[Array, " tokens"]
    ) -> Float[Array, ""]:
        total = softmax.cross_entropy(x, *self._head(), self._head_targets(targets), counted)
        for order, inside, *tail in self._tails(targets):
            total += softmax.cross_entropy(jnp.asarray(x)[order], *tail, jnp.asarray(counted)[order] * inside)
        return total

    def _spans(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise((*self.cutoffs, len(self.weight)))

    def _head(self) -> tuple[Array, Array]:
        if self.cluster_weight is None or self.cluster_bias is None:
            return self.weight, self.bias
        words = self.cutoffs[0]
        weight = jnp.concatenate([self.weight[:words], self.cluster_weight])
        return weight, jnp.concatenate([self.bias[:words], self.cluster_bias])

    def _head_targets(self, targets: Array) -> Array:
        chosen = targets
        for cluster, first in enumerate(self.cutoffs):
            chosen = jnp.where(targets >= first, self.cutoffs[0] + cluster, chosen)
        return chosen

    def _tails(self, targets: Array) -> Iterator[tuple[Array, ...]]:
        """For each cluster, an order that puts its tokens first, so that the chunks after them can be skipped."""
        targets = jnp.asarray(targets)
        for a, b in self._spans():
            inside = (a <= targets) & (targets < b)
            order = jnp.argsort(~inside)
            yield order, inside[order], self.weight[a:b], self.bias[a:b], jnp.clip(targets[order] - a, 0, b - a - 1)
