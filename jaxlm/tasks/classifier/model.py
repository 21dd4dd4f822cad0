"""A released import path."""

from jaxlm.tasks.classifier.trained import TrainedClassifier  # noqa: F401
from jaxlm.tasks.classifier.verbs import Prediction  # noqa: F401
