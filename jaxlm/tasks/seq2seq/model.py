"""A released import path."""

from jaxlm.tasks.seq2seq.trained import TrainedTranslator  # noqa: F401
