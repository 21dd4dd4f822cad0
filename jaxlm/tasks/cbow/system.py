"""From a config to a CBOW run, and the choice between its two equal steps."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from jaxlm.errors import UsageError
from jaxlm.files import write_atomically
from jaxlm.ops import cbow_kernel, kernels
from jaxlm.tasks.cbow.task import CbowTask
from jaxlm.tasks.system import System
from jaxlm.text.codec import Codec
from jaxlm.text.contexts import Paragraphs
from jaxlm.text.corpus import Corpus
from jaxlm.text.splits import describe_splits, load_splits
from jaxlm.text.word_draws import WordDraws
from jaxlm.training.sparse import make_row_step
from jaxlm.training.step import Control, Report, Share, State, TrainStep, make_report
from jaxlm.training.task import Metrics, Plan, Stage, Tree

COUNTS_FILE = "counts.json"


def make_kernel_step(stage: Stage, accumulation: int, precision: str) -> TrainStep:
    """The kernel holds no activations, so it has no use for accumulation."""
    task = cast(CbowTask, stage.task)

    def kernel_step(state: State, carry: Tree, share: Share, control: Control) -> tuple[State, Tree, Report]:
        counts = task.counts(share.batch)
        embedding, output, loss, norm = cbow_kernel.sgd_step(
            state.params["embedding"],
            state.params["output"],
            *(share.batch[name] for name in ("ids", "before", "after", "negatives")),
            rate=control.rate,
            mean=task.mean,
            max_repeats=task.max_repeats,
            clip=stage.optim.clip,
            scale=1 / jnp.maximum(counts["descended"], 1),
        )
        report = make_report(share, {"loss": loss, "descended": loss}, counts, norm)
        return state._replace(params={"embedding": embedding, "output": output}), carry, report

    return kernel_step


class CbowSystem(System):
    inherited = ("data.tokenizer", "model.embedding_size")
    figures: Mapping[str, int] = {"loss": 1, "accuracy": -1}
    illustrated = True

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        if not config.model.input_std and not config.model.output_range:
            raise UsageError("model.input_std and model.output_range are both 0, so nothing can be learnt; raise one")

    def make_task(self, codec: Codec, counts: np.ndarray, corpora: dict[str, Corpus]) -> CbowTask:
        draws = WordDraws(counts, codec.vocabulary, self.config.data.subsample, self.config.model.noise_power)
        return CbowTask(self.config, draws, corpora)

    def prepare(self, earlier: Path | None) -> Plan:
        config, train = self.config, self.config.train
        codec, corpora = load_splits(config.data, config.seed, Codec.kept(earlier, config.data))
        counts = corpora["train"].counts
        if not np.delete(counts, codec.vocabulary.specials).any():
            raise UsageError(f"no word of {corpora['train'].part.name} is in the vocabulary; check data.tokenizer")
        task = self.make_task(codec, counts, corpora)
        check_has_contexts(task)
        kept = counts @ task.draws.keep_rates / counts[task.draws.is_word].sum()
        notes = describe_splits(config.data, corpora)
        notes.append(f"Vocabulary: {task.draws.is_word.sum():,} words. Subsampling keeps {kept:.0%} of their tokens.")
        if isinstance(batches := task.train_batches(0), Paragraphs):
            notes.append(f"Paragraphs: {batches.count:,}, and {batches.skipped:,} skipped as too short.")
        if train.sparse and not task.sparse:
            notes.append("This optimizer moves every row at every step, which is much slower than plain SGD.")

        make_step = make_row_step
        if kernels.usable() and task.sparse and not task.softmax and train.precision == "float32":
            if cbow_kernel.available(config.model.embedding_size):
                make_step = make_kernel_step
            else:
                notes.append("With a working C compiler (cc, or $CC), training would be several times as fast.")

        def save(folder: Path) -> None:
            codec.save(folder)
            write_atomically(folder / COUNTS_FILE, json.dumps(counts.astype(np.int64).tolist()).encode())

        stage = self.stage(task, make_step=make_step)
        fingerprint = corpora["train"].fingerprint() + corpora["valid"].fingerprint()
        return Plan([stage], fingerprint, save, notes, embeddings={"embedding": codec.vocabulary.tokens})

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        from jaxlm.tasks.cbow.vectors import WordVectors

        return WordVectors(self, folder, weights)


def check_has_contexts(task: CbowTask) -> None:
    """A split with nothing to predict would show a loss of zero."""
    for split, corpus in task.corpora.items():
        batches = task.batches(split, 64, None)
        reads = (batches.read(index, range(rows)) for index, (rows, _) in enumerate(batches.shapes))
        if not any(batch["after"].any() for batch in reads):
            least = 2 * task.window + 1 if task.config.data.paragraphs else 2
            raise UsageError(
                f"no line of {corpus.part.name} keeps {least} known words; give whole sentences and more of them, "
                "or lower data.min_count, or set data.subsample=0"
            )
