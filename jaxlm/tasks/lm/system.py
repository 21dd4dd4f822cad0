"""From a config to a language model's run."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.loading import FrozenConfig, copy_config
from jaxlm.config.sizing import follow_corpus, use_plain_recipe
from jaxlm.errors import UsageError
from jaxlm.models import LanguageModel
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.common.system import System, open_run
from jaxlm.tasks.common.task import unigram_log_probs
from jaxlm.tasks.lm.task import (
    JoinedSentenceTask,
    LanguageModelTask,
    LanguageSettings,
    SentenceTask,
    StreamTask,
    check_encoder,
    make_model,
)
from jaxlm.tasks.lm.trained import TrainedLanguageModel
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.splits import describe_splits, load_splits, mostly_unknown
from jaxlm.training.task import Metrics, Plan, Stage, Tree


class LanguageModelSystem(System):
    figures: Mapping[str, int] = {"loss": 1, "perplexity": 1}
    inherited = (
        "data.tokenizer",
        "data.normalize",
        "data.backwards",
        "model.cell",
        "model.embedding_size",
        "model.hidden_size",
        "model.layers",
        "model.tie_weights",
        "model.output_bias",
        "model.adaptive_cutoffs",
        "model.zoneout",
        "model.projection",
        "model.context",
    )

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        model = config.model
        if model.bidirectional:
            raise UsageError(
                "model.bidirectional would let a language model see its own targets; "
                "set it to false"
            )
        if model.module is not None and not (
            isinstance(model.module, type) and issubclass(model.module, LanguageModel)
        ):
            raise UsageError(
                "model.module must be a subclass of jaxlm.models.LanguageModel, "
                "set in a config file"
            )
        check_encoder(model)

    @property
    def task_type(self) -> type[LanguageModelTask]:
        return StreamTask

    def stages(self, task: LanguageModelTask) -> list[Stage]:
        factor = task.settings.embedding_rate
        return [self.stage(task, rate_factor=lambda path: factor if path == "embedding" else 1.0)]

    def _choose_settings(self, tokens: int) -> list[str]:
        """Set any keys that the corpus decides. Returns any line for the log."""
        return []

    def prepare(self, previous_run: Path | None) -> Plan:
        data = self._data_to_train_on()
        processor, corpora = load_splits(data, TextProcessor.kept(previous_run, data))
        self._record_choice(processor.tokenizer)
        choices = self._choose_settings(corpora["train"].size)
        model = make_model(self.config.model, len(processor.vocabulary))
        task = self.task_type(LanguageSettings.of(self.config), model, corpora, processor)
        notes = describe_splits(data, processor, corpora) + choices
        valid = corpora["valid"]
        unigram = math.exp(-(valid.counts @ unigram_log_probs(corpora["train"])) / valid.size)
        notes.append(
            f"Vocabulary: {len(processor.vocabulary):,} tokens. "
            f"Unigram validation perplexity: {unigram:.1f}"
        )
        fingerprint = corpora["train"].fingerprint() + valid.fingerprint()
        embeddings = {"embedding": processor.vocabulary.tokens}
        return Plan(
            self.stages(task),
            fingerprint,
            processor.save,
            notes,
            embeddings=embeddings,
            objection=mostly_unknown(processor, corpora["train"], valid),
        )

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        return TrainedLanguageModel(self.config, self.task_type, folder, weights)


class StreamSystem(LanguageModelSystem):
    def _choose_settings(self, tokens: int) -> list[str]:
        if self.config.train.init_from:
            return use_plain_recipe(self.config, "For fine-tuning")
        if self.config.model.module:
            return use_plain_recipe(self.config, "For a model of your own")
        return follow_corpus(self.config, tokens) if self.config.train.follow_corpus else []

    def stages(self, task: LanguageModelTask) -> list[Stage]:
        stages = super().stages(task)
        epochs = self.config.train.finetune_epochs
        if epochs:
            optim = copy_config(self.config.optim, FrozenConfig, average="always")
            stages.append(
                dataclasses.replace(stages[0], name="finetune", optim=optim, epochs=epochs)
            )
        return stages


class SentenceSystem(LanguageModelSystem):
    @property
    def task_type(self) -> type[LanguageModelTask]:
        return JoinedSentenceTask if self.config.train.join_lines else SentenceTask


def load_language_model(run: str | Path) -> Any:
    """For another task to use. Any other kind of run gives None."""
    kind = {"awd": StreamSystem, "sentence_lm": SentenceSystem}.get(
        RunFolder(run).read_config()["task"]
    )
    return kind and open_run(run, lambda task: kind)
