"""The sentence-level language model: each line is read alone, from a zero state."""

from jaxlm.tasks.bucketed import BucketedTask
from jaxlm.tasks.language_model import LanguageModelSystem, LanguageModelTask
from jaxlm.text.sentences import SentenceBuckets


class SentenceTask(BucketedTask, LanguageModelTask):
    memory_keys = ("train.batch_size", "train.max_length", "the length of the longest line")
    carries_state = False
    train_shapes, eval_shapes = (0.1, 9), (0.3, 9)

    def buckets(self, split: str, rows: int, padding: float, most: int) -> SentenceBuckets:
        config = self.config
        return SentenceBuckets(self.corpora[split], rows, config.train.max_length, config.data.backwards, padding, most)

    def shuffled(self, epoch: int) -> bool:
        return 0 <= self.config.train.sortagrad <= epoch


class SentenceSystem(LanguageModelSystem):
    task_type = SentenceTask
