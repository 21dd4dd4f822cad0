"""A released import path."""

from jaxlm.tasks.lm.rescoring import Ranked, Rescored  # noqa: F401
