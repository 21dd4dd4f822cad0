"""From a config to a classifier's stages: a language model, gradual unfreezing, and then the whole network."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlm.config.loading import FrozenConfig, copy_config
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError, UsageError
from jaxlm.files import write_json
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.tasks.classifier import transfer
from jaxlm.tasks.classifier.task import DROPOUTS, ClassifierSettings, ClassifierTask, make_model, with_dropouts
from jaxlm.tasks.classifier.trained import LABELS_FILE, TrainedClassifier, load_labels
from jaxlm.tasks.common.system import System
from jaxlm.tasks.lm import task as lm_task
from jaxlm.tasks.lm.system import LanguageModelSystem
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.datasets.document_splits import DocumentSplits, load_documents
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Metrics, Plan, Stage, Task, Tree


class ClassifierSystem(System):
    figures: Mapping[str, int] = {"loss": 1, "accuracy": -1, "macro_f1": -1, "micro_f1": -1}
    inherited = tuple(key for key in LanguageModelSystem.inherited if key != "model.adaptive_cutoffs")
    illustrated = True

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        model = config.model
        lm_task.check_encoder(model)
        if model.bidirectional and (model.embedding_size % 2 or (model.layers > 1 and model.hidden_size % 2)):
            raise UsageError("a bidirectional layer has half its units each way; make the model.* sizes even")
        if model.bidirectional and model.projection and config.train.init_from is None:
            raise UsageError("model.projection would mix the two directions before they are pooled; set it to false")
        for section in ("model", "lm"):
            if config[section].drop_mult * max(model[key] for key in DROPOUTS) >= 1:
                raise UsageError(f"{section}.drop_mult takes a dropout to 1 or more; lower it")

    def prepare(self, earlier: Path | None) -> Plan:
        config, start = self.config, self.config.train.init_from
        source = earlier if earlier and start is not None and earlier == Path(start).expanduser() else None
        pretrained = source and self._pretrained(source)
        old = Codec.kept(earlier, data := DataSettings.of(config))
        splits = load_documents(data, old, source is None, load_labels(earlier) if earlier and not source else None)
        codec, labels, documents, notes = splits.codec, splits.labels, splits.documents, splits.notes
        for some in documents.values():
            some.warn_of_unseen(labels)
        model = make_model(config, len(codec.vocabulary), len(labels.names))
        task = ClassifierTask(ClassifierSettings.of(config), model, labels, documents)
        stages = self._language_stage(splits)
        stages += self._classifier_stages(task, learnt=bool(stages) or start is not None)
        notes.append(f"Vocabulary: {len(codec.vocabulary):,} tokens. Stages: {', '.join(s.name for s in stages)}.")

        def save(folder: Path) -> None:
            codec.save(folder)
            write_json(folder / LABELS_FILE, dataclasses.asdict(labels))

        fingerprint = splits.text.fingerprint() + documents["train"].fingerprint() + documents["valid"].fingerprint()
        plan = Plan(stages, fingerprint, save, notes, embeddings={"embedding": codec.vocabulary.tokens})
        if old is None or not pretrained:
            return plan
        rows = transfer.matching_rows(old.vocabulary, codec.vocabulary)
        notes.append(f"The pretrained model knows {(rows >= 0).sum():,} of them; the others start at its mean row.")
        moved = transfer.with_new_vocabulary(pretrained, rows)
        return dataclasses.replace(plan, initial_params=lambda: self._started(stages[0].task, moved))

    def _pretrained(self, source: Path) -> Tree:
        weights, _ = Checkpoints(source).best()
        if "layer_0" not in weights or "embedding" not in weights:
            raise UsageError(f"{source} is not a built-in language model; set train.init_from to one that is")
        if self.config.model.bidirectional or "reverse_layer_0" in weights:
            raise UsageError(
                "a bidirectional encoder cannot start from a language model, nor another from it; "
                "leave out model.bidirectional or train.init_from"
            )
        if "cluster_weight" in weights:  # An adaptive softmax's biases compare words only within a cluster.
            return {name: value for name, value in weights.items() if not name.endswith(("_bias", "cluster_weight"))}
        return weights

    def _started(self, task: Task, learnt: Tree) -> Tree:
        return transfer.overlaid(fresh_params(task, self.config.seed), learnt)

    def _language_stage(self, splits: DocumentSplits) -> list[Stage]:
        config, lm = self.config, self.config.lm
        if not lm.epochs:
            return []
        if config.model.bidirectional:
            splits.notes.append("A bidirectional encoder cannot be a language model, so that stage is left out.")
            return []
        if config.train.init_from is None:
            splits.notes.append("No pretrained language model was given (train.init_from), so one is trained here.")
        optim = copy_config(config.optim, FrozenConfig, learning_rate=lm.learning_rate, weight_decay=lm.weight_decay)
        rows = min(lm.batch_size, splits.text.size // (bptt := min(lm.bptt, splits.text.size)))
        settings = lm_task.LanguageSettings.of(config, bptt=bptt, batch_size=rows, valid_batch_size=rows)
        keys = with_dropouts(config.model, lm.drop_mult) | {"lock_masks": True}
        model = lm_task.make_model(keys, len(splits.codec.vocabulary))
        task = lm_task.StreamTask(settings, model, {"train": splits.text, "valid": splits.documents["valid"].corpus})
        task.memory_keys = ("lm.batch_size", "lm.bptt")
        max_steps = min(filter(None, (lm.max_steps, config.train.max_steps)), default=None)
        return [Stage("language_model", task, optim, lm.epochs, max_steps)]

    def _classifier_stages(self, task: ClassifierTask, learnt: bool) -> list[Stage]:
        """An encoder that has `learnt` nothing has nothing to protect: it is never frozen, and has the full rate."""
        train, layers = self.config.train, self.config.model.layers
        ratio = train.rate_ratio if learnt else 1.0
        whole = self.stage(
            task,
            trainable=transfer.top_groups(layers + 2, layers),
            rate_factor=lambda path: ratio ** -transfer.depth_from_top(path, layers),
        )
        stages = [
            dataclasses.replace(
                whole, name=f"top_{count}", epochs=train.unfreeze_epochs, trainable=transfer.top_groups(count, layers)
            )
            for count in range(1, layers + 2 if learnt and train.unfreeze_epochs else 0)
        ]
        first, *others = *stages, whole
        return [dataclasses.replace(first, start=lambda best: self._started(task, best)), *others]

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        if "head_0" not in weights:
            raise FileError(folder, "has not got past its language model; run its training command again to go on")
        return TrainedClassifier(self.config, folder, weights, validation)
