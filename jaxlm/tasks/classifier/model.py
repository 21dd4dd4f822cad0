"""A released import path."""

from jaxlm.tasks.classifier.trained import Prediction, TrainedClassifier  # noqa: F401
