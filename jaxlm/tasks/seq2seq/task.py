"""The translator's batches, loss and figures."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.models.translator import Translator
from jaxlm.ops.dropout import Noise
from jaxlm.ops.softmax import cross_entropy, smoothing_gap
from jaxlm.tasks.bucketed import BucketedTask
from jaxlm.tasks.losses import loss_figures, token_counts, unigram_log_probs
from jaxlm.tasks.seq2seq.search import Decoding, Searcher
from jaxlm.text.pairs import PairBuckets, Pairs, spelt_lines
from jaxlm.training.task import Batch, Metrics, Tree


def make_model(settings: ConfigDict, source_vocab_size: int, vocab_size: int) -> Translator:
    fields = {field.name for field in dataclasses.fields(Translator)}
    values = {key: value for key, value in settings.items() if key in fields}
    values |= {key: tuple(map(int, values[key].split(","))) for key in ("encoder_units", "decoder_units")}
    return Translator(source_vocab_size, vocab_size, **values)


class Seq2SeqTask(BucketedTask):
    train_shapes, eval_shapes = (0.12, 7), (0.4, 4)
    terms: Sequence[str] = ("descended",)
    memory_keys: Sequence[str] = ("train.batch_size", "train.max_length", "data.max_length")

    def __init__(self, config: ConfigDict, searcher: Searcher, pairs: Mapping[str, Pairs]) -> None:
        self.config, self.searcher, self.model, self.pairs = config, searcher, searcher.model, pairs
        self.splits: Sequence[str] = [split for split in pairs if split != "train"]

    def init(self, key: Array) -> Tree:
        ids = jnp.zeros((1, 1), jnp.int32)
        params = dict(self.model.init(key, ids, jnp.ones(1, jnp.int32), ids)["params"])
        if self.config.model.unigram_bias:
            params["softmax_bias"] = jnp.asarray(unigram_log_probs(self.pairs["train"].target), jnp.float32)
        return params

    def initial_carry(self, rows: int) -> Tree:
        return ()

    def buckets(self, split: str, rows: int, padding: float, most: int) -> PairBuckets:
        config = self.config
        return PairBuckets(self.pairs[split], rows, config.train.max_length, config.data.reverse_source, padding, most)

    def counts(self, batch: Batch) -> dict[str, Array]:
        return token_counts(batch["lengths"], self.config.train.loss_per)

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        """The reported loss has no label smoothing."""
        model, noise = self.model.bind({"params": params}), None if key is None else Noise(key, rows)
        features = model(batch["source"], batch["source_lengths"], batch["inputs"], noise)
        counted = (jnp.arange(len(features))[:, None] < batch["lengths"]).ravel().astype(jnp.float32)
        output = (
            features.reshape(len(counted), -1),
            model.softmax_weight,
            model.softmax_bias,
            batch["targets"].T.ravel(),
        )
        loss = descended = cross_entropy(*output, counted)
        if smoothing := self.config.train.label_smoothing:
            descended += smoothing * smoothing_gap(*output) @ counted
        return {"loss": loss, "descended": descended}, carry

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        return loss_figures(sums, counts)

    def judge(self, weights: Tree, batches: Any, between: Callable[[], None]) -> Metrics:
        """Translations against the references, which are first tokenized and joined again as translations are."""
        from sacrebleu.metrics import BLEU, CHRF

        pairs, decode, join = batches.buckets.pairs, self.config.decode, self.searcher.codecs.target.tokenizer.decode
        found = self.searcher(weights, list(spelt_lines(pairs.source)), Decoding.of(decode), between)
        ours, references = [best.text for best, *_ in found], list(map(join, spelt_lines(pairs.target)))
        measures = {"bleu": BLEU(tokenize=decode.bleu_tokenizer, force=True), "chrf": CHRF()}
        figures: Metrics = {name: float(m.corpus_score(ours, [references]).score) for name, m in measures.items()}
        figures |= {"exact_match": float(np.mean(list(map(str.__eq__, ours, references)))), "pairs": len(ours)}
        return figures | {f"{name}_signature": str(measure.get_signature()) for name, measure in measures.items()}
