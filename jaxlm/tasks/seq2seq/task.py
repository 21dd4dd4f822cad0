"""The translator's batches and loss, and how near its outputs are to their references."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings, filled
from jaxlm.models.translator import Translator
from jaxlm.ops.dropout import Noise
from jaxlm.ops.softmax import cross_entropy, smoothing_gap
from jaxlm.tasks.common.task import BucketedTask, loss_metrics, token_counts, unigram_log_probs
from jaxlm.tasks.seq2seq.network import JaxSearcher
from jaxlm.tasks.seq2seq.search import PairSettings, Searcher
from jaxlm.text.batching.sentences import PairBuckets
from jaxlm.text.datasets.pairs import PairProcessors, Pairs, spelt_lines
from jaxlm.text.tokenizers.rules import Characters
from jaxlm.training.task import Batch, Metrics, Tree

ERROR_RATES = ("word_error_rate", "symbol_error_rate")

Lines = Sequence[Sequence[str]]  # Each line's tokens.
# With fewer, one more batch shape takes longer to compile than it saves in padding.
_TOKENS_PER_SHAPE = 50_000


def sentence_metrics(
    outputs: Sequence[str], references: Sequence[str], bleu_tokenizer: str
) -> Metrics:
    """Line against line, as sacrebleu would score the two files."""
    from sacrebleu.metrics import BLEU, CHRF

    measures = {"bleu": BLEU(tokenize=bleu_tokenizer, force=True), "chrf": CHRF()}
    metrics: Metrics = {
        name: float(m.corpus_score(outputs, [references]).score) for name, m in measures.items()
    }
    metrics["exact_match"] = sum(map(str.__eq__, outputs, references)) / len(outputs)
    return metrics | {
        f"{name}_signature": str(measure.get_signature()) for name, measure in measures.items()
    }


def error_rates(sources: Lines, outputs: Lines, references: Lines) -> Metrics:
    """In percent.

    Lines with the same source are one word with several references, and its nearest one counts. The
    word error rate is the share of words that match no reference. The symbol error rate is the
    edits over the length of the nearest references. Blank lines are left out.
    """
    from rapidfuzz.distance import Levenshtein

    candidates: dict[tuple[str, ...], list[tuple[int, int]]] = {}
    for source, output, reference in zip(sources, outputs, references, strict=True):
        if source or reference:
            candidates.setdefault(tuple(source), []).append(
                (Levenshtein.distance(output, reference), len(reference))
            )
    nearest = [min(some) for some in candidates.values()]
    edits = sum(count for count, _ in nearest)
    symbols = sum(length for _, length in nearest)
    return {
        "word_error_rate": 100 * sum(count > 0 for count, _ in nearest) / max(len(nearest), 1),
        "symbol_error_rate": 100 * edits / max(symbols, 1),
        "words": len(nearest),
    }


def make_model(model: ConfigDict, source_vocab_size: int, vocab_size: int) -> Translator:
    """From the `model.*` keys."""
    units = {
        key: tuple(map(int, model[key].split(","))) for key in ("encoder_units", "decoder_units")
    }
    return filled(
        Translator,
        {**model, **units, "source_vocab_size": source_vocab_size, "vocab_size": vocab_size},
    )


def make_searcher(
    config: ConfigDict, processors: PairProcessors, length_ratio: float
) -> JaxSearcher:
    model = make_model(config.model, *(len(processor.vocabulary) for processor in processors))
    return JaxSearcher(model, processors, DataSettings.of(config), length_ratio)


class Seq2SeqTask(BucketedTask):
    settings: PairSettings
    terms: Sequence[str] = ("descended",)
    memory_keys: Sequence[str] = ("train.batch_size", "train.max_length", "data.max_length")

    def __init__(
        self, settings: PairSettings, searcher: JaxSearcher, pairs: Mapping[str, Pairs]
    ) -> None:
        self.settings = settings
        self.searcher = searcher
        self.model = searcher.model
        self.pairs = pairs
        self.splits: Sequence[str] = [split for split in pairs if split != "train"]
        spare = max((both.target.size for both in pairs.values()), default=0) // _TOKENS_PER_SHAPE
        self.train_shapes = 0.12, settings.batch_shapes or min(2 + spare, 7)
        self.eval_shapes = 0.4 if spare else 0.6, 4

    def init(self, key: Array) -> Tree:
        ids = jnp.zeros((1, 1), jnp.int32)
        params = dict(self.model.init(key, ids, jnp.ones(1, jnp.int32), ids)["params"])
        if self.settings.unigram_bias:
            params["softmax_bias"] = jnp.asarray(
                unigram_log_probs(self.pairs["train"].target), jnp.float32
            )
        return params

    def initial_carry(self, rows: int) -> Tree:
        return ()

    def buckets(self, split: str, rows: int, padding: float, most: int) -> PairBuckets:
        return PairBuckets(
            self.pairs[split], rows, self.settings.max_length, self.searcher.reverse, padding, most
        )

    def counts(self, batch: Batch) -> dict[str, Array]:
        return token_counts(batch["lengths"], self.settings.loss_per)

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        """The reported loss has no label smoothing."""
        model = self.model.bind({"params": params})
        noise = None if key is None else Noise(key, rows)
        features = model.features(batch["source"], batch["source_lengths"], batch["inputs"], noise)
        counted = (
            (jnp.arange(len(features))[:, None] < batch["lengths"]).ravel().astype(jnp.float32)
        )
        flat = features.reshape(len(counted), -1)
        targets = batch["targets"].T.ravel()
        output = flat, model.softmax_weight, model.softmax_bias, targets
        loss = descended = cross_entropy(*output, counted)
        smoothing = self.settings.label_smoothing
        if smoothing:
            descended += smoothing * smoothing_gap(*output) @ counted
        return {"loss": loss, "descended": descended}, carry

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        return loss_metrics(sums, counts)

    def whole_split_metrics(
        self, weights: Tree, batches: Any, between: Callable[[], None]
    ) -> Metrics:
        sources, targets = (list(spelt_lines(corpus)) for corpus in batches.buckets.pairs)
        return translation_metrics(
            self.searcher.using(weights), self.settings, sources, targets, between
        )


def translation_metrics(
    searcher: Searcher,
    settings: PairSettings,
    sources: Sequence[list[str]],
    targets: Sequence[list[str]],
    between: Callable[[], None] = lambda: None,
) -> Metrics:
    """Sources that are read letter by letter get error rates too, and a run that is ranked by one
    gets no BLEU.
    """
    found = [best for best, *_ in searcher(sources, settings.decoding, between)]
    source, target = (processor.tokenizer for processor in searcher.processors)
    metrics: Metrics = {}
    if settings.best_by in ERROR_RATES or isinstance(source, Characters):
        metrics |= error_rates(sources, [best.tokens for best in found], targets)
    if settings.best_by not in ERROR_RATES:
        references = list(map(target.decode, targets))  # Joined as the translations' tokens are.
        metrics |= sentence_metrics(
            [best.text for best in found], references, settings.bleu_tokenizer
        )
    return metrics | {"pairs": len(found)}
