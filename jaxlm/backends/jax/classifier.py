"""A classifier in JAX."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from jaxlm.backends.jax.base import OnDevice, bucket, on_device
from jaxlm.config.settings import filled
from jaxlm.kernels.platforms import products_in, sizes
from jaxlm.models import Encoder
from jaxlm.models.classifier import Classifier, Student
from jaxlm.text.batching.sentences import cut
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.training.devices import AXIS
from jaxlm.training.task import Batch, Tree

DROPOUTS = (
    "embedding_dropout",
    "input_dropout",
    "weight_dropout",
    "hidden_dropout",
    "output_dropout",
)


def with_dropouts(model: ConfigDict, multiple: float) -> dict[str, Any]:
    """The `model.*` keys, with the encoder's dropouts multiplied."""
    return {**model} | {key: model[key] * multiple for key in DROPOUTS}


def make_model(
    config: ConfigDict, vocab_size: int, classes: int, axis_name: str | None = AXIS
) -> Classifier:
    settings = with_dropouts(config.model, config.model.drop_mult)
    encoder = filled(Encoder, settings | {"vocab_size": vocab_size, "output_dropout": 0.0})
    hidden = [int(units) for units in settings["head_units"].split(",") if units.strip()]
    dropouts = settings["output_dropout"], *[settings["head_dropout"]] * len(hidden)
    return Classifier(
        encoder, (*hidden, classes), dropouts, settings["batch_norm"], config.train.bptt, axis_name
    )


def make_student(config: ConfigDict, vocab_size: int, classes: int) -> Student:
    rates = with_dropouts(config.model, config.student.drop_mult)
    shape = {"vocab_size": vocab_size, "embedding_size": config.student.size, "bidirectional": True}
    encoder = filled(Encoder, rates | shape | {"output_dropout": 0.0})
    return Student(encoder, classes, rates["output_dropout"])


@functools.partial(jax.jit, static_argnums=0)
def logits_of(
    model: Classifier | Student, params: Tree, batch: Batch
) -> Float[Array, "batch classes"]:
    return model.bind({"params": params}).of_batch(batch)[0]


class JaxClassifier(OnDevice):
    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, params: Tree) -> None:
        last_head = params[f"head_{sum(name.startswith('head_') for name in params) - 1}"]
        make = (
            make_student if config.train.teacher else functools.partial(make_model, axis_name=None)
        )
        self.module = make(config, len(vocabulary), len(last_head["bias"]))
        self.params = on_device(params)
        self.rows = sizes().classified_texts
        self._positions = None if self.module.encoder.bidirectional else config.model.positions

    @products_in("float32")
    def logits(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        width = bucket(max(map(len, lines)), 2, least=16)
        pooled = min(width, self._positions or width)
        batch = cut(lines, bucket(len(lines), 4), pooled, width - pooled)
        return np.asarray(logits_of(self.module, self.params, batch))[: len(lines)]
