"""The language models' loss, and their ways of batching text."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.config.settings import BatchSettings, filled
from jaxlm.errors import UsageError
from jaxlm.inference.lm.evaluation import text_figures
from jaxlm.models import AWDLanguageModel
from jaxlm.models.cells import CELLS, QRNN, find_cell
from jaxlm.models.encoder import Encoded, Encoder
from jaxlm.ops.dropout import Noise, WeakNoise
from jaxlm.ops.penalties import activation_penalty, temporal_penalty
from jaxlm.ops.sampled_softmax import draw_sample, sampled_cross_entropy
from jaxlm.ops.softmax import Softmax
from jaxlm.tasks.common.task import BucketedTask, unigram_log_probs
from jaxlm.text.batching.sentences import SentenceBuckets, Shaping
from jaxlm.text.batching.windows import (
    LineWindows,
    RisingDropout,
    Windows,
    even_windows,
    training_windows,
)
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.training.task import Batch, Batches, Metrics, Subset, Tree

BY_WORD = ("embedding", "softmax_weight", "softmax_bias")  # The parameters with a row for each.
ONE_COLUMN_WINDOW = 512
_SAMPLING_POWER = 0.75  # Of a word's frequency.


class LanguageSettings(BatchSettings):
    alpha: float
    beta: float
    alpha_on_dropped: bool
    unigram_bias: bool
    init_from: str | None = None
    sampled_words: int = 0
    dropout_warmup: float = 0.0
    embedding_rate: float = 1.0
    bptt: int = 0  # This and the next two are the stream model's.
    random_lengths: bool = False
    rotate_columns: bool = False
    sortagrad: int = 0  # The sentence model's.


def check_encoder(model: ConfigDict) -> None:
    cell = find_cell(model.cell)
    lacks_zoneout = cell in CELLS.values() and cell is not QRNN
    if lacks_zoneout and model.zoneout and model.get("module") is None:
        raise UsageError(
            f"model.zoneout works only with model.cell=qrnn, not {model.cell}; set it to 0"
        )


@dataclasses.dataclass(eq=False)
class LanguageModelTask:
    """Next-token cross-entropy with the two activation penalties.

    A subclass says how the text is batched.
    """

    settings: LanguageSettings
    model: Any  # A `LanguageModel`.
    corpora: Mapping[str, Corpus]
    processor: TextProcessor | None = None  # With one, evaluation gives bits per byte too.
    carries_state = True
    memory_keys: Sequence[str] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self._text_sums: dict[str, dict[str, float]] = {}
        penalties = (name for name in ("alpha", "beta") if getattr(self.settings, name))
        self.terms: Sequence[str] = ["loss", *penalties]
        self.splits: Sequence[str] = [split for split in self.corpora if split != "train"]
        self.tables: Sequence[str] = BY_WORD if self.settings.sampled_words else ()

    def train_batches(self, epoch: int) -> Batches:
        raise NotImplementedError

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        raise NotImplementedError

    def _with_text_sums(self, batches: Any, split: str) -> Batches:
        if self.processor and split not in self._text_sums:
            self._text_sums[split] = self.processor.text_sums(self.corpora[split])
        batches.fixed_sums = self._text_sums.get(split, {})
        return batches

    def _with_rising_dropout(self, windows: Windows | LineWindows, epoch: int) -> Batches:
        # A trained model can overfit from its first step.
        if self.settings.dropout_warmup and not self.settings.init_from:
            return RisingDropout(windows, epoch, self.settings.dropout_warmup)
        return windows

    def init(self, key: Array) -> Tree:
        ids = jnp.zeros((1, 1), jnp.int32)
        lengths = jnp.ones(1, jnp.int32)
        state = self.model.initial_state(1)
        params = dict(self.model.init(key, ids, lengths, state, None)["params"])
        has_bias = isinstance(self.model, AWDLanguageModel) and self.model.output_bias
        if self.settings.unigram_bias and has_bias:
            unigram = unigram_log_probs(self.corpora["train"]).astype(np.float32)
            params["softmax_bias"] = jnp.asarray(unigram)
            if self.model.cutoffs:
                by_cluster = np.logaddexp.reduceat(unigram, self.model.cutoffs)
                params["cluster_bias"] = jnp.asarray(by_cluster)
        return params

    def initial_carry(self, rows: int) -> Tree:
        return self.model.initial_state(rows) if self.carries_state else ()

    def counts(self, batch: Batch) -> dict[str, Array]:
        tokens = batch["lengths"].sum()
        return {"loss": tokens, "alpha": tokens, "beta": jnp.maximum(batch["lengths"] - 1, 0).sum()}

    def subset(self, batch: Batch, key: Array, joined: Callable[[Array], Array]) -> Subset:
        """There is room for a batch in which no word repeats. What it leaves goes to the sample."""
        vocab = self.model.vocab_size
        head = self.model.cutoffs[0] if self.model.cutoffs else 1  # A row of padding has id 0.
        needed = jnp.arange(vocab) < head
        for name in "inputs", "targets":
            needed = needed.at[joined(batch[name])].set(True)
        others = self.settings.sampled_words + vocab // 1000
        size = head + self._most_words(batch["inputs"].shape[1]) + others
        weights = (self.corpora["train"].counts + 1).astype(np.float32) ** _SAMPLING_POWER
        sample = draw_sample(jax.random.fold_in(key, 2**31), needed, weights, size)
        places = {name: jnp.searchsorted(sample.ids, batch[name]) for name in ("inputs", "targets")}
        return Subset(sample.ids, jnp.exp(sample.log_weights), batch | places, sample)

    def _most_words(self, length: int) -> int:
        """In a batch of this length. Three of a row's inputs may be none of its targets."""
        return self.settings.batch_size * (length + 3)

    def _bound(self, params: Tree) -> tuple[Callable[..., Encoded], Callable[..., Array]]:
        """The model and its loss, on all the words or on a subset."""
        if "subset" not in params:
            model = self.model.bind({"params": params})
            return model, model.cross_entropy
        size = len(params["embedding"])
        encoder = filled(Encoder, vars(self.model) | {"vocab_size": size})
        layer = Softmax(
            params.get("softmax_weight", params["embedding"]),
            params.get("softmax_bias", jnp.zeros(size)),
            params.get("cluster_weight"),
            params.get("cluster_bias"),
            self.model.cutoffs,
        )
        loss = functools.partial(sampled_cross_entropy, layer, params["subset"])
        return encoder.bind({"params": params}), loss

    def _first_state(self, carry: Tree, batch: Batch) -> Tree:
        return carry if self.carries_state else self.model.initial_state(len(batch["lengths"]))

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        model, cross_entropy = self._bound(params)
        settings = self.settings
        state = self._first_state(carry, batch)
        noise = None if key is None else Noise(key, rows)
        if noise is not None and "strength" in batch:
            noise = WeakNoise.of(noise, batch["strength"].max())  # A row of padding has 0.
        out = model(batch["inputs"], batch["lengths"], state, noise)
        real = jnp.arange(batch["inputs"].shape[1]) < batch["lengths"][:, None]
        features = out.features.reshape(real.size, -1)
        counted = real.ravel().astype(jnp.float32)
        sums = {"loss": cross_entropy(features, batch["targets"].ravel(), counted)}
        undropped = out.features if out.undropped is None else out.undropped
        if key is not None and settings.alpha:
            penalised = out.features if settings.alpha_on_dropped else undropped
            sums["alpha"] = settings.alpha * activation_penalty(penalised, real)
        if key is not None and settings.beta:
            sums["beta"] = settings.beta * temporal_penalty(undropped, real)
        return sums, out.state if self.carries_state else ()

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        return text_figures(sums, counts["loss"])


