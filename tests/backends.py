"""Models with random weights, and choosing the backend that a loaded model uses."""

import json

import jax
import numpy as np

from jaxlm.backends.jax.classifier import make_model as make_classifier
from jaxlm.backends.jax.classifier import make_student
from jaxlm.backends.jax.language_model import make_model as make_language_model
from jaxlm.backends.jax.translator import make_model as make_translator
from jaxlm.runs import loading
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.corpus.processor import TextProcessor
from tests.helpers import tiny


def on_jax(model):
    """The same model, answering as it would on an accelerator."""
    model._origin.backend = model._origin.jax_backend
    return model


def at_random(run, validation=None, **keys):
    """A model with this run's vocabulary and labels, and other settings.

    Its validation text cannot be found.
    """
    config = tiny(json.loads((run / "config.json").read_bytes())["task"], run / "gone", **keys)
    words, ids = len(TextProcessor.load(run).vocabulary), np.zeros((1, 1), np.int32)
    if config.task == "classifier":
        module, given = (
            (make_student if config.train.teacher else make_classifier)(config, words, 3),
            [ids],
        )
    elif config.task == "seq2seq":
        module, given = (
            make_translator(
                config.model, len(TextProcessor.load(run / "source").vocabulary), words
            ),
            [ids, ids[0], ids],
        )
    else:
        module = make_language_model(config.model, words)
        given = [ids, ids[0], module.initial_state(1)]
    shapes, random = (
        jax.eval_shape(module.init, jax.random.key(0), *given)["params"],
        np.random.default_rng(0),
    )

    def draw(path, leaf):
        return np.float32(
            random.normal(0, 0.5, leaf.shape) ** (2 if "variance" in str(path) else 1)
        )

    weights = jax.tree.map_with_path(draw, shapes)
    return loading._open_run(RunFolder(run), config, weights, validation or {})
