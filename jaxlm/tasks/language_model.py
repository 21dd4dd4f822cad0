"""What the two kinds of language model share in training: the model, the loss and the plan."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from jaxlm.errors import UsageError
from jaxlm.models import AWDLanguageModel, LanguageModel
from jaxlm.ops.dropout import Noise
from jaxlm.ops.penalties import activation_penalty, temporal_penalty
from jaxlm.tasks.losses import loss_figures, unigram_log_probs
from jaxlm.tasks.system import System
from jaxlm.text.codec import Codec
from jaxlm.text.corpus import Corpus
from jaxlm.text.splits import describe_splits, load_splits
from jaxlm.training.task import Batch, Batches, Metrics, Plan, Stage, Tree


def make_model(settings: ConfigDict, vocab_size: int) -> LanguageModel:
    kind = settings.get("module") or AWDLanguageModel
    fields = {field.name for field in dataclasses.fields(kind)} - {"name", "parent"}
    return kind(vocab_size=vocab_size, **{key: value for key, value in settings.items() if key in fields})


def check_encoder(model: ConfigDict) -> None:
    if model.zoneout and model.cell != "qrnn" and model.get("module") is None:
        raise UsageError(f"model.zoneout works only with model.cell=qrnn, not {model.cell}; set it to 0")


class LanguageModelTask:
    """Next-token cross-entropy with the two activation penalties. A subclass says how the text is batched."""

    memory_keys: Sequence[str]
    carries_state: bool

    def __init__(self, config: ConfigDict, model: LanguageModel, corpora: Mapping[str, Corpus]) -> None:
        self.config, self.model, self.corpora = config, model, corpora
        self.terms: Sequence[str] = ["loss", *(name for name in ("alpha", "beta") if config.model[name])]
        self.splits: Sequence[str] = [split for split in corpora if split != "train"]

    def train_batches(self, epoch: int) -> Batches:
        raise NotImplementedError

    def eval_batches(self, split: str, batch_size: int | None = None) -> Batches:
        raise NotImplementedError

    def init(self, key: Array) -> Tree:
        ids, lengths = jnp.zeros((1, 1), jnp.int32), jnp.ones(1, jnp.int32)
        params = dict(self.model.init(key, ids, lengths, self.model.initial_state(1), None)["params"])
        if self.config.model.unigram_bias and isinstance(self.model, AWDLanguageModel) and self.model.output_bias:
            unigram = unigram_log_probs(self.corpora["train"]).astype(np.float32)
            params["softmax_bias"] = jnp.asarray(unigram)
            if self.model.cutoffs:
                params["cluster_bias"] = jnp.asarray(np.logaddexp.reduceat(unigram, self.model.cutoffs))
        return params

    def initial_carry(self, rows: int) -> Tree:
        return self.model.initial_state(rows) if self.carries_state else ()

    def counts(self, batch: Batch) -> dict[str, Array]:
        tokens = batch["lengths"].sum()
        return {"loss": tokens, "alpha": tokens, "beta": jnp.maximum(batch["lengths"] - 1, 0).sum()}

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Array], Tree]:
        model, settings = self.model.bind({"params": params}), self.config.model
        state = carry if self.carries_state else self.model.initial_state(len(rows))
        out = model(batch["inputs"], batch["lengths"], state, None if key is None else Noise(key, rows))
        real = jnp.arange(batch["inputs"].shape[1]) < batch["lengths"][:, None]
        features = out.features.reshape(real.size, -1)
        sums = {"loss": model.cross_entropy(features, batch["targets"].ravel(), real.ravel().astype(jnp.float32))}
        undropped = out.features if out.undropped is None else out.undropped
        if key is not None and settings.alpha:
            penalised = out.features if settings.alpha_on_dropped else undropped
            sums["alpha"] = settings.alpha * activation_penalty(penalised, real)
        if key is not None and settings.beta:
            sums["beta"] = settings.beta * temporal_penalty(undropped, real)
        return sums, out.state if self.carries_state else ()

    def summarise(self, sums: Mapping[str, float], counts: Mapping[str, float]) -> Metrics:
        return loss_figures(sums, counts)


class LanguageModelSystem(System):
    task_type: type[LanguageModelTask]
    figures: Mapping[str, int] = {"loss": 1, "perplexity": 1}
    inherited = (
        *("data.tokenizer", "data.backwards", "model.cell", "model.embedding_size", "model.hidden_size"),
        *("model.layers", "model.tie_weights", "model.output_bias", "model.adaptive_cutoffs", "model.zoneout"),
        "model.projection",
    )

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        model = config.model
        if model.bidirectional:
            raise UsageError("model.bidirectional would let a language model see its own targets; set it to false")
        if model.module is not None and not (
            isinstance(model.module, type) and issubclass(model.module, LanguageModel)
        ):
            raise UsageError("model.module must be a subclass of jaxlm.models.LanguageModel, set in a config file")
        check_encoder(model)

    def stages(self, task: LanguageModelTask) -> list[Stage]:
        return [self.stage(task)]

    def prepare(self, earlier: Path | None) -> Plan:
        data = self.config.data
        codec, corpora = load_splits(data, self.config.seed, Codec.kept(earlier, data))
        task = self.task_type(self.config, make_model(self.config.model, len(codec.vocabulary)), corpora)
        notes = describe_splits(data, corpora)
        valid = corpora["valid"]
        unigram = math.exp(-(valid.counts @ unigram_log_probs(corpora["train"])) / valid.size)
        notes.append(f"Vocabulary: {len(codec.vocabulary):,} tokens. Unigram validation perplexity: {unigram:.1f}")
        fingerprint = corpora["train"].fingerprint() + valid.fingerprint()
        return Plan(
            self.stages(task), fingerprint, codec.save, notes, embeddings={"embedding": codec.vocabulary.tokens}
        )

    def load(self, folder: Path, weights: Tree, validation: Metrics) -> Any:
        from jaxlm.tasks.inference.model import TrainedLanguageModel

        return TrainedLanguageModel(self, folder, weights)
