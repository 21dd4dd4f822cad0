"""The classifier's batches, loss and figures."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.backends.jax.classifier import logits_of
from jaxlm.config.settings import BatchSettings
from jaxlm.models.classifier import STATISTICS, Student
from jaxlm.models.encoder import TABLES
from jaxlm.ops.dropout import Noise
from jaxlm.ops.pooling import FEWEST_ROWS
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.common.task import BucketedTask
from jaxlm.text.batching.sentences import Buckets, DocumentBuckets, Shaping, cut
from jaxlm.training.task import Batch, Metrics, Tree

_MOMENTUM = 0.1  # The share of batch-norm's running statistics that each step replaces.


class ClassifierSettings(BatchSettings):
    bidirectional: bool
    positions: int
    drop_mult: float
    embedding_dropout: float
    rare_dropout: float
    epoch_steps: int
    label_smoothing: float
    round_sizes: bool
    batch_shapes: int | None

    @property
    def pooled_positions(self) -> int | None:
        return None if self.bidirectional else self.positions


def classifier_settings(config: ConfigDict) -> ClassifierSettings:
    """A student always reads both ways."""
    return ClassifierSettings.of(
        config, bidirectional=bool(config.model.bidirectional or config.train.teacher)
    )


def word_dropout_rates(settings: ClassifierSettings, counts: np.ndarray) -> np.ndarray:
    """Each word's rate.

    The odds of dropping it for being rare fall with its count (Kiperwasser and Goldberg, 2016).
    """
    odds = (
        settings.drop_mult
        * settings.rare_dropout
        / (1 - settings.rare_dropout)
        / np.maximum(counts, 1)
    )
    return 1 - (1 - settings.drop_mult * settings.embedding_dropout) / (1 + odds)


class TargetBuckets(Buckets):
    """Texts with a row of each of some arrays, such as soft targets.

    `order` lists them for an epoch, some several times.
    """

    def __init__(
        self,
        texts: list[np.ndarray],
        arrays: Mapping[str, np.ndarray],
        order: np.ndarray,
        shaping: Shaping,
    ) -> None:
        super().__init__(np.array([len(text) for text in texts])[order], shaping)
        self.texts = texts
        self.arrays = arrays
        self.order = order

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        chosen = self.order[lines]
        batch = cut([self.texts[index] for index in chosen], len(chosen), length, 0)
        return batch | {name: array[chosen] for name, array in self.arrays.items()}


class WeightedBuckets(DocumentBuckets):
    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """Their mean is 1, so that the user's unit does not matter."""
        return self.documents.weights / self.documents.weights.mean()

    def read(self, lines: np.ndarray, length: int) -> dict[str, np.ndarray]:
        return super().read(lines, length) | {"row_weights": self._weights[lines, None]}


