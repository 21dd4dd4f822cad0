"""Word vectors in JAX. Only their module needs it, since NumPy answers every query."""

from ml_collections import ConfigDict

from jaxlm.backends.jax.base import OnDevice
from jaxlm.config.settings import filled
from jaxlm.models.cbow import CBOW
from jaxlm.store.progress import Tree
from jaxlm.text.corpus.vocabulary import Vocabulary


def make_model(config: ConfigDict, vocab_size: int) -> CBOW:
    is_mean = config.model.combine == "mean"
    return filled(CBOW, {**config.model, "vocab_size": vocab_size, "mean": is_mean})


class JaxWordVectors(OnDevice):
    def __init__(self, config: ConfigDict, vocabulary: Vocabulary, params: Tree) -> None:
        self.module = make_model(config, len(vocabulary))
