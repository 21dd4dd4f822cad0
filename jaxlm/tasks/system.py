"""What `config.task` stands for."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.errors import UsageError, suggestion
from jaxlm.text.tokenizer_choice import check_tokenizer
from jaxlm.training.task import Metrics, Plan, Stage, Task, Tree

BUILT_IN = {
    "awd": "jaxlm.tasks.awd:StreamSystem",
    "sentence_lm": "jaxlm.tasks.sentence_lm:SentenceSystem",
    "classifier": "jaxlm.tasks.classifier.system:ClassifierSystem",
    "cbow": "jaxlm.tasks.cbow.system:CbowSystem",
    "seq2seq": "jaxlm.tasks.seq2seq.system:Seq2SeqSystem",
}


class System:
    """Subclass this, and set `config.task` to the class, to train something of your own."""

    inherited: tuple[str, ...] = ()  # The keys that `train.init_from` takes from the other run.
    figures: Mapping[str, int] = {"loss": 1}  # What `train.best_by` may name: 1 if lower is better, -1 if higher is.
    illustrated = False  # Whether the loaded run has `_illustration()`, which gives HTML for the report.

    def __init__(self, config: ConfigDict) -> None:
        """Refuse here any settings that cannot work. No data has been read yet."""
        self.config = config
        check_tokenizer(config.data.tokenizer)
        if (figure := config.train.best_by) not in self.figures:
            raise UsageError(f"train.best_by is {figure}, which this task lacks; {suggestion(figure, self.figures)}")

    def stage(self, task: Task, **more: Any) -> Stage:
        """The usual single stage, as the config sets it out."""
        train = self.config.train
        best_by = train.best_by, self.figures[train.best_by]
        return Stage("train", task, self.config.optim, train.epochs, train.max_steps, best_by, **more)

    def prepare(self, earlier: Path | None) -> Plan:
        """Read the data. `earlier` is the run that is being resumed or started from, whose vocabulary must be kept."""
        raise NotImplementedError

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        """What `jaxlm.load` returns. Its methods are the run's verbs. `validation` has the weights' figures, if any."""
        raise NotImplementedError


def make_system(config: ConfigDict) -> System:
    if callable(config.task):
        return config.task(config)
    if config.task not in BUILT_IN:
        raise UsageError(f"task is {config.task}, which is unknown; {suggestion(str(config.task), BUILT_IN)}")
    return built_in(config.task)(config)


def built_in(task: str) -> type[System]:
    module, _, name = BUILT_IN[task].partition(":")
    return getattr(importlib.import_module(module), name)
