"""The translator's batches and loss."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.backends.choosing import Backends
from jaxlm.backends.jax.translator import make_model
from jaxlm.inference.lm.evaluation import text_figures
from jaxlm.inference.translator.metrics import translation_metrics
from jaxlm.inference.translator.search import PairSettings, Searcher
from jaxlm.ops.dropout import Noise
from jaxlm.ops.softmax import cross_entropy, smoothing_gap
from jaxlm.tasks.common.task import BucketedTask, token_counts, unigram_log_probs
from jaxlm.text.batching.sentences import PairBuckets, Shaping
from jaxlm.text.datasets.pairs import Pairs, spelt_lines
from jaxlm.training.task import Batch, Metrics, Tree

# With fewer, one more batch shape takes longer to compile than it saves in padding.
_TOKENS_PER_SHAPE = 50_000


class Seq2SeqTask(BucketedTask):
    settings: PairSettings
    terms: Sequence[str] = ("descended",)
    memory_keys: Sequence[str] = ("train.batch_size", "train.max_length", "data.max_length")

    def __init__(self, config: ConfigDict, searcher: Searcher, pairs: Mapping[str, Pairs]) -> None:
        self.settings = PairSettings.of(config)
        self.searcher = searcher
        sizes = (len(side.vocabulary) for side in searcher.processors)
        self.model = make_model(config.model, *sizes)
        self.backends = Backends(config, "seq2seq")
        self.pairs = pairs
        self.splits: Sequence[str] = [split for split in pairs if split != "train"]
        spare = max((both.target.size for both in pairs.values()), default=0) // _TOKENS_PER_SHAPE
        self.train_shapes = 0.12, self.settings.batch_shapes or min(2 + spare, 7)
        self.eval_shapes = 0.4 if spare else 0.6, 4

    def init(self, key: Array) -> Tree:
        ids = jnp.zeros((1, 1), jnp.int32)
        params = dict(self.model.init(key, ids, jnp.ones(1, jnp.int32), ids)["params"])
        if self.settings.unigram_bias:
            unigram = unigram_log_probs(self.pairs["train"].target)
            params["softmax_bias"] = jnp.asarray(unigram, jnp.float32)
        return params

    def initial_carry(self, rows: int) -> Tree:
        return ()

    def buckets(self, split: str, shaping: Shaping) -> PairBuckets:
        return PairBuckets(self.pairs[split], shaping, self.searcher.reverse)

    def counts(self, batch: Batch) -> dict[str, Array]:
        return token_counts(batch["lengths"], self.settings.loss_per)

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        """The reported loss has no label smoothing."""
        model = self.model.bind({"params": params})
        noise = None if key is None else Noise(key, rows)
        features = model.features(batch["source"], batch["source_lengths"], batch["inputs"], noise)
        real = jnp.arange(len(features))[:, None] < batch["lengths"]
        counted = real.ravel().astype(jnp.float32)
        flat = features.reshape(len(counted), -1)
        targets = batch["targets"].T.ravel()
        output = flat, model.softmax_weight, model.softmax_bias, targets
        loss = descended = cross_entropy(*output, counted)
        smoothing = self.settings.label_smoothing
        if smoothing:
            descended += smoothing * smoothing_gap(*output) @ counted
        return {"loss": loss, "descended": descended}, carry

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        return text_figures(sums, counts["loss"])

    def whole_split_metrics(
        self, weights: Tree, batches: Any, between: Callable[[], None]
    ) -> Metrics:
        sources, targets = (list(spelt_lines(corpus)) for corpus in batches.buckets.pairs)
        backend = self.backends.chosen(self.searcher.processors.target.vocabulary, weights)
        return translation_metrics(self.searcher, backend, self.settings, sources, targets, between)
