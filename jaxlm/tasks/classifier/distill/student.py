"""Training a student on its teacher's sentence vectors and soft labels, and on the labels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlm.config.settings import Settings
from jaxlm.inference.classifier.metrics import calibrate
from jaxlm.inference.classifier.ngrams import Ngrams
from jaxlm.models.classifier import Student
from jaxlm.ops.dropout import Noise
from jaxlm.tasks.classifier.distill.augmenting import augmented
from jaxlm.tasks.classifier.distill.soft_labels import (
    fit_head,
    fit_head_with_unlabelled,
    mix_if_ngrams_lead,
)
from jaxlm.tasks.classifier.distill.teacher import Teacher
from jaxlm.tasks.classifier.distill.teacher_modules import unit
from jaxlm.tasks.classifier.task import ClassifierSettings, ClassifierTask, TargetBuckets
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.documents import DocumentSplits
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Batch, Tree

_TOKEN_SCALE = 0.7  # The root-mean-square of the embedding's entries.


class StudentSettings(Settings):
    sections = ("student",)
    seed: int
    size: int
    augmented_texts: int
    label_repeats: int
    vector_weight: float


def _names_as_texts(names: Sequence[str], processor: TextProcessor) -> dict[int, np.ndarray]:
    """By class.

    A name such as `card_arrival` is one more example of its class, but a number says nothing.
    """
    texts = {
        index: name.replace("_", " ")
        for index, name in enumerate(names)
        if any(map(str.isalpha, name))
    }
    return {
        index: processor.vocabulary.encode(processor.tokenizer(text))
        for index, text in texts.items()
    }


class StudentTask(ClassifierTask):
    """Making one runs the teacher. Validation is an ordinary classifier's."""

    train_shapes = 0.2, 5

    def __init__(
        self,
        settings: ClassifierSettings,
        model: Student,
        splits: DocumentSplits,
        teacher: Teacher,
        how: StudentSettings,
    ) -> None:
        super().__init__(settings, model, splits.labels, splits.documents)
        self.how = how
        vocabulary = splits.processor.vocabulary
        numbers = teacher.tokenizer.numbers
        theirs = np.array([numbers.get(token, 0) for token in vocabulary.tokens])
        tokens = teacher.vectors(list(theirs[:, None]))
        tokens -= tokens.mean(axis=0)
        tokens[[vocabulary.end, *vocabulary.reserved]] = 0
        labelled, valid = (
            list(self.documents[split].corpus.each_line()) for split in ("train", "valid")
        )
        truth, row_weights = self.targets("train")
        multiple = self.labels.multiple
        seen = {text.tobytes() for text in labelled}
        named = {} if multiple else _names_as_texts(self.labels.names, splits.processor)
        labelled += named.values()
        truth = np.r_[truth, np.eye(truth.shape[1], dtype=bool)[list(named)]]
        row_weights = np.r_[row_weights, np.ones(len(named))]
        unlabelled = [
            text for text in splits.text.each_line() if len(text) and text.tobytes() not in seen
        ]
        made_up = augmented(
            [*filter(len, labelled), *unlabelled], how.augmented_texts, unit(tokens), how.seed
        )
        unseen_texts = {
            text.tobytes()
            for split in self.splits
            for text in self.documents[split].corpus.each_line()
        }
        made_up = [text for text in made_up if text.astype(np.int32).tobytes() not in unseen_texts]
        texts = [*labelled, *unlabelled, *made_up]
        vectors = teacher.vectors([theirs[text] for text in (*texts, *valid)])
        vectors -= vectors[: len(texts)].mean(axis=0)
        basis = _main_directions(vectors[: len(texts)], how.size)
        vectors = unit(vectors @ basis)
        self.table = tokens @ basis
        self.table *= _TOKEN_SCALE / np.sqrt(np.mean(self.table**2))

        # The soft labels are those of a linear classifier on the teacher's vectors, which the head
        # also starts as.
        known = vectors[: len(labelled)]
        others = vectors[len(labelled) : len(labelled) + len(unlabelled)]
        if len(others) > len(known) and not multiple:
            weight, bias = fit_head_with_unlabelled(known, truth, row_weights, others)
        else:
            weight, bias = fit_head(known, truth, row_weights, multiple)
        scores = vectors @ weight + bias
        fitted = calibrate(np.zeros(1), scores[len(texts) :], *self.targets("valid"), multiple)
        self.head = {
            "weight": weight.T * fitted.ngram_weight,
            "bias": bias * fitted.ngram_weight + fitted.offset,
        }
        soft = fitted.probabilities(np.zeros(1), scores[: len(texts)], multiple).astype(np.float32)
        smoothing = 0 if multiple else settings.label_smoothing
        soft[: len(labelled)] = (
            (1 - smoothing) * truth + smoothing / truth.shape[1]
        ) * row_weights[:, None]
        self._first_soft = len(labelled)
        self._teacher_scores = np.split(scores[len(labelled) :], [-len(valid)])
        self.texts = [np.concatenate([text, [vocabulary.end]]) for text in texts]
        self.arrays = {"targets": soft, "vectors": vectors[: len(texts)]}
        self.order = np.r_[
            np.tile(np.arange(len(labelled)), how.label_repeats), len(labelled) : len(texts)
        ]
        self.note = (
            f"The student learns from {self.rows:,} labelled, {len(unlabelled):,} unlabelled and "
        )
        self.note += f"{len(made_up):,} augmented texts."

    def use_ngrams(self, ngrams: Ngrams, split: str) -> None:
        """Where the n-grams validate better than the teacher's head, the soft labels come from the
        two together.
        """
        super().use_ngrams(ngrams, split)
        if split != "valid":
            return
        scores, valid_scores = self._teacher_scores
        multiple = self.labels.multiple
        both = mix_if_ngrams_lead(
            valid_scores, self.ngram_scores[split], *self.targets(split), multiple
        )
        if both:
            tokens = self.documents["train"].corpus.vocabulary.tokens
            spelt = [[tokens[i] for i in text[:-1]] for text in self.texts[self._first_soft :]]
            if spelt:
                self.arrays["targets"][self._first_soft :] = both.probabilities(
                    scores, ngrams.scores(spelt), multiple
                )
            self.note += (
                " The n-grams validate better than the teacher, so both give the soft labels."
            )

    def init(self, key: Array) -> Tree:
        params = super().init(key)
        return params | {
            "head_0": self.head,
            "head_1": jax.tree.map(jnp.zeros_like, params["head_1"]),
        }

    def first_params(self) -> Tree:
        """The token vectors join here, and not in `init`, where they would be compiled into it."""
        return fresh_params(self, self.settings.seed) | {"embedding": self.table}

    def train_rows(self) -> int:
        return self.settings.batch_size

    def buckets(self, split: str, rows: int, padding: float, most: int) -> Any:
        if split != "train":
            return super().buckets(split, rows, padding, most)
        batching = rows, self.settings.max_length, padding, most, self.settings.round_sizes
        return TargetBuckets(self.texts, self.arrays, self.order, *batching)

    def counts(self, batch: Batch) -> dict[str, Array]:
        if "vectors" not in batch:
            return super().counts(batch)
        return dict.fromkeys(("loss", "descended"), jnp.count_nonzero(batch["lengths"]))

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Any], Tree]:
        if key is None:
            return super().loss(params, carry, batch, key, rows)
        logits, vectors = self.model.bind({"params": params}).of_batch(batch, Noise(key, rows))
        real = batch["lengths"] > 0
        targets = batch["targets"]
        if self.labels.multiple:
            loss = jnp.sum(real[:, None] * jax.nn.softplus(logits) - targets * logits)
        else:
            loss = -jnp.sum(targets * jax.nn.log_softmax(logits))
        distance = jnp.sum(real * (1 - jnp.sum(vectors * batch["vectors"], axis=1)))
        return {
            "loss": loss,
            "descended": loss + self.how.vector_weight * distance,
            "tracked": {},
        }, carry


def _main_directions(vectors: np.ndarray, count: int) -> np.ndarray:
    """(dim, count): the principal axes, and then zeros if the teacher is the narrower."""
    axes = np.linalg.eigh(vectors.T.astype(np.float64) @ vectors)[1][:, ::-1][:, :count]
    return np.pad(axes, [(0, 0), (0, count - axes.shape[1])]).astype(np.float32)
