"""For a classifier that has no record of its n-grams' scores of the validation texts."""

import numpy as np

from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.classifier.ngrams import Recipe
from jaxlm.inference.origin import unpacked
from jaxlm.store import migrate
from jaxlm.tasks.classifier.task import ClassifierTask, classifier_settings
from jaxlm.text.datasets.documents import Documents
from jaxlm.text.datasets.pairs import spelt_lines


def evaluate(model: Classifier, own: dict[str, Documents]) -> np.ndarray:
    """The validation texts' scores, by n-grams that are fitted to the training texts alone."""
    with unpacked(model._origin.files) as folder:
        recipe = Recipe(**migrate.ngram_recipe(folder))
    task = ClassifierTask(classifier_settings(model.config), None, model._labels, own)
    return task.fit_ngrams("train", recipe=recipe).scores(list(spelt_lines(own["valid"].corpus)))
