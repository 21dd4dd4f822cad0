"""What the tasks that predict tokens share."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxlm.tasks.common.scores import perplexity
from jaxlm.text.corpus.ids import Corpus
from jaxlm.training.task import Metrics


def loss_figures(sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
    loss = sums["loss"] / counts["loss"]
    return {"loss": loss, "perplexity": perplexity(loss), "tokens": round(counts["loss"])}


def token_counts(lengths: Int[Array, " batch"], loss_per: str) -> dict[str, Array]:
    """The divisors of the reported loss and of the descended one, as `train.loss_per` sets it."""
    divisors = {"token": lengths.sum(), "row": jnp.count_nonzero(lengths), "batch": jnp.zeros((), jnp.int32)}
    return {"loss": lengths.sum(), "descended": divisors[loss_per]}


def unigram_log_probs(corpus: Corpus) -> np.ndarray:
    """With one added to every count."""
    return np.log((corpus.counts + 1) / (corpus.counts + 1).sum())
