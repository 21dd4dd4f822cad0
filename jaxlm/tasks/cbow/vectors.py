"""A released import path."""

from jaxlm.tasks.cbow.trained import Neighbour, WordVectors  # noqa: F401
