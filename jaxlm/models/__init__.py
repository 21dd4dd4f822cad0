"""Flax modules over `jaxlm.ops`."""

from jaxlm.models.encoder import Encoded, Encoder
from jaxlm.models.language_model import AWDLanguageModel, LanguageModel

__all__ = ["AWDLanguageModel", "Encoded", "Encoder", "LanguageModel"]
