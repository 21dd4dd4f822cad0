"""A released import path."""

from jaxlm.tasks.common.scores import LineScore, WordScore  # noqa: F401
