"""Training a student on its teacher's sentence vectors and soft labels, and on the labels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlm.config.settings import Settings
from jaxlm.inference.classifier.history import without_shift
from jaxlm.inference.classifier.metrics import Prior, calibrate
from jaxlm.inference.vectors.space import unit
from jaxlm.models.classifier import Student
from jaxlm.ops.dropout import Noise
from jaxlm.tasks.classifier.distill.augmenting import augmented
from jaxlm.tasks.classifier.distill.soft_labels import (
    fit_head,
    fit_head_with_unlabelled,
    mix_if_ngrams_lead,
)
from jaxlm.tasks.classifier.distill.teacher import Teacher
from jaxlm.tasks.classifier.judging import Judge
from jaxlm.tasks.classifier.task import ClassifierSettings, ClassifierTask, TargetBuckets
from jaxlm.text.batching.sentences import Shaping
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.documents import DocumentSplits, learns_from_validation
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Batch, Tree

_TOKEN_SCALE = 0.7  # The root-mean-square of the embedding's entries.
# A student learns calibrated targets, so a few validation texts must not move it far.
_PRIOR = Prior((1.0, 1.5, 0.0), (0.15, 0.4, 5.0))
_FEW_TO_CALIBRATE = 300


class StudentSettings(Settings):
    sections = ("student",)
    seed: int
    size: int
    augmented_texts: int
    label_repeats: int
    vector_weight: float
    learn_held_out: bool | None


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
    """Making one runs the teacher. Validation is an ordinary classifier's.

    The head may also have learnt the held-out texts. What they add to it is the `shift`, which
    training and validation take away again.
    """

    padding = 0.2

    def __init__(
        self,
        settings: ClassifierSettings,
        model: Student,
        judge: Judge,
        splits: DocumentSplits,
        teacher: Teacher,
        how: StudentSettings,
    ) -> None:
        super().__init__(settings, model, judge)
        self.how = how
        if len(self.documents["valid"].rows) < _FEW_TO_CALIBRATE:
            judge.prior = _PRIOR
        vocabulary = splits.processor.vocabulary
        numbers = teacher.tokenizer.numbers
        theirs = np.array([numbers.get(token, 0) for token in vocabulary.tokens])
        tokens = teacher.vectors(list(theirs[:, None]))
        tokens -= tokens.mean(axis=0)
        tokens[[vocabulary.end, *vocabulary.reserved]] = 0

        labelled = list(self.documents["train"].corpus.each_line())
        seen = {text.tobytes() for text in labelled}
        unlabelled = [
            text for text in splits.text.each_line() if len(text) and text.tobytes() not in seen
        ]
        named = {} if self.labels.multiple else _names_as_texts(self.labels.names, splits.processor)
        labelled += named.values()
        made_up = self._made_up([*filter(len, labelled), *unlabelled], unit(tokens))
        texts = [*labelled, *unlabelled, *made_up]
        self.note = (
            f"The student learns from {self.rows:,} labelled, {len(unlabelled):,} unlabelled and "
            f"{len(made_up):,} augmented texts."
        )

        valid = self.documents["valid"].corpus.each_line()
        vectors = teacher.vectors([theirs[text] for text in (*texts, *valid)])
        vectors -= vectors[: len(texts)].mean(axis=0)
        basis = _main_directions(vectors[: len(texts)], how.size)
        vectors = unit(vectors @ basis)
        self.table = tokens @ basis
        self.table *= _TOKEN_SCALE / np.sqrt(np.mean(self.table**2))

        truth, row_weights = judge.examples.targets("train")
        truth = np.r_[truth, np.eye(truth.shape[1], dtype=bool)[list(named)]]
        row_weights = np.r_[
            row_weights / self.documents["train"].weights.mean(), np.ones(len(named))
        ]
        known, others, valid_vectors = np.split(vectors, [len(labelled), len(texts)])
        self._fit_head(known, truth, row_weights, others[: len(unlabelled)], valid_vectors)
        smoothing = 0 if self.labels.multiple else settings.label_smoothing
        hard = ((1 - smoothing) * truth + smoothing / truth.shape[1]) * row_weights[:, None]
        spelt = [[vocabulary.tokens[i] for i in text] for text in texts[len(labelled) :]]
        soft = self._soft_labels(spelt, others, valid_vectors)

        self.texts = [np.concatenate([text, [vocabulary.end]]) for text in texts]
        targets = np.concatenate([hard, soft], dtype=np.float32)
        self.arrays = {"targets": targets, "vectors": vectors[: len(texts)]}
        repeated = np.tile(np.arange(len(labelled)), how.label_repeats)
        self.order = np.r_[repeated, len(labelled) : len(texts)]

    def _made_up(self, texts: list[np.ndarray], token_vectors: np.ndarray) -> list[np.ndarray]:
        """Less any that happen to be a validation or test text."""
        made_up = augmented(texts, self.how.augmented_texts, token_vectors, self.how.seed)
        corpora = (self.documents[split].corpus for split in self.splits)
        apart = {text.tobytes() for corpus in corpora for text in corpus.each_line()}
        return [text for text in made_up if text.astype(np.int32).tobytes() not in apart]

    def _fit_head(
        self,
        labelled: np.ndarray,
        truth: np.ndarray,
        row_weights: np.ndarray,
        unlabelled: np.ndarray,
        valid: np.ndarray,
    ) -> None:
        """Fit a linear classifier to the teacher's vectors. The student's head starts as that."""
        multiple = self.labels.multiple

        def fit(vectors: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Tree:
            if len(unlabelled) > len(labelled) and not multiple:
                weight, bias = fit_head_with_unlabelled(vectors, truth, weights, unlabelled)
            else:
                weight, bias = fit_head(vectors, truth, weights, multiple)
            return {"weight": weight.T.copy(), "bias": bias}

        self.linear = whole = fit(labelled, truth, row_weights)
        valid_truth, valid_weights = self.judge.examples.targets("valid")
        scores = _scores(self.linear, valid)
        self.calibration = calibrate(np.zeros(1), scores, valid_truth, valid_weights, multiple)
        if self.how.learn_held_out and learns_from_validation(self.documents):
            valid_weights /= self.documents["train"].weights.mean()
            every = (
                np.r_[labelled, valid],
                np.r_[truth, valid_truth],
                np.r_[row_weights, valid_weights],
            )
            whole = fit(*every)
        scale = self.calibration.ngram_weight
        self.head = {name: scale * array for name, array in whole.items()}
        self.head["bias"] += self.calibration.offset
        self.shift = {name: scale * (whole[name] - self.linear[name]) for name in whole}

    def _soft_labels(
        self, spelt: list[list[str]], vectors: np.ndarray, valid_vectors: np.ndarray
    ) -> np.ndarray:
        """Those of the linear classifier, mixed with the n-grams' if they validate better."""
        examples = self.judge.examples
        multiple = self.labels.multiple
        scores = _scores(self.linear, vectors)
        if "valid" in self.judge.ngram_scores:
            rivals = _scores(self.linear, valid_vectors), self.judge.ngram_scores["valid"]
            if mix := mix_if_ngrams_lead(*rivals, *examples.targets("valid"), multiple):
                self.note += " The n-grams validate better, so they join in the soft labels."
                by_ngrams = examples.fit_ngrams("train").scores(spelt)
                return mix.probabilities(scores, by_ngrams, multiple)
        return self.calibration.probabilities(None, scores, multiple)

    @property
    def constants(self) -> Batch:
        return super().constants | {"shift": self.shift}

    def validated(self, weights: Tree) -> Tree:
        return without_shift(weights, self.shift)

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

    def buckets(self, split: str, shaping: Shaping) -> Any:
        if split != "train":
            return super().buckets(split, shaping)
        return TargetBuckets(self.texts, self.arrays, self.order, shaping)

    def counts(self, batch: Batch) -> dict[str, Array]:
        if "vectors" not in batch:
            return super().counts(batch)
        return dict.fromkeys(("loss", "descended"), jnp.count_nonzero(batch["lengths"]))

    def loss(
        self, params: Tree, carry: Tree, batch: Batch, key: Array | None, rows: Array
    ) -> tuple[dict[str, Any], Tree]:
        if key is None:
            return super().loss(params, carry, batch, key, rows)
        params = without_shift(params, batch["shift"])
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


def _scores(linear: Tree, vectors: np.ndarray) -> np.ndarray:
    return vectors @ linear["weight"].T + linear["bias"]


def _main_directions(vectors: np.ndarray, count: int) -> np.ndarray:
    """(dim, count): the principal axes, and then zeros if the teacher is the narrower."""
    axes = np.linalg.eigh(vectors.T.astype(np.float64) @ vectors)[1][:, ::-1][:, :count]
    return np.pad(axes, [(0, 0), (0, count - axes.shape[1])]).astype(np.float32)
