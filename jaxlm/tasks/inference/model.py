"""A released import path."""

from jaxlm.tasks.lm.trained import TrainedLanguageModel  # noqa: F401
