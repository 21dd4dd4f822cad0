"""The stream language model: state runs on from each window to the next, and across lines."""

from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from jaxlm.config.loading import copy_config
from jaxlm.errors import UsageError
from jaxlm.models import LanguageModel
from jaxlm.tasks.language_model import LanguageModelSystem, LanguageModelTask
from jaxlm.text.corpus import Corpus
from jaxlm.text.windows import even_windows, training_windows
from jaxlm.training.task import Batches, Stage

_ONE_COLUMN_WINDOW = 512


class StreamTask(LanguageModelTask):
    memory_keys: Sequence[str] = ("train.batch_size", "train.bptt")
    carries_state = True

    def __init__(self, config: ConfigDict, model: LanguageModel, corpora: Mapping[str, Corpus]) -> None:
        super().__init__(config, model, corpora)
        rows, bptt = config.train.batch_size, config.train.bptt
        if "train" in corpora and corpora["train"].size < rows * bptt:
            raise UsageError(
                f"{corpora['train'].part.name} has {corpora['train'].size:,} training tokens, fewer than one batch of "
                f"{rows} × {bptt}; give more text, or lower train.batch_size or train.bptt"
            )

    def train_batches(self, epoch: int) -> Batches:
        config, train = self.config, self.config.train
        settings = train.batch_size, train.bptt, train.random_lengths, config.data.backwards
        return training_windows(self.corpora["train"], *settings, config.seed, epoch)

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        """Each column starts from a zero state, so the test is read in one column unless the caller says otherwise."""
        columns = batch_size or (self.config.train.valid_batch_size if split == "valid" else 1)
        window = max(self.config.train.bptt, _ONE_COLUMN_WINDOW // columns)
        return even_windows(self.corpora[split], columns, window, self.config.data.backwards)


class StreamSystem(LanguageModelSystem):
    task_type = StreamTask

    def stages(self, task: LanguageModelTask) -> list[Stage]:
        stages = super().stages(task)
        if epochs := self.config.train.finetune_epochs:
            optim = copy_config(self.config.optim)
            optim.average = "always"
            stages.append(Stage("finetune", task, optim, epochs, self.config.train.max_steps))
        return stages
