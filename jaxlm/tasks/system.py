"""What `config.task` stands for."""

import importlib
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.errors import UsageError, suggestion
from jaxlm.training.task import Plan, Tree

_BUILT_IN = {"awd": "jaxlm.tasks.awd:StreamSystem", "sentence_lm": "jaxlm.tasks.sentence_lm:SentenceSystem"}


class System:
    """Subclass this, and set `config.task` to the class, to train something of your own."""

    inherited: tuple[str, ...] = ()  # The keys that `train.init_from` takes from the other run.

    def __init__(self, config: ConfigDict) -> None:
        """Refuse here any settings that cannot work. No data has been read yet."""
        self.config = config

    def prepare(self, earlier: Path | None) -> Plan:
        """Read the data. `earlier` is the run that is being resumed or started from, whose vocabulary must be kept."""
        raise NotImplementedError

    def load(self, folder: Path, weights: Tree) -> Any:
        """What `jaxlm.load` returns. Its methods are the run's verbs."""
        raise NotImplementedError


def make_system(config: ConfigDict) -> System:
    if callable(config.task):
        return config.task(config)
    if config.task not in _BUILT_IN:
        raise UsageError(f"task is {config.task}, which is unknown; {suggestion(str(config.task), _BUILT_IN)}")
    module, _, name = _BUILT_IN[config.task].partition(":")
    return getattr(importlib.import_module(module), name)(config)
