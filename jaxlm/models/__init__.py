"""Flax modules over `jaxlm.ops`."""

from jaxlm.models.cells import Cell
from jaxlm.models.encoder import Encoded, Encoder
from jaxlm.models.language_model import AWDLanguageModel, LanguageModel

__all__ = ["AWDLanguageModel", "Cell", "Encoded", "Encoder", "LanguageModel"]
