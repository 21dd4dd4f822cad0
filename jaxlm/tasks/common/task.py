"""What tasks share: the loss of predicting tokens, and batches of whole lines."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlm.config.settings import BatchSettings
from jaxlm.text.batching.sentences import Buckets, Sentences, Shaping
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.task import Batches


def token_counts(lengths: Int[Array, " batch"], loss_per: str) -> dict[str, Array]:
    """The divisors of the reported loss and of the descended one, as `train.loss_per` sets it."""
    divisors = {
        "token": lengths.sum(),
        "row": jnp.count_nonzero(lengths),
        "batch": jnp.zeros((), jnp.int32),
    }
    return {"loss": lengths.sum(), "descended": divisors[loss_per]}


def unigram_log_probs(corpus: Corpus) -> np.ndarray:
    """With one added to every count."""
    return np.log((corpus.counts + 1) / (corpus.counts + 1).sum())


class BucketedTask:
    """A task that batches lines of like length, in a few shapes."""

    settings: BatchSettings
    # The share of padding to aim for, and the most shapes. Evaluation is short, so it pads more and
    # compiles less.
    train_shapes: tuple[float, int]
    eval_shapes: tuple[float, int]
    rounded = False  # See `Shaping`.

    def buckets(self, split: str, shaping: Shaping) -> Buckets:
        raise NotImplementedError

    def shuffled(self, epoch: int) -> bool:
        """If not, the epoch goes from short lines to long ones."""
        return True

    def train_rows(self) -> int:
        return self.settings.batch_size

    @functools.cached_property
    def _train_buckets(self) -> Buckets:
        rows = self.train_rows()
        shaping = Shaping(rows, self.settings.max_length, *self.train_shapes, self.rounded)
        return self.buckets("train", shaping)

    def train_batches(self, epoch: int) -> Batches:
        return Sentences(
            self._train_buckets, (self.settings.seed, epoch) if self.shuffled(epoch) else None
        )

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        rows = batch_size or self.settings.valid_batch_size
        shaping = Shaping(rows, self.settings.max_length, *self.eval_shapes, self.rounded)
        return Sentences(self.buckets(split, shaping))
