"""ULMFiT's classifier (Howard and Ruder, 2018): the AWD encoder, concat pooling and a small head.

The student is a small classifier that learns a sentence encoder's vectors as well as the labels.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlm.models.calling import drawn_noise, id_rows
from jaxlm.models.cells import uniform
from jaxlm.models.encoder import Encoder
from jaxlm.ops.arrays import linear, repeat_at_least
from jaxlm.ops.constants import CORRECTION
from jaxlm.ops.dropout import Noise, locked_dropout
from jaxlm.ops.pooling import Moments, batch_norm, concat_pool, standardise
from jaxlm.ops.shapes import as_batch

STATISTICS = ("running_mean", "running_variance")  # Kept among the parameters, but never trained.


class Block(nn.Module):
    """Batch-norm, dropout and a linear map."""

    units: int
    dropout: float
    normalised: bool
    axis_name: str | None

    @nn.compact
    def __call__(
        self, x: Array, real: Bool[Array, " batch"], noise: Noise | None
    ) -> tuple[Array, Moments | None]:
        width = x.shape[1]
        moments = None
        if self.normalised:
            zeros = nn.initializers.zeros
            ones = nn.initializers.ones
            mean = self.param(STATISTICS[0], zeros, (width,))
            variance = self.param(STATISTICS[1], ones, (width,))
            if noise is None:
                x = standardise(x, mean, variance)
            else:
                x, moments = batch_norm(x, real, mean, variance, self.axis_name)
            x = x * self.param("scale", ones, (width,)) + self.param("shift", zeros, (width,))
        if noise is not None and self.dropout:
            x = locked_dropout(noise.row_keys(), x[None], self.dropout)[0]
        init = uniform(width**-0.5)
        weight = self.param("weight", init, (self.units, width))
        bias = self.param("bias", init, (self.units,))
        return linear(x, weight) + bias, moments


class _OfTexts(nn.Module):
    def __call__(
        self,
        ids: Int[Array, "*batch time"],
        lengths: Int[Array, "*batch"] | None = None,
        *,
        train: bool | None = None,
    ) -> Float[Array, "*batch classes"]:
        ids, lengths, batch = id_rows(ids, lengths)
        rows = {"ids": ids, "lengths": lengths, "prefix": ids[:, :0]}
        logits, _ = self.of_batch(rows, drawn_noise(self, train, len(ids)))
        return as_batch(logits, batch)

    def of_batch(self, batch: Mapping[str, Array], noise: Noise | None = None) -> tuple[Array, Any]:
        raise NotImplementedError


class Classifier(_OfTexts):
    """From `ids` of (*batch, time), and any `lengths`, to each text's logits.

    The encoder's parameters have the names that they have in a language model.
    """

    encoder: Encoder
    units: tuple[int, ...]  # Of each block; the last has one for each class.
    dropouts: tuple[float, ...]  # Before each block's linear map.
    batch_norm: bool = False
    window: int = 70
    axis_name: str | None = None  # Batch-norm spans the devices along this axis.

    def setup(self) -> None:
        nn.share_scope(self, self.encoder)
        blocks = zip(self.units, self.dropouts, strict=True)
        self.head = [
            Block(units, dropout, self.batch_norm, self.axis_name) for units, dropout in blocks
        ]

    def of_batch(
        self, batch: Mapping[str, Array], noise: Noise | None = None
    ) -> tuple[Float[Array, "batch classes"], dict[str, Moments]]:
        """The logits of a batch from `sentences.cut`, and in training each block's moments."""
        draw_count = 1 + len(self.units)
        first, *draws = [None] * draw_count if noise is None else noise.split(draw_count)
        x = concat_pool(self._features(batch, first), batch["lengths"], self.encoder.bidirectional)
        tracked = {}
        for depth, (block, draw) in enumerate(zip(self.head, draws, strict=True)):
            x, moments = block(nn.relu(x) if depth else x, batch["lengths"] > 0, draw)
            if moments is not None:
                tracked[f"head_{depth}"] = moments
        return x, tracked

    def _features(
        self, batch: Mapping[str, Array], noise: Noise | None
    ) -> Float[Array, "batch time dim"]:
        """No gradient passes from one window to the next, and the prefix's windows leave nothing in
        memory.
        """
        ids = batch["ids"]
        lengths = batch["lengths"]
        prefix = batch["prefix"]
        state = self.encoder.initial_state(len(ids))
        if self.is_initializing() or self.encoder.bidirectional:
            return self.encoder(ids, lengths, state, noise, train=False).features
        encoder = self.encoder.clone(parent=None)
        variables = self.variables

        def read(variables: Any, state: Any, ids: Array, left: Array) -> tuple[Any, Array]:
            out: Any = encoder.apply(variables, ids, jnp.clip(left, 0, ids.shape[1]), state, noise)
            return jax.lax.stop_gradient(jax.tree.map(jnp.float32, out.state)), out.features

        if prefix.shape[1]:
            fixed = jax.lax.stop_gradient(variables)
            left = batch["prefix_lengths"]
            windows = _windows(prefix, self.window)

            def read_window(index: Array, state: Any) -> Any:
                return read(fixed, state, windows[index], left - index * self.window)[0]

            needed_windows = -(-left.max() // self.window)
            state = repeat_at_least(needed_windows, len(windows), read_window, state)
        if ids.shape[1] <= self.window:
            return read(variables, state, ids, lengths)[1]
        windows = _windows(ids, self.window)
        lefts = lengths - self.window * jnp.arange(len(windows))[:, None]
        _, features = jax.lax.scan(
            lambda state, now: read(variables, state, *now), state, (windows, lefts)
        )
        return features.swapaxes(0, 1).reshape(len(ids), -1, features.shape[-1])


def _windows(ids: Array, size: int) -> Array:
    """(window, batch, size)."""
    return (
        jnp.pad(ids, [(0, 0), (0, -ids.shape[1] % size)]).reshape(len(ids), -1, size).swapaxes(0, 1)
    )


class Student(_OfTexts):
    """A sentence's vector is a weighted mean of its tokens' vectors, plus a correction from the
    encoder.
    """

    # Bidirectional, and its embedding is the teacher's vector for each token alone.
    encoder: Encoder
    classes: int
    dropout: float

    def setup(self) -> None:
        nn.share_scope(self, self.encoder)
        self.gate = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros)
        self.correction = Block(self.encoder.embedding_size, self.dropout, False, None)
        self.head = [
            Block(self.classes, 0.0, False, None),
            Block(self.classes, self.dropout, False, None),
        ]

    def of_batch(
        self, batch: Mapping[str, Array], noise: Noise | None = None
    ) -> tuple[Float[Array, "batch classes"], Float[Array, "batch dim"]]:
        """The logits, and each text's vector at unit length."""
        ids = batch["ids"]
        lengths = batch["lengths"]
        real = batch["lengths"] > 0
        draws = [None] * 3 if noise is None else noise.split(3)
        features = self.encoder(ids, lengths, noise=draws[0], train=False).features
        inside = (jnp.arange(ids.shape[1]) < lengths[:, None])[..., None]
        shares = nn.softmax(jnp.where(inside, self.gate(features), -1e30), axis=1)
        mean = (
            jnp.sum(shares * jnp.asarray(self.encoder.embedding)[ids], axis=1)
            / features.shape[2] ** 0.5
        )
        pooled = concat_pool(features, lengths, bidirectional=True)
        vector = mean + CORRECTION * self.correction(pooled, real, draws[1])[0]
        vector /= jnp.sqrt(jnp.sum(vector**2, axis=1, keepdims=True) + 1e-12)
        return self.head[0](vector, real, None)[0] + self.head[1](pooled, real, draws[2])[0], vector
