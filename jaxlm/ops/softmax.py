"""A softmax layer and its loss, in chunks of tokens so that all the logits are never held at once.

With cutoffs it is a tied adaptive softmax (Grave et al., 2017; Merity et al., 2018). The head
chooses among the frequent words and one entry for each cluster of rarer words, and a cluster then
chooses among its own. Every word keeps a full-width row, so the weight can be the embedding matrix.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.kernels import fused
from jaxlm.kernels.platforms import sizes
from jaxlm.kernels.policy import use_kernel
from jaxlm.ops.arrays import linear, product, repeat_at_least
from jaxlm.ops.shapes import check_shapes

__all__ = ["cross_entropy", "target_log_probs"]


def _chunks(vocab: int, *arrays: Array) -> tuple[Array, ...]:
    """Cut the first axis into equal chunks, padding the last with zeros."""
    tokens = arrays[0].shape[0]
    count = -(-tokens // max(sizes().chunk_logits // vocab, sizes().chunk_tokens))
    padding = [(0, -tokens % count)]
    padded = (jnp.pad(array, padding + [(0, 0)] * (array.ndim - 1)) for array in arrays)
    return tuple(array.reshape(count, -1, *array.shape[1:]) for array in padded)


def _pick(
    logits: Float[Array, "tokens vocab"], targets: Int[Array, " tokens"]
) -> Float[Array, " tokens"]:
    return jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0]


def _check(x: Array, weight: Array, bias: Array, targets: Array, counted: Array | None) -> None:
    check_shapes(
        x=(x, "tokens dim"),
        weight=(weight, "vocab dim"),
        bias=(bias, "vocab"),
        targets=(targets, "tokens"),
        counted=(counted, "tokens"),
    )


def target_log_probs(
    x: Float[Array, "tokens dim"],
    weight: Float[Array, "vocab dim"],
    bias: Float[Array, " vocab"],
    targets: Int[Array, " tokens"],
    wanted: Bool[Array, " tokens"] | None = None,
) -> Float[Array, " tokens"]:
    """Each target's log-probability under softmax(x @ weight.T + bias).

    One that is not `wanted` may be zero. For the gradient of their sum, `cross_entropy` is quicker.
    """
    _check(x, weight, bias, targets, wanted)

    def chunk(x: Array, targets: Array) -> Array:
        logits = linear(x, weight) + bias
        return _pick(logits, targets) - jax.nn.logsumexp(logits, axis=1)

    def chunk_if_wanted(part: tuple[Array, ...]) -> Array:
        zeros = jnp.zeros(part[1].shape, jnp.promote_types(weight.dtype, jnp.float32))
        return jax.lax.cond(part[2].any(), lambda: chunk(*part[:2]), lambda: zeros)

    if use_kernel("softmax", x, weight):
        return fused.target_log_probs(
            x, weight, bias, targets, jnp.ones(len(x), bool) if wanted is None else wanted
        )
    parts = _chunks(len(weight), x, targets)
    # Asking would cost more than one chunk.
    if wanted is None or (len(parts[0]) == 1 and not sizes().open_loops):
        return jax.lax.map(lambda part: chunk(*part), parts).reshape(-1)[: len(x)]
    return jax.lax.map(chunk_if_wanted, parts + _chunks(len(weight), wanted)).reshape(-1)[: len(x)]


def smoothing_gap(
    x: Float[Array, "tokens dim"],
    weight: Float[Array, "vocab dim"],
    bias: Float[Array, " vocab"],
    targets: Int[Array, " tokens"],
) -> Float[Array, " tokens"]:
    """How far the cross-entropy with a uniform target is above that with the true one.

    It needs no logits.
    """
    weight = weight.astype(x.dtype)
    bias = bias.astype(x.dtype)
    centred = weight[targets] - weight.mean(axis=0)
    return jnp.sum(x * centred, axis=1) + bias[targets] - bias.mean()


def best_classes(
    x: Float[Array, "tokens dim"], weight: Float[Array, "vocab dim"], bias: Float[Array, " vocab"]
) -> Int[Array, " tokens"]:
    def chunk(x: Array) -> Array:
        # On a CPU, two plain reductions are several times as fast as argmax.
        logits = linear(x, weight) + bias
        is_best = logits == logits.max(axis=1, keepdims=True)
        return jnp.where(is_best, jnp.arange(len(weight)), len(weight)).min(axis=1)

    return jax.lax.map(chunk, *_chunks(len(weight), x)).reshape(-1)[: len(x)]


@jax.custom_vjp
def cross_entropy(
    x: Float[Array, "tokens dim"],
    weight: Float[Array, "vocab dim"],
    bias: Float[Array, " vocab"],
    targets: Int[Array, " tokens"],
    counted: Float[Array, " tokens"],
) -> Float[Array, ""]:
    """The sum of the targets' negative log-probabilities, each times its entry in `counted`.

    Under `grad`, each chunk's gradient is taken while its logits are at hand, so none is stored or
    computed twice. Chunks after the last counted token may be skipped. The gradient for a counted
    token's entry is that token's loss.
    """
    return -jnp.sum(target_log_probs(x, weight, bias, targets, counted != 0) * counted)


def _forward(
    x: Array, weight: Array, bias: Array, targets: Array, counted: Array
) -> tuple[Array, tuple[Array, ...]]:
    _check(x, weight, bias, targets, counted)
    if use_kernel("softmax", x, weight):
        losses, d_x, d_weight, d_bias = fused.softmax_losses(
            x, weight, bias, targets, counted, gradients=True
        )
        return jnp.sum(losses * counted), (
            d_x,
            d_weight,
            d_bias.astype(bias.dtype),
            losses.astype(counted.dtype),
        )
    parts = _chunks(len(weight), x, targets, counted)

    def chunk(index: Array, results: tuple[Array, ...]) -> tuple[Array, ...]:
        x, targets, counted = (part[index] for part in parts)
        logits = linear(x, weight) + bias
        top = logits.max(axis=1)
        odds = jnp.exp(logits - top[:, None])
        total = odds.sum(axis=1)
        hit = jnp.arange(len(weight)) == targets[:, None]
        d_logits = odds * (counted / total)[:, None] - hit * counted[:, None]
        rounded = d_logits.astype(weight.dtype)
        losses, d_x, d_weight, d_bias = results
        return (
            losses.at[index].set(jnp.log(total) + top - _pick(logits, targets)),
            d_x.at[index].set(product("nv,vd->nd", rounded, weight)),
            d_weight + product("nv,nd->vd", rounded, x),
            d_bias + d_logits.sum(axis=0),
        )

    wide = jnp.promote_types(weight.dtype, jnp.float32)
    zeros = tuple(jnp.zeros(like.shape, wide) for like in (parts[1], parts[0], weight, bias))
    needed = jnp.max(jnp.arange(1, len(parts[2]) + 1) * parts[2].any(axis=1))
    losses, d_x, d_weight, d_bias = repeat_at_least(needed, len(parts[2]), chunk, zeros)
    losses = losses.reshape(-1)[: len(x)]
    d_x = d_x.reshape(-1, x.shape[1])[: len(x)]
    gradients = d_x.astype(x.dtype), d_weight.astype(weight.dtype), d_bias.astype(bias.dtype)
    return jnp.sum(losses * counted), (*gradients, losses.astype(counted.dtype))


def _backward(
    gradients: tuple[Array, ...], d_loss: Array
) -> tuple[Array, Array, Array, None, Array]:
    d_x, d_weight, d_bias, d_counted = (
        (d_loss * gradient).astype(gradient.dtype) for gradient in gradients
    )
    return d_x, d_weight, d_bias, None, d_counted


cross_entropy.defvjp(_forward, _backward)


@dataclasses.dataclass(frozen=True)
class Softmax:
    weight: Float[Array, "vocab dim"]
    bias: Float[Array, " vocab"]
    cluster_weight: Float[Array, "clusters dim"] | None = None
    cluster_bias: Float[Array, " clusters"] | None = None
    cutoffs: tuple[int, ...] = ()  # Each cluster's first id.

    def log_probs(self, x: Float[Array, "tokens dim"]) -> Float[Array, "tokens vocab"]:
        weight, bias = self.head()
        head = jax.nn.log_softmax(linear(x, weight) + bias)
        words = len(weight) - len(self.cutoffs)
        tails = []
        for column, (start, stop) in enumerate(self._spans(), words):
            tail_logits = linear(x, self.weight[start:stop]) + self.bias[start:stop]
            tails.append(jax.nn.log_softmax(tail_logits) + head[:, column, None])
        return jnp.concatenate([head[:, :words], *tails], axis=1)

    def target_log_probs(
        self, x: Float[Array, "tokens dim"], targets: Int[Array, " tokens"]
    ) -> Float[Array, " tokens"]:
        total = target_log_probs(x, *self.head(), self.head_targets(targets))
        for order, inside, weight, bias, within in self._tails(targets):
            part = target_log_probs(jnp.asarray(x)[order], weight, bias, within, inside)
            total = total.at[order].add(jnp.where(inside, part, 0))
        return total

    def cross_entropy(
        self,
        x: Float[Array, "tokens dim"],
        targets: Int[Array, " tokens"],
        counted: Float[Array, " tokens"],
    ) -> Float[Array, ""]:
        total = cross_entropy(x, *self.head(), self.head_targets(targets), counted)
        for order, inside, *tail in self._tails(targets):
            total += cross_entropy(
                jnp.asarray(x)[order], *tail, jnp.asarray(counted)[order] * inside
            )
        return total

    def _spans(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise((*self.cutoffs, len(self.weight)))

    def head(self) -> tuple[Array, Array]:
        if self.cluster_weight is None or self.cluster_bias is None:
            return self.weight, self.bias
        words = self.cutoffs[0]
        weight = jnp.concatenate([self.weight[:words], self.cluster_weight])
        return weight, jnp.concatenate([self.bias[:words], self.cluster_bias])

    def head_targets(self, targets: Array) -> Array:
        chosen = targets
        for cluster, first in enumerate(self.cutoffs):
            chosen = jnp.where(targets >= first, self.cutoffs[0] + cluster, chosen)
        return chosen

    def _tails(self, targets: Array) -> Iterator[tuple[Array, ...]]:
        """For each cluster, an order that puts its tokens first, so that the chunks after them can
        be skipped.
        """
        targets = jnp.asarray(targets)
        for a, b in self._spans():
            inside = (a <= targets) & (targets < b)
            order = jnp.argsort(~inside)
            yield (
                order,
                inside[order],
                self.weight[a:b],
                self.bias[a:b],
                jnp.clip(targets[order] - a, 0, b - a - 1),
            )
