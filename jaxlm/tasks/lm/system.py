"""From a config to a language model's run."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from jaxlm.backends.jax.language_model import make_model
from jaxlm.config.loading import frozen
from jaxlm.errors import UsageError
from jaxlm.kernels import policy
from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.tasks.common.system import ENCODER_KEYS, System
from jaxlm.tasks.common.task import unigram_log_probs
from jaxlm.tasks.lm.task import (
    JoinedSentenceTask,
    LanguageModelTask,
    LanguageSettings,
    SentenceTask,
    StreamTask,
    check_encoder,
)
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.splits import (
    count_characters,
    describe_splits,
    find_sources,
    mostly_unknown,
    read_splits,
)
from jaxlm.training.devices import training_speed
from jaxlm.training.task import Plan, Stage


class LanguageModelSystem(System):
    figures: Mapping[str, int] = {"loss": 1, "perplexity": 1}
    inherited = (*ENCODER_KEYS, "data.normalize", "model.adaptive_cutoffs")

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        model = config.model
        if model.bidirectional:
            raise UsageError(
                "model.bidirectional would let a language model see its own targets; "
                "set it to false"
            )
        module = AWDLanguageModel if model.module is None else model.module
        if not (isinstance(module, type) and issubclass(module, LanguageModel)):
            raise UsageError(
                "model.module must be a subclass of jaxlm.models.LanguageModel, "
                "set in a config file"
            )
        if self._has_own_softmax and config.train.sampled_words:
            raise UsageError("train.sampled_words works only with the built-in model; set it to 0")
        check_encoder(model)

    @property
    def _has_own_softmax(self) -> bool:
        return not issubclass(self.config.model.module or AWDLanguageModel, AWDLanguageModel)

    @property
    def task_type(self) -> type[LanguageModelTask]:
        return StreamTask

    def stages(self, task: LanguageModelTask) -> list[Stage]:
        factor = task.settings.embedding_rate
        return [self.stage(task, rate_factor=lambda path: factor if path == "embedding" else 1.0)]

    def _speed(self) -> float:
        kernels = policy.choose(self.config.parallel.kernel, self.config.train.precision)
        return training_speed() * (2 if kernels.bfloat16 else 1)

    def prepare(self, previous_run: Path | None) -> Plan:
        data = self._data_to_train_on()
        kept = TextProcessor.kept(previous_run, data)
        sources = find_sources(data)
        is_choosing = self.config.train.follow_corpus and self._facts.begun is None
        self._learn(
            has_own_softmax=self._has_own_softmax,
            has_validation_text="valid" in sources,
            characters=count_characters(sources["train"]) if is_choosing else 0,
            speed=self._speed() if is_choosing and self.config.train.minutes else 0.0,
        )
        data = self._data_to_train_on()
        processor, corpora = read_splits(data, sources, kept)
        self._record_choice(processor.tokenizer)
        self._learn(counts=corpora["train"].counts)
        model = make_model(self.config.model, len(processor.vocabulary))
        task = self.task_type(LanguageSettings.of(self.config), model, corpora, processor)
        notes = describe_splits(data, processor, corpora)
        valid = corpora["valid"]
        unigram = math.exp(-(valid.counts @ unigram_log_probs(corpora["train"])) / valid.size)
        notes.append(
            f"Vocabulary: {len(processor.vocabulary):,} tokens. "
            f"Unigram validation perplexity: {unigram:.1f}"
        )

        def save(folder: Path) -> None:
            processor.save(folder)
            frequencies = Frequencies.count(corpora["train"], processor.tokenizer)
            frequencies.without_rare(data, processor.vocabulary).save(folder)

        return Plan(
            self.stages(task),
            corpora["train"].fingerprint() + valid.fingerprint(),
            save,
            notes,
            embeddings={"embedding": processor.vocabulary.tokens},
            objection=mostly_unknown(processor, corpora["train"], valid),
        )


class StreamSystem(LanguageModelSystem):
    def stages(self, task: LanguageModelTask) -> list[Stage]:
        stages = super().stages(task)
        epochs = self.config.train.finetune_epochs
        if epochs:
            optim = frozen(self.config.optim, {"average": "always"})
            stages.append(
                dataclasses.replace(stages[0], name="finetune", optim=optim, epochs=epochs)
            )
        return stages


class SentenceSystem(LanguageModelSystem):
    @property
    def task_type(self) -> type[LanguageModelTask]:
        return JoinedSentenceTask if self.config.train.join_lines else SentenceTask
