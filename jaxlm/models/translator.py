"""An LSTM encoder and decoder with attention."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlm.models.calling import drawn_noise, id_rows
from jaxlm.models.cells import LSTM, uniform
from jaxlm.ops import decoder
from jaxlm.ops.arrays import linear, reverse_rows, time_mask
from jaxlm.ops.decoder import Memory
from jaxlm.ops.dropout import Noise, step_masks
from jaxlm.ops.shapes import as_batch, as_rows, check_shapes, look_up, widened


class Translator(nn.Module):
    """Call it with the `source` ids, any `lengths` of those, and the target's `inputs`.

    Both sides are (*batch, time). It gives the log-probabilities of the token after each input.
    """

    source_vocab_size: int
    vocab_size: int
    source_embedding_size: int = 256
    embedding_size: int = 256
    encoder_units: tuple[int, ...] = (512,)
    decoder_units: tuple[int, ...] = (512,)
    bidirectional: bool = False  # The first encoder layer has half its units each way.
    attention: str = "additive"
    attention_size: int = 256
    projection_size: int | None = None
    # The softmax shares the target embedding, through a projection to its width.
    tie_weights: bool = False
    embedding_range: float = 0.1
    embedding_scale: float = 1.0
    input_dropout: float = 0.0
    hidden_dropout: float = 0.0
    output_dropout: float = 0.0

    def setup(self) -> None:
        init = uniform(self.embedding_range)
        source_shape = self.source_vocab_size, self.source_embedding_size
        self.source_embedding = self.param("source_embedding", init, source_shape)
        self.embedding = self.param("embedding", init, (self.vocab_size, self.embedding_size))
        first, *others = self.encoder_units
        self.encoder = [LSTM(units) for units in (first - first // 2 * self.bidirectional, *others)]
        self.reverse_encoder = LSTM(first // 2) if self.bidirectional else None
        self.bridges = [
            [
                self._fitting(
                    f"bridge_{depth}_{part}", units, self.encoder_units[self._origin(depth)]
                )
                for part in "hc"
            ]
            for depth, units in enumerate(self.decoder_units)
        ]
        self._setup_decoder()

        width = self.decoder_units[-1] + self._context_size
        projected = self.embedding_size if self.tie_weights else self.projection_size
        self.projection = self._matrix("projection", projected, width) if projected else None
        shape = self.vocab_size, projected or width
        self.softmax_weight = (
            self.embedding if self.tie_weights else self._matrix("softmax_weight", *shape)
        )
        self.softmax_bias = self.param(
            "softmax_bias", nn.initializers.zeros, shape[:1], jnp.float32
        )

    @nn.nowrap
    def _setup_decoder(self) -> None:
        units = self.decoder_units
        values = self.encoder_units[-1]
        self.decoder_input = self.param(
            "decoder_input", uniform(units[0] ** -0.5), (4 * units[0], self.embedding_size)
        )
        matrices = []
        biases = []
        for depth, (below, size) in enumerate(
            zip((self._context_size, *units), units, strict=False)
        ):
            matrix_shape = 4 * size, below + size
            matrices.append(
                self.param(f"decoder_{depth}_weight", uniform(size**-0.5), matrix_shape)
            )
            biases.append(self.param(f"decoder_{depth}_bias", uniform(size**-0.5), (4 * size,)))
        vector = key_weight = None
        if self.attention == "additive":
            key_weight = self._matrix("attention_key", self.attention_size, values)
            matrices.append(self._matrix("attention_query", self.attention_size, units[-1]))
            biases.append(jnp.zeros(self.attention_size))
            vector = self.param(
                "attention_vector", uniform(self.attention_size**-0.5), (self.attention_size,)
            )
        elif self.attention == "dot" and values != units[-1]:
            # s · Ph = Pᵀs · h, outside the loop.
            key_weight = self._matrix("attention_query", values, units[-1]).T
        self.key_weight = key_weight
        self.weights = decoder.Weights(tuple(matrices), vector)
        self.biases = tuple(biases)

    @nn.nowrap
    def _matrix(self, name: str, rows: int, columns: int) -> Array:
        return self.param(name, uniform(columns**-0.5), (rows, columns))

    @nn.nowrap
    def _fitting(self, name: str, rows: int, columns: int) -> Array | None:
        return None if rows == columns else self._matrix(name, rows, columns)

    @nn.nowrap
    def _origin(self, depth: int) -> int:
        """The encoder layer that a decoder layer starts from: the one as far from the top, or else
        the first.
        """
        return max(depth + len(self.encoder_units) - len(self.decoder_units), 0)

    @property
    def _context_size(self) -> int:
        return 0 if self.attention == "none" else self.encoder_units[-1]

    def __call__(
        self,
        source: Int[Array, "*batch source"],
        lengths: Int[Array, "*batch"] | None,
        inputs: Int[Array, "*batch time"],
        *,
        train: bool | None = None,
    ) -> Float[Array, "*batch time vocab"]:
        check_shapes(source=(source, "*batch source"), inputs=(inputs, "*batch time"))
        source, lengths, batch = id_rows(source, lengths)
        noise = drawn_noise(self, train, len(source))
        features = self.features(source, lengths, as_rows(inputs, batch), noise)
        logits = linear(features, self.softmax_weight) + self.softmax_bias
        return as_batch(nn.log_softmax(logits).swapaxes(0, 1), batch)

    def features(
        self,
        source: Int[Array, "batch source"],
        lengths: Int[Array, " batch"],
        inputs: Int[Array, "batch time"],
        noise: Noise | None = None,
    ) -> Float[Array, "time batch features"]:
        """What the softmax reads after each of the target's inputs."""
        count = 2 + len(self.decoder_units)
        for_encoder, for_input, for_output, *between = (
            [None] * count if noise is None else noise.split(count)
        )
        memory, state = self.encode(source, lengths, for_encoder)
        x = _dropped(self._embed(self.embedding, inputs.T), for_input, self.input_dropout)
        masks = tuple(
            step_masks(draw.row_keys(), len(x), units, self.hidden_dropout)[:, :, None]
            for draw, units in zip(between, self.decoder_units, strict=False)
            if draw is not None and self.hidden_dropout
        )
        outputs = decoder.decode(self.weights, memory, state, self._added(x[:, :, None]), masks)[
            :, :, 0
        ]
        return _through(_dropped(outputs, for_output, self.output_dropout), self.projection)

    def encode(
        self,
        source: Int[Array, "batch source"],
        lengths: Int[Array, " batch"],
        noise: Noise | None = None,
    ) -> tuple[Memory | None, decoder.State]:
        """What the decoder attends to, and its first state, for a beam of one."""
        draws = [None] * len(self.encoder) if noise is None else noise.split(len(self.encoder))
        x = self._embed(self.source_embedding, source.T)
        finals = []

        def run(layer: LSTM, x: Array) -> tuple[Array, tuple[Array, ...]]:
            return layer(x, lengths, (jnp.zeros((len(source), layer.units)),) * 2, None)

        for depth, (layer, draw) in enumerate(zip(self.encoder, draws, strict=True)):
            below = widened(_dropped(x, draw, self.hidden_dropout if depth else self.input_dropout))
            x, final = run(layer, below)
            if self.reverse_encoder is not None and depth == 0:
                backwards, other = run(self.reverse_encoder, reverse_rows(below, lengths))
                x = jnp.concatenate([x, reverse_rows(backwards, lengths)], axis=-1)
                final = tuple(
                    jnp.concatenate(both, axis=-1) for both in zip(final, other, strict=True)
                )
            finals.append(final)

        def bridged(part: int) -> tuple[Array, ...]:
            return tuple(
                _through(finals[self._origin(depth)][part], bridge[part])[:, None]
                for depth, bridge in enumerate(self.bridges)
            )

        h = bridged(0)
        c = bridged(1)
        state = decoder.State(h, c, jnp.zeros((len(source), 1, self._context_size)))
        if self.attention == "none":
            return None, state
        values = x.swapaxes(0, 1)
        return Memory(values, _through(values, self.key_weight), time_mask(x, lengths).T), state

    def step(
        self, memory: Memory | None, state: decoder.State, tokens: Int[Array, "batch beam"]
    ) -> tuple[Float[Array, "batch beam features"], Array | None, decoder.State]:
        """What the softmax reads, the attention weights, and the new state."""
        added = self._added(self._embed(self.embedding, tokens))
        state, attention, _ = decoder.decoder_step(self.weights, memory, state, added)
        return _through(state.output, self.projection), attention, state

    def _embed(self, table: Array, ids: Array) -> Array:
        return look_up(table, ids) * self.embedding_scale

    def _added(self, embedded: Array) -> tuple[Array, ...]:
        first = linear(embedded, self.decoder_input) + self.biases[0]
        others = (
            jnp.broadcast_to(b.astype(first.dtype), (*first.shape[:-1], len(b)))
            for b in self.biases[1:]
        )
        return first, *others


def _through(x: Array, weight: Array | None) -> Array:
    return x if weight is None else linear(x, weight)


def _dropped(x: Float[Array, "time batch dim"], noise: Noise | None, rate: float) -> Array:
    if noise is None or not rate:
        return x
    return x * step_masks(noise.row_keys(), len(x), x.shape[2], rate)