class ClassifierTask(BucketedTask):
    settings: ClassifierSettings
    padding = 0.3  # The share to aim for in training.
    terms: Sequence[str] = ("descended",)
    memory_keys: Sequence[str] = ("train.batch_size", "train.max_length", "model.positions")

    def __init__(self, settings: ClassifierSettings, model: Any, judge: Judge) -> None:
        self.settings = settings
        self.model = model
        self.judge = judge
        self.labels = judge.examples.labels
        self.documents = documents = judge.examples.documents
        self.weights = judge.examples.class_weights
        self.splits: Sequence[str] = [split for split in documents if split != "train"]
        self.rows = len(documents["train"].rows) if "train" in documents else 1
        self.train_shapes = self.padding, settings.batch_shapes or 5
        self.eval_shapes = 0.6, 2 if settings.batch_shapes else 3
        self.rounded = settings.round_sizes
        self.tables = {}
        if "train" in documents and settings.rare_dropout:
            rates = word_dropout_rates(settings, documents["train"].corpus.counts)
            self.tables["dropout"] = rates.astype(np.float32)

    @property
    def constants(self) -> Batch:
        return {"class_weights": self.weights, TABLES: self.tables}

    def init(self, key: Array) -> Tree:
        """The last bias starts at each class's share of the training rows."""
        params = dict(self.model.init(key, jnp.zeros((1, 1), jnp.int32))["params"])
        if isinstance(self.model, Student):
            return params
        shares = (np.array(self.labels.counts) + 0.5) / (self.rows + 1)
        last = f"head_{len(self.model.units) - 1}"
        odds = shares / (1 - shares) if self.labels.multiple else shares
        return params | {last: params[last] | {"bias": jnp.log(odds)}}

    def initial_carry(self, rows: int) -> Tree:
        return ()

    def train_rows(self) -> int:
        return self.rows_in_batch(self.rows)

    def rows_in_batch(self, rows_in_epoch: int) -> int:
        train = self.settings
        return min(train.batch_size, max(rows_in_epoch // train.epoch_steps, FEWEST_ROWS))

    def buckets(self, split: str, shaping: Shaping) -> DocumentBuckets:
        if split == "train":
            shaping = self.with_rows(shaping, shaping.batch_size)
        reading = self.settings.pooled_positions, self.settings.backwards
        return WeightedBuckets(self.documents[split], self.labels, shaping, *reading)

    def with_rows(self, shaping: Shaping, rows: int) -> Shaping:
        """A batch that has shrunk for a small set may still hold as many tokens."""
        longest = self.settings.max_length * self.settings.batch_size // rows
        return shaping._replace(batch_size=rows, max_length=longest)

    def counts(self, batch: Batch) -> dict[str, Array]:
        """With one label, a text whose class training never saw has no loss."""
        if self.labels.multiple:
            texts = jnp.count_nonzero(batch["lengths"])
            return {"loss": texts, "descended": texts}
        # The trainer divides by no less than 1, so the weights are counted in units of the
        # smallest.
        weights = (self.constants | batch)["class_weights"]
        weighted = jnp.sum(batch["targets"] * weights) / weights.min()
        return {"loss": batch["targets"].sum(), "descended": weighted}

    def noise(self, key: Array | None, rows: Array) -> Noise | None:
        return None if key is None else Noise(key, rows)

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Any], Tree]:
        """The reported loss has no weights and no smoothing.

        With several labels, it is the sum over classes.
        """
        batch = self.constants | batch
        class_weights = batch["class_weights"]
        row_weights = batch.get("row_weights", 1.0)
        model = self.model.bind({"params": params, TABLES: batch[TABLES]})
        logits, tracked = model.of_batch(batch, self.noise(key, rows))
        tracked = {} if isinstance(self.model, Student) else tracked
        targets = batch["targets"].astype(jnp.float32)
        smoothing = self.settings.label_smoothing
        if self.labels.multiple:
            real = batch["lengths"][:, None] > 0

            def total(weights: Any, row_weights: Any) -> Array:
                # The weights multiply the best odds, so the model's own stay true.
                odds = logits + jnp.log(weights)
                missed = targets * jax.nn.softplus(-odds)
                wrong = real * (1 - targets) * jax.nn.softplus(odds)
                return jnp.sum(row_weights * (weights * missed + wrong))

            sums = {"loss": total(1.0, 1.0), "descended": total(class_weights, row_weights)}
        else:
            losses = -jax.nn.log_softmax(logits)
            smoothed = (1 - smoothing) * losses + smoothing * losses.mean(axis=1, keepdims=True)
            weighted = targets * class_weights * row_weights
            descended = jnp.sum(weighted * smoothed) / class_weights.min()
            sums = {"loss": jnp.sum(targets * losses), "descended": descended}
        return sums if key is None else sums | {"tracked": tracked}, carry

    def track(self, params: Tree, tracked: Tree) -> Tree:
        params = dict(params)
        for block, (rows, *sums) in tracked.items():
            share = jnp.where(rows > 0, _MOMENTUM, 0)
            old = params[block]
            new = zip(STATISTICS, (total / jnp.maximum(rows, 1) for total in sums), strict=True)
            params[block] = old | {
                name: old[name] + share * (value - old[name]) for name, value in new
            }
        return params

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        return {"loss": sums["loss"] / max(counts["loss"], 1), "texts": round(counts["loss"])}

    def _logits(self, weights: Tree, batches: Any, between: Callable[[], None]) -> np.ndarray:
        logits = np.zeros((len(batches.buckets.classes), batches.buckets.known), np.float32)
        for index, (rows, _) in enumerate(batches.shapes):
            between()
            batch = batches.read(index, range(rows))
            real = batch["lengths"] > 0
            logits[batch["lines"][real]] = np.asarray(logits_of(self.model, weights, batch))[real]
        return logits

    def whole_split_metrics(
        self, weights: Tree, batches: Any, between: Callable[[], None]
    ) -> Metrics:
        weights = jax.device_put(weights)
        is_valid = batches.buckets.documents is self.documents["valid"]
        valid_batches = batches if is_valid else self.eval_batches("valid")
        logits = self._logits(self.validated(weights), valid_batches, between)
        if not np.isfinite(logits).all():  # The trainer reports that as divergence.
            return {"loss": math.nan}
        decision = self.judge.validation_decision(logits)
        if is_valid:
            return self.judge.figures("valid", logits, decision)
        return self.judge.figures("test", self._logits(weights, batches, between), decision)

    def validated(self, weights: Tree) -> Tree:
        """The weights without anything that they owe to the validation texts."""
        return weights
