"""Flax modules over `jaxlm.ops`."""

from jaxlm.models.cbow import CBOW
from jaxlm.models.cells import GRU, LSTM, QRNN, Cell
from jaxlm.models.classifier import Classifier
from jaxlm.models.encoder import Encoded, Encoder
from jaxlm.models.language_model import AWDLanguageModel, LanguageModel
from jaxlm.models.translator import Translator

__all__ = [
    "CBOW",
    "GRU",
    "LSTM",
    "QRNN",
    "AWDLanguageModel",
    "Cell",
    "Classifier",
    "Encoded",
    "Encoder",
    "LanguageModel",
    "Translator",
]
