"""From a config to a run of word vectors, and the choice between its two equal steps."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.settings import DataSettings
from jaxlm.errors import UsageError
from jaxlm.inference.vectors.model import save_counts
from jaxlm.kernels import policy
from jaxlm.kernels.build import build
from jaxlm.kernels.word_vectors import sgd_step
from jaxlm.store.progress import State
from jaxlm.tasks.cbow.task import CbowTask, hashed_ngrams
from jaxlm.tasks.cbow.training_on import Earlier, with_new_words
from jaxlm.tasks.common.system import System
from jaxlm.text.batching.contexts import Paragraphs
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.splits import describe_splits, load_splits, mostly_unknown
from jaxlm.training.sparse import make_row_step
from jaxlm.training.step import BatchShard, StepInputs, StepMetrics, TrainStep, step_metrics
from jaxlm.training.task import Plan, Stage, Tree

_MOST_BUCKETS = 2_000_000


def make_kernel_step(stage: Stage, accumulation: int, precision: str) -> TrainStep:
    """The kernel holds no activations, so it has no use for accumulation."""
    task = cast(CbowTask, stage.task)

    def kernel_step(
        state: State, carry: Tree, shard: BatchShard, inputs: StepInputs
    ) -> tuple[State, Tree, StepMetrics]:
        counts = task.counts(shard.batch)
        params, loss, norm = sgd_step(
            state.params,
            shard.batch,
            task.bags,
            rate=inputs.rate,
            mean=task.model.mean,
            skip_gram=task.skip_gram,
            noise_weight=task.noise_weight,
            max_repeats=task.max_repeats,
            clip=stage.optim.clip,
            scale=1 / jnp.maximum(counts["descended"], 1),
        )
        metrics = step_metrics(shard, {"loss": loss, "descended": loss}, counts, norm)
        return state._replace(params=params), carry, metrics

    return kernel_step


class CbowSystem(System):
    inherited = ("data.tokenizer", "model.embedding_size")
    figures: Mapping[str, int] = {"loss": 1, "accuracy": -1}

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        if not config.model.input_std and not config.model.output_range:
            raise UsageError(
                "model.input_std and model.output_range are both 0, so nothing can be learnt; "
                "raise one"
            )
        if config.model.objective == "skipgram" and config.model.combine == "sum":
            raise UsageError("skip-gram has no context vector to sum; set model.combine=mean")
        if config.model.shortest_ngram > config.model.longest_ngram:
            raise UsageError("model.shortest_ngram is over model.longest_ngram; lower it")

    def prepare(self, previous_run: Path | None) -> Plan:
        config = self.config
        train = self.config.train
        data = DataSettings.of(self.config)
        processor, corpora = load_splits(data, TextProcessor.kept(previous_run, data))
        earlier = None
        if previous_run and self._starts_from(previous_run):
            earlier = Earlier(previous_run)
            processor, corpora = with_new_words(data, processor, corpora)
        if config.model.subwords:
            self._learn(ngram_rows=_ngram_rows(config, processor.vocabulary, earlier))
        config = self._record_choice(processor.tokenizer)
        counts = corpora["train"].counts
        if not np.delete(counts, processor.vocabulary.specials).any():
            raise UsageError(
                f"no word of {corpora['train'].part.name} is in the vocabulary; "
                "check data.tokenizer"
            )
        task = CbowTask(config, processor.vocabulary, counts, corpora)
        check_has_contexts(task)
        kept = counts @ task.draws.keep_rates / counts[task.draws.is_word].sum()
        notes = describe_splits(data, processor, corpora)
        notes.append(
            f"Vocabulary: {task.draws.is_word.sum():,} words. "
            f"Subsampling keeps {kept:.0%} of their tokens."
        )
        if task.bags:
            notes.append(f"Their character n-grams share {config.model.buckets:,} rows.")
        if earlier:
            notes += earlier.notes(config, processor.vocabulary)
        batches = task.train_batches(0)
        if isinstance(batches, Paragraphs):
            notes.append(
                f"Paragraphs: {batches.count:,}, and {batches.skipped:,} skipped as too short."
            )
        if train.sparse and not task.sparse:
            notes.append(
                "This optimizer moves every row at every step, which is much slower than plain SGD."
            )

        fits_kernel = task.sparse and not task.softmax and train.precision != "bfloat16"
        size = config.model.embedding_size
        has_kernel = fits_kernel and not policy.current().off and build("cbow", DIM=size)
        notes.append(f"The step runs in {'one C kernel' if has_kernel else 'JAX'}.")

        def save(folder: Path) -> None:
            processor.save(folder)
            save_counts(folder, counts)

        first_params = functools.partial(earlier.first_params, config, task) if earlier else None
        return Plan(
            [self.stage(task, make_step=make_kernel_step if has_kernel else make_row_step)],
            corpora["train"].fingerprint() + corpora["valid"].fingerprint(),
            save,
            notes,
            initial_params=first_params,
            embeddings={"embedding": processor.vocabulary.tokens},
            embedding_scales={"embedding": task.rows_per_word()},
            objection=mostly_unknown(processor, corpora["train"], corpora["valid"]),
        )


def _ngram_rows(config: ConfigDict, vocabulary: Vocabulary, earlier: Earlier | None) -> int:
    """A table that grows by a whole factor can still give each n-gram the vector that it had."""
    hashes = hashed_ngrams(config, vocabulary).members
    if not hashes.size:
        raise UsageError("no word is as long as model.shortest_ngram; lower it")
    wanted = min(len(np.unique(hashes)), _MOST_BUCKETS)
    unit = len(earlier.subwords.table) if earlier and earlier.subwords else 1
    return unit * max(round(wanted / unit), 1)


def check_has_contexts(task: CbowTask) -> None:
    """A split with nothing to predict would show a loss of zero."""
    for split, corpus in task.corpora.items():
        batches = task.batches(split, 64, None)
        reads = (batches.read(index, range(rows)) for index, (rows, _) in enumerate(batches.shapes))
        if not any(batch["after"].any() for batch in reads):
            least = 2 * task.window + 1 if task.settings.paragraphs else 2
            raise UsageError(
                f"no line of {corpus.part.name} keeps {least} known words; give whole sentences "
                "and more of them, or lower data.min_count, or set data.subsample=0"
            )
