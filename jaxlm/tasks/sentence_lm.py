"""The sentence-level language model: each line is read alone, from a zero state."""

import functools

from jaxlm.tasks.language_model import LanguageModelSystem, LanguageModelTask
from jaxlm.text.sentences import SentenceBuckets, Sentences
from jaxlm.training.task import Batches

_EVAL_PADDING = 0.3  # Evaluation is short, so fewer compilations are worth more padding.


class SentenceTask(LanguageModelTask):
    memory_keys = ("train.batch_size", "train.max_length", "the length of the longest line")
    carries_state = False

    @functools.cached_property
    def _buckets(self) -> SentenceBuckets:
        train = self.config.train
        return SentenceBuckets(self.corpora["train"], train.batch_size, train.max_length, self.config.data.backwards)

    def train_batches(self, epoch: int) -> Batches:
        sortagrad = self.config.train.sortagrad
        return Sentences(self._buckets, None if sortagrad == -1 or epoch < sortagrad else (self.config.seed, epoch))

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        train, backwards = self.config.train, self.config.data.backwards
        rows = batch_size or train.valid_batch_size
        return Sentences(SentenceBuckets(self.corpora[split], rows, train.max_length, backwards, _EVAL_PADDING))


class SentenceSystem(LanguageModelSystem):
    task_type = SentenceTask
