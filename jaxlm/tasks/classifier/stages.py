"""The stages of a classifier's network: from nothing, from a teacher, or as an update."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.backends.jax.classifier import DROPOUTS, make_model, make_student, with_dropouts
from jaxlm.backends.jax.language_model import make_model as make_language_model
from jaxlm.config.loading import frozen
from jaxlm.errors import UsageError
from jaxlm.inference.classifier.history import HeadShift
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.tasks.classifier.distill.student import StudentSettings, StudentTask
from jaxlm.tasks.classifier.distill.teacher import Teacher
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.classifier.task import ClassifierTask, classifier_settings
from jaxlm.tasks.classifier.transfer import (
    depth_from_top,
    matching_rows,
    overlaid,
    top_groups,
    with_new_vocabulary,
)
from jaxlm.tasks.classifier.update_task import UpdateTask
from jaxlm.tasks.classifier.updating import Rehearsal, Update
from jaxlm.tasks.common.system import System
from jaxlm.tasks.lm import task as lm_task
from jaxlm.text.corpus.processor import read_stored
from jaxlm.text.datasets.documents import DocumentSplits
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Plan, Stage, Task, Tree

_AFTER_THE_LAYERS = "model.projection", "model.context"
_LEAST_RATE = 0.2  # In an update. Below this, a new class or label is not learnt.
_STUDENT_RATE = 0.1  # In an update, which has no teacher to hold it steady.


def check_network(config: ConfigDict) -> None:
    model = config.model
    lm_task.check_encoder(model)
    has_odd_size = model.embedding_size % 2 or (model.layers > 1 and model.hidden_size % 2)
    if model.bidirectional and has_odd_size:
        raise UsageError(
            "a bidirectional layer has half its units each way; make the model.* sizes even"
        )
    mixing = next((key for key in _AFTER_THE_LAYERS if config[key]), None)
    if model.bidirectional and mixing and config.train.init_from is None:
        raise UsageError(
            f"{mixing} would mix the two directions before they are pooled; set it to false"
        )
    if config.train.teacher:
        _check_student(config)
    for section in ("model", "lm", "student"):
        if config[section].drop_mult * max(model[key] for key in DROPOUTS) >= 1:
            raise UsageError(f"{section}.drop_mult takes a dropout to 1 or more; lower it")


def _check_student(config: ConfigDict) -> None:
    keys = "train.init_vectors", "data.vocabulary", "data.backwards", *_AFTER_THE_LAYERS
    clash = next((key for key in keys if config[key]), None)
    if clash:
        raise UsageError(
            "train.teacher decides the tokens and their vectors, and reads both ways; "
            f"leave out {clash}"
        )
    if config.student.size % 2 or config.model.hidden_size % 2:
        raise UsageError(
            "a student has half its units each way; make student.size and model.hidden_size even"
        )


class Stages:
    """Each public method adds one way of training to a plan."""

    def __init__(self, system: System, splits: DocumentSplits, judge: Judge) -> None:
        check_network(system.config)
        self.system = system
        self.config = config = system.config
        self.splits = splits
        self.judge = judge
        self.settings = classifier_settings(config)
        make = make_student if config.train.teacher else make_model
        self.model: Any = make(config, len(splits.processor.vocabulary), len(splits.labels.names))

    def _planned(self, plan: Plan, stages: list[Stage], first: Callable[[], Tree] | None) -> Plan:
        vocabulary = self.splits.processor.vocabulary
        tokens = len(vocabulary) - len(vocabulary.unused)
        names = ", ".join(stage.name for stage in stages)
        return dataclasses.replace(
            plan,
            stages=stages,
            notes=[*self.splits.notes, f"Vocabulary: {tokens:,} tokens. Stages: {names}."],
            initial_params=first,
            embeddings={"embedding": vocabulary.tokens},
            conclude=lambda found: {"estimate": self.judge.estimate(found, stages[-1].best_by)},
        )

    def learning(self, plan: Plan, language_model: Path | None) -> Plan:
        """From nothing, or from a language model's weights and tokens."""
        task = ClassifierTask(self.settings, self.model, self.judge)
        stages = self._language_stage(self.splits)
        is_learnt = bool(stages) or self.config.train.init_from is not None
        stages += self._classifier_stages(task, is_learnt)
        if language_model is None:
            return self._planned(plan, stages, None)
        weights = self._pretrained(language_model)
        rows = matching_rows(read_stored(language_model)[1], self.splits.processor.vocabulary)
        self.splits.notes.append(
            f"The pretrained model knows {(rows >= 0).sum():,} of the tokens; "
            "the others start at its mean row."
        )
        moved = with_new_vocabulary(weights, rows)
        return self._planned(plan, stages, functools.partial(self._started, stages[0].task, moved))

    def distilling(self, plan: Plan, teacher: Teacher) -> Plan:
        config = self.config
        how = StudentSettings.of(config)
        task = StudentTask(self.settings, self.model, self.judge, self.splits, teacher, how)
        stage = dataclasses.replace(
            self.system.stage(task, fixed=["embedding"]),
            epochs=config.student.epochs,
            best_by=self.system._ranking("student.best_by"),
        )
        revision = teacher.about["revision"] or "unknown"
        self.splits.notes.append(f"Teacher: {config.train.teacher}, revision {revision}.")
        self.splits.notes.append(task.note)
        if how.learn_held_out:
            plan = dataclasses.replace(plan, save=HeadShift(**task.shift).save)
        return self._planned(plan, [stage], task.first_params)

    def updating(self, plan: Plan, update: Update, resumed: Path | None) -> Plan:
        """The less there is at hand of what the network has learnt, the less it may move."""
        config = self.config
        if resumed:
            rehearsal = Rehearsal.load(resumed)
        else:
            rehearsal = update.rehearsal(self.judge.examples, config.train.label_smoothing)
        task = UpdateTask(self.settings, self.model, self.judge, rehearsal)
        layers = config.model.layers
        rate = max(update.share, _LEAST_RATE)
        if config.train.teacher and not (rehearsal and rehearsal.corrected.size):
            rate *= _STUDENT_RATE
        stage = self.system.stage(
            task,
            trainable=top_groups(layers + 2, layers),
            rate_factor=lambda path: (
                rate * config.train.rate_ratio ** -depth_from_top(path, layers)
            ),
            fixed=["embedding"] if config.train.teacher else [],
        )
        if not self.judge.is_validated:
            stage = dataclasses.replace(stage, best_by=("loss", 1))
        if rehearsal:
            plan = dataclasses.replace(plan, save=rehearsal.save)
        first = functools.partial(update.first_params, update.old) if update.old else None
        return self._planned(plan, [stage], first)

    def _pretrained(self, source: Path) -> Tree:
        weights, _ = Checkpoints(source).best()
        if "layer_0" not in weights or "embedding" not in weights:
            raise UsageError(
                f"{source} is not a built-in language model; set train.init_from to one that is"
            )
        if self.config.model.bidirectional or "reverse_layer_0" in weights:
            raise UsageError(
                "a bidirectional encoder cannot start from a language model, nor another from it; "
                "leave out model.bidirectional or train.init_from"
            )
        # An adaptive softmax's biases compare words only within a cluster.
        if "cluster_weight" in weights:
            return {
                name: value
                for name, value in weights.items()
                if not name.endswith(("_bias", "cluster_weight"))
            }
        return weights

    def _started(self, task: Task, learnt: Tree) -> Tree:
        return overlaid(fresh_params(task, self.config.seed), learnt)

    def _language_stage(self, splits: DocumentSplits) -> list[Stage]:
        config = self.config
        lm = self.config.lm
        if not lm.epochs:
            return []
        if config.model.bidirectional:
            splits.notes.append(
                "A bidirectional encoder cannot be a language model, so that stage is left out."
            )
            return []
        if config.train.init_from is None:
            splits.notes.append(
                "No pretrained language model was given (train.init_from), so one is trained here."
            )
        optim = frozen(config.optim, {key: lm[key] for key in ("learning_rate", "weight_decay")})
        bptt = min(lm.bptt, splits.text.size)
        rows = min(lm.batch_size, splits.text.size // bptt)
        config = self.system._learn(vocabulary_size=len(splits.processor.vocabulary))
        settings = lm_task.LanguageSettings.of(
            config,
            bptt=bptt,
            batch_size=rows,
            valid_batch_size=rows,
            sampled_words=config.lm.sampled_words or 0,
        )
        keys = with_dropouts(config.model, lm.drop_mult) | {"lock_masks": True}
        model = make_language_model(keys, len(splits.processor.vocabulary))
        task = lm_task.StreamTask(
            settings, model, {"train": splits.text, "valid": splits.documents["valid"].corpus}
        )
        task.memory_keys = ("lm.batch_size", "lm.bptt")
        max_steps = min(filter(None, (lm.max_steps, config.train.max_steps)), default=None)
        return [Stage("language_model", task, optim, lm.epochs, max_steps)]

    def _classifier_stages(self, task: ClassifierTask, learnt: bool) -> list[Stage]:
        """An encoder that has `learnt` nothing has nothing to protect: it is never frozen, and has
        the full rate.
        """
        train = self.config.train
        layers = self.config.model.layers
        ratio = train.rate_ratio if learnt else 1.0
        whole = self.system.stage(
            task,
            trainable=top_groups(layers + 2, layers),
            rate_factor=lambda path: ratio ** -depth_from_top(path, layers),
        )
        stages = [
            dataclasses.replace(
                whole,
                name=f"top_{count}",
                epochs=train.unfreeze_epochs,
                trainable=top_groups(count, layers),
            )
            for count in range(1, layers + 2 if learnt and train.unfreeze_epochs else 0)
        ]
        first, *others = *stages, whole
        return [dataclasses.replace(first, start=lambda best: self._started(task, best)), *others]
