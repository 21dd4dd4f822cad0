"""The batches and losses of CBOW and skip-gram."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from jaxlm.backends.jax.word_vectors import make_model
from jaxlm.config.settings import BatchSettings
from jaxlm.formats.subwords import Bags
from jaxlm.ops import subwords
from jaxlm.ops.cbow import context_uses, contexts, negative_sampling, skip_gram
from jaxlm.ops.softmax import best_classes, cross_entropy
from jaxlm.tasks.common.task import token_counts
from jaxlm.text.batching.contexts import Paragraphs, Reading, Stretches
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.corpus.word_draws import WordDraws
from jaxlm.text.scores import perplexity
from jaxlm.training.sparse import Touched, is_plain_sgd
from jaxlm.training.task import Batch, Batches, Metrics, Tree

_NEVER = -1e9  # The score of a token that is not a word.
# A word's whole context faces the same noise. To steady that, each negative is the mean of several.
_SKIP_GRAM_DRAWS = 4


class _Ranked:
    """Evaluation batches, with `ranked` marking how many words of each row count towards the
    accuracy.
    """

    def __init__(self, inner: Stretches | Paragraphs, most: int | None) -> None:
        self.inner = inner
        self.shapes = inner.shapes
        self.tokens = inner.tokens
        self.rate_scales = inner.rate_scales
        self.each = math.inf if most is None else -(-most // max(inner.count, 1))

    def read(self, index: int, rows: range) -> Batch:
        batch = self.inner.read(index, rows)
        real = is_real(batch)
        each = min(self.each, real.shape[1])
        count = real.sum(axis=1, keepdims=True)
        evenly = (2 * np.arange(each) + 1) * count // (2 * each)
        spread = np.where(count > each, evenly, np.arange(each))
        places = np.take_along_axis(np.argsort(~real, axis=1, kind="stable"), spread, axis=1)
        return batch | {"ranked": places.astype(np.int32)}


def is_real(batch: Batch) -> Any:
    """True where a position has a context, and so is not padding."""
    return batch["before"] + batch["after"] > 0


class CbowSettings(BatchSettings):
    paragraphs: bool
    window: int
    shrink_window: bool
    objective: str
    negatives: int
    negatives_shared_by: int
    row_length: int
    epoch_steps: int
    loss_per: str
    max_repeats: float
    accuracy_tokens: int | None
    buckets: int | None


class CbowTask:
    terms: Sequence[str] = ("descended",)
    memory_keys: Sequence[str] = ("train.batch_size", "train.row_length")

    def __init__(
        self,
        config: ConfigDict,
        vocabulary: Vocabulary,
        counts: np.ndarray,
        corpora: Mapping[str, Corpus],
    ) -> None:
        """`counts` are those of the training text."""
        self.settings = settings = CbowSettings.of(config)
        self.model = make_model(config, len(counts))
        self.draws = WordDraws(counts, vocabulary, config.data.subsample, config.model.noise_power)
        self.corpora = corpora
        self.bags = None
        if config.model.subwords:
            self.bags = hashed_ngrams(config, vocabulary).in_table(config.model.buckets)
        self.splits: Sequence[str] = [split for split in corpora if split != "train"]
        self.softmax = settings.objective == "softmax"
        self.skip_gram = settings.objective == "skipgram"
        self.whole: Sequence[str] = ["output"] if self.softmax else []
        self.window = settings.window
        self.sparse = config.train.sparse and is_plain_sgd(config.optim)
        self.max_repeats = settings.max_repeats
        draws_each = _SKIP_GRAM_DRAWS if self.skip_gram else 1
        self.noise_weight = 1 / draws_each
        drawn = settings.negatives * draws_each
        noise = (0, 1) if self.softmax else (drawn, settings.negatives_shared_by)
        self.reading = Reading(self.draws, self.window, settings.shrink_window, *noise)

    def init(self, key: Array) -> Tree:
        """The rows of tokens that are not words are zero, and stay so.

        The n-grams' start at zero, so one that training never meets adds no noise to a word.
        """
        ids = jnp.zeros(1, jnp.int32)
        params = self.model.init(key, ids, ids[0], ids)["params"]
        params = {name: table * self.draws.is_word[:, None] for name, table in params.items()}
        if self.bags:
            params["ngrams"] = jnp.zeros((self.settings.buckets, self.model.embedding_size))
        return params

    def rows_per_word(self) -> np.ndarray:
        """Of how many rows each word's vector is the mean."""
        return 1 + np.diff(self.bags.starts) if self.bags else np.ones(self.model.vocab_size, int)

    def initial_carry(self, rows: int) -> Tree:
        return ()

    def batches(self, split: str, rows: int, epoch: int | None) -> Stretches | Paragraphs:
        corpus = self.corpora[split]
        how = self.settings
        if how.paragraphs:
            return Paragraphs(corpus, self.reading, rows, how.seed, epoch)
        return Stretches(corpus, self.reading, rows, how.row_length, how.seed, epoch)

    def train_batches(self, epoch: int) -> Batches:
        train = self.settings
        most = self.batches("train", train.batch_size, None).count // train.epoch_steps
        return self.batches("train", min(train.batch_size, max(most, 1)), epoch)

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        rows = batch_size or self.settings.valid_batch_size
        return _Ranked(self.batches(split, rows, None), self.settings.accuracy_tokens)

    def _targets(self, batch: Batch) -> Int[Array, "batch length"]:
        return batch["ids"][:, self.window : -self.window]

    def touched(self, batch: Batch) -> dict[str, Touched]:
        uses = context_uses(batch["before"], batch["after"], self.window, self.model.mean)
        around = Touched(batch["ids"], uses)
        middle = Touched(self._targets(batch), is_real(batch).astype(jnp.float32))
        given = middle if self.skip_gram else around
        predicted = around if self.skip_gram else middle
        if self.softmax:
            return {"embedding": given}
        rows, groups, count = batch["negatives"].shape
        sharers = middle.uses.reshape(rows, groups, -1).sum(axis=-1) * self.noise_weight
        ids = jnp.hstack([predicted.ids, batch["negatives"].reshape(rows, -1)])
        uses = jnp.hstack([predicted.uses, sharers.repeat(count, axis=1)])
        return {"embedding": given, "output": Touched(ids, uses)}

    def rows(self, params: Tree, name: str, ids: Array) -> Array:
        if name == "embedding" and self.bags:
            return subwords.word_vectors(params[name], params["ngrams"], self.bags, ids)
        return params[name][ids]

    def added(self, params: Tree, name: str, touched: Touched, changes: Array) -> Tree:
        params = params | {name: params[name].at[touched.ids].add(changes)}
        if name == "embedding" and self.bags:
            params["ngrams"] = subwords.spread(
                params["ngrams"], self.bags, *touched, changes, self.max_repeats
            )
        return params

    def counts(self, batch: Batch) -> dict[str, Array]:
        real = is_real(batch)
        counts = token_counts(real.sum(axis=1), self.settings.loss_per)
        if "ranked" in batch:
            counts["accuracy"] = jnp.take_along_axis(real, batch["ranked"], axis=1).sum()
            counts["corrected"] = self._words_stood_for(batch).sum()
        return counts

    def _hidden(self, rows: Tree, batch: Batch) -> Float[Array, "batch length dim"]:
        """The vector from which each position predicts."""
        if self.skip_gram:
            return rows["embedding"]
        return contexts(rows["embedding"], batch["before"], batch["after"], self.model.mean)

    def row_loss(self, rows: Tree, batch: Batch) -> dict[str, Array]:
        hidden = self._hidden(rows, batch)
        real = is_real(batch)
        if self.softmax:
            even_odds = np.ones(len(self.draws.is_word))
            loss = self._softmax_loss(rows["output"], hidden, batch, real, even_odds)
            return {"loss": loss, "descended": loss}
        noise_size = math.prod(batch["negatives"].shape[1:])
        predicted = rows["output"][:, :-noise_size]
        negatives = rows["output"][:, -noise_size:].reshape(*batch["negatives"].shape, -1)
        if self.skip_gram:
            reach = batch["before"], batch["after"]
            losses = skip_gram(hidden, predicted, negatives, *reach, self.noise_weight)
        else:
            losses = negative_sampling(hidden, predicted, negatives)
        loss = jnp.where(real, losses, 0).sum()
        return {"loss": loss, "descended": loss}

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        touched = self.touched(batch)
        taken = {name: self.rows(params, name, some.ids) for name, some in touched.items()}
        sums = self.row_loss(params | taken, batch)
        if "ranked" in batch:
            sums |= self._evaluation_sums(params["output"], self._hidden(taken, batch), batch)
        return sums, carry

    def _is_right(self, best: Int[Array, "batch ranked"], batch: Batch) -> Array:
        """Whether each guess is the middle word or, in skip-gram, any word of its context."""
        rows = jnp.arange(len(best))[:, None]
        places = batch["ranked"]
        if not self.skip_gram:
            return best == self._targets(batch)[rows, places]
        offsets = jnp.arange(-self.window, self.window + 1)
        words = batch["ids"][rows[..., None], places[..., None] + self.window + offsets]
        before = batch["before"][rows, places, None]
        after = batch["after"][rows, places, None]
        in_context = (-before <= offsets) & (offsets <= after) & (offsets != 0)
        return jnp.any(in_context & (words == best[..., None]), axis=-1)

    def _evaluation_sums(
        self, output: Array, context: Float[Array, "batch length dim"], batch: Batch
    ) -> dict[str, Array]:
        ranked = jnp.arange(len(context))[:, None], batch["ranked"]
        # Negative sampling learns a word's probability relative to its chance as noise.
        bias = self._log(self.draws.is_word * 1.0 if self.softmax else self.draws.noise_rates)
        best = best_classes(context[ranked].reshape(-1, context.shape[-1]), output, bias)
        is_right = self._is_right(best.reshape(len(context), -1), batch)
        sums = {"accuracy": jnp.sum(is_right & is_real(batch)[ranked])}
        if self.softmax:
            # Subsampling multiplied each word's odds by its keep rate, and its share of the targets
            # too. Undo both.
            odds = 1 / np.maximum(self.draws.keep_rates, 1e-30)
            stood_for = self._words_stood_for(batch)
            sums["corrected"] = self._softmax_loss(output, context, batch, stood_for, odds)
        return sums

    def _words_stood_for(self, batch: Batch) -> Float[Array, "batch length"]:
        keep_rates = jnp.asarray(self.draws.keep_rates)[self._targets(batch)]
        return jnp.where(is_real(batch), 1 / keep_rates, 0)

    def _log(self, odds: np.ndarray) -> Float[Array, " vocab"]:
        possible = self.draws.is_word & (odds > 0)
        log_odds = np.log(odds, out=np.full(len(odds), _NEVER), where=possible)
        return jnp.asarray(log_odds, jnp.float32)

    def _softmax_loss(
        self, output: Array, context: Array, batch: Batch, counted: Array, odds: np.ndarray
    ) -> Array:
        # Padding goes last, where whole chunks of it are skipped.
        order = jnp.argsort(~is_real(batch).ravel())
        features = context.reshape(len(order), -1)[order]
        targets = self._targets(batch).ravel()[order]
        weights = counted.ravel()[order].astype(jnp.float32)
        return cross_entropy(features, output, self._log(odds), targets, weights)

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        means = {name: total / max(counts[name], 1) for name, total in sums.items()}
        metrics: Metrics = {name: means[name] for name in ("loss", "accuracy") if name in means}
        for name, shown in {"loss": "perplexity", "corrected": "corrected_perplexity"}.items():
            if self.softmax and name in means:
                metrics[shown] = perplexity(means[name])
        return metrics | {"tokens": round(counts["loss"])}


def hashed_ngrams(config: ConfigDict, vocabulary: Vocabulary) -> Bags:
    return Bags.of(vocabulary.tokens, config.model.shortest_ngram, config.model.longest_ngram)
