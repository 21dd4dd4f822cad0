"""A system: from a config to a plan, and from a run folder to a trained model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.loading import CHOSEN, FILE, origins
from jaxlm.config.resolving import Facts, resolve
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError, suggestion
from jaxlm.store.run_folder import start_folder
from jaxlm.text.tokenizers.rules import Tokenizer
from jaxlm.text.tokenizers.table import find_tokenizer
from jaxlm.training.task import Metrics, Plan, Stage, Task, Tree

# The weights of a language model's encoder fit no other values of these.
ENCODER_KEYS = (
    *("data.tokenizer", "data.backwards", "model.cell", "model.embedding_size"),
    *("model.hidden_size", "model.layers", "model.tie_weights", "model.output_bias"),
    *("model.zoneout", "model.projection", "model.context"),
)


class System:
    """Subclass this, and set `config.task` to the class, to train something of your own."""

    inherited: tuple[str, ...] = ()  # The keys that `train.init_from` takes from the other run.
    # What `train.best_by` may name: 1 if lower is better, -1 if higher is.
    figures: Mapping[str, int] = {"loss": 1}

    def __init__(self, config: ConfigDict) -> None:
        """Refuse here any settings that cannot work. No data has been read yet."""
        self.config = self._given = config
        self._facts = Facts()
        find_tokenizer(config.data.tokenizer)
        self._ranking("train.best_by")

    def _resolve(self, given: ConfigDict, facts: Facts) -> None:
        self._given = given
        self._facts = facts
        self.config, self._choices = resolve(given, facts)

    def _learn(self, **facts: Any) -> ConfigDict:
        """Resolve the config again, with what the data has shown. Returns it."""
        self._resolve(self._given, dataclasses.replace(self._facts, **facts))
        return self.config

    def _settle_epochs(self) -> None:
        """A system whose data may call for no training at all finds that out here, without JAX."""

    def _ranking(self, key: str) -> tuple[str, int]:
        """The validation figure that this key names, with its direction."""
        figure = self.config[key]
        if figure not in self.figures:
            raise UsageError(
                f"{key} is {figure}, which this task lacks; {suggestion(figure, self.figures)}"
            )
        return figure, self.figures[figure]

    def _data_to_train_on(self) -> DataSettings:
        train = self.config.train
        # With `train.init_from`, a tokenizer is chosen only if that names word vectors.
        has_vectors = bool(train.init_vectors or train.init_from)
        has_limit = origins(self.config)["data.max_vocab"] not in (FILE, CHOSEN)
        return DataSettings.of(self.config, wants_words=has_vectors or has_limit)

    def _starts_from(self, previous_run: Path | None) -> bool:
        """Whether it is the run that `train.init_from` names, and not one that is resumed."""
        init_from = self.config.train.init_from
        return init_from is not None and previous_run == start_folder(init_from)

    def _record_choice(self, tokenizer: Tokenizer) -> ConfigDict:
        """The run's config names what `auto` came to, unless the user asked for `auto`."""
        return self._learn(tokenizer=tokenizer.name if tokenizer._reason else None)

    def stage(self, task: Task, **more: Any) -> Stage:
        """The usual single stage, as the config sets it out.

        Args:
            task: What the stage trains.
            **more: Other fields of `Stage`.

        Returns:
            A `Stage` for a `Plan`.

        Raises:
            UsageError: `train.best_by` is not among `figures`.
        """
        train = self.config.train
        best_by = self._ranking("train.best_by")
        return Stage(
            "train", task, self.config.optim, train.epochs, train.max_steps, best_by, **more
        )

    def prepare(self, previous_run: Path | None) -> Plan:
        """Read the data. A subclass must write this.

        Args:
            previous_run: The run that is resumed or started from, whose vocabulary must be kept.

        Returns:
            What to train.

        Raises:
            UsageError: The data is at fault.
        """
        raise NotImplementedError

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        """Make what `jaxlm.load` returns. Its methods do what the commands do.

        Args:
            folder: The run folder, with what `Plan.save` wrote.
            weights: The best checkpoint's parameters.
            validation: Their validation figures, if there are any.

        Returns:
            Any object.

        Raises:
            UsageError: The subclass has not written this method.
        """
        raise FileError(
            folder, f"cannot be loaded, since {type(self).__name__} has no load method; write one"
        )