class StreamTask(LanguageModelTask):
    """The state runs on from each window to the next, and across lines."""

    memory_keys: Sequence[str] = ("train.batch_size", "train.bptt")

    def __post_init__(self) -> None:
        super().__post_init__()
        rows = self.settings.batch_size
        bptt = self.settings.bptt
        train = self.corpora.get("train")
        if train is not None and train.size < rows * bptt:
            raise UsageError(
                f"{train.part.name} has {train.size:,} training tokens, "
                f"fewer than one batch of {rows} × {bptt}; give more text, or lower "
                "train.batch_size or train.bptt"
            )

    def train_batches(self, epoch: int) -> Batches:
        how = self.settings
        shape = how.batch_size, how.bptt, how.random_lengths
        windows = training_windows(self.corpora["train"], *shape, how.backwards, how.seed, epoch)
        if how.rotate_columns:
            windows.rotate(how.seed, epoch)
        return self._with_rising_dropout(windows, epoch)

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        """Each column starts from a zero state, so the test is read in one column unless the caller
        says otherwise.
        """
        columns = batch_size or (self.settings.valid_batch_size if split == "valid" else 1)
        window = max(self.settings.bptt, ONE_COLUMN_WINDOW // columns)
        windows = even_windows(self.corpora[split], columns, window, self.settings.backwards)
        return self._with_text_sums(windows, split)


class SentenceTask(BucketedTask, LanguageModelTask):
    """Each line is read alone, from a zero state."""

    memory_keys = ("train.batch_size", "train.max_length", "the length of the longest line")
    carries_state = False
    settings: LanguageSettings
    train_shapes = (0.1, 9)
    eval_shapes = (0.3, 9)

    def buckets(self, split: str, shaping: Shaping) -> SentenceBuckets:
        return SentenceBuckets(self.corpora[split], shaping, self.settings.backwards)

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        return self._with_text_sums(super().eval_batches(split, batch_size), split)

    def _most_words(self, length: int) -> int:
        how = self.settings
        return max(super()._most_words(min(length, how.max_length)), length + 3)

    def shuffled(self, epoch: int) -> bool:
        return 0 <= self.settings.sortagrad <= epoch


class JoinedSentenceTask(LanguageModelTask):
    """Training joins the lines in a random order, so that it pads nothing and has one shape.

    There, only a line that begins a window starts from a zero state. The others start from what an
    unrelated line left, which the model learns to ignore. In evaluation all start from zero.
    """

    memory_keys = ("train.batch_size", "train.max_length")

    def train_batches(self, epoch: int) -> Batches:
        how = self.settings
        shape = how.batch_size, how.max_length
        windows = LineWindows(self.corpora["train"], *shape, how.backwards, (how.seed, epoch))
        return self._with_rising_dropout(windows, epoch)

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        how = self.settings
        shape = batch_size or how.valid_batch_size, how.max_length
        return self._with_text_sums(LineWindows(self.corpora[split], *shape, how.backwards), split)

    def _first_state(self, carry: Tree, batch: Batch) -> Tree:
        def chosen(first: Array, carried: Array) -> Array:
            fresh = batch["fresh"].reshape(-1, *[1] * (carried.ndim - 1))
            return jnp.where(fresh, first, carried)

        return jax.tree.map(chosen, self.model.initial_state(len(batch["fresh"])), carry)
