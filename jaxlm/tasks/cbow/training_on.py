"""Word vectors that carry on from a run: its words stay, and the new text's are added."""

from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlm.config.loading import flatten
from jaxlm.config.resolving import NGRAM_KEYS
from jaxlm.config.settings import DataSettings
from jaxlm.errors import FileError
from jaxlm.inference.vectors.embeddings import subwords_of
from jaxlm.store.checkpoints import Checkpoints
from jaxlm.store.run_folder import RunFolder
from jaxlm.tasks.cbow.task import CbowTask
from jaxlm.text.corpus.ids import Corpus
from jaxlm.text.corpus.processor import TextProcessor, read_stored
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.text.datasets.splits import extended_vocabulary
from jaxlm.training.runner import fresh_params
from jaxlm.training.task import Tree


def with_new_words(
    data: DataSettings, processor: TextProcessor, corpora: dict[str, Corpus]
) -> tuple[TextProcessor, dict[str, Corpus]]:
    vocabulary = extended_vocabulary(data, processor, corpora["train"].part, data.max_vocab)
    corpora = {split: Corpus(corpus.part, vocabulary) for split, corpus in corpora.items()}
    return TextProcessor(processor.tokenizer, vocabulary, corpora["valid"].unknown_share), corpora


class Earlier:
    """The run that `train.init_from` names."""

    def __init__(self, folder: Path) -> None:
        stored = RunFolder(folder).read_config()
        if stored["task"] != "cbow":
            raise FileError(
                folder,
                "is not a run of word vectors; to take its embedding, set train.init_vectors",
            )
        self.keys = flatten(stored)
        self.tokens = read_stored(folder)[1].tokens
        self.weights, _ = Checkpoints(folder).best()
        self.subwords = subwords_of(stored["model"], self.weights)

    def _keeps_ngrams(self, config: ConfigDict) -> bool:
        if not self.subwords or any(config[key] != self.keys[key] for key in NGRAM_KEYS):
            return False
        return config.model.buckets % len(self.subwords.table) == 0

    def notes(self, config: ConfigDict, vocabulary: Vocabulary) -> list[str]:
        notes = [f"Every earlier word is kept, and {len(vocabulary) - len(self.tokens):,} are new."]
        if self.subwords and not self._keeps_ngrams(config):
            notes.append(
                "The earlier n-grams do not fit these settings, so only the words are kept."
            )
        return notes

    def first_params(self, config: ConfigDict, task: CbowTask) -> Tree:
        """Each earlier word starts with the vector that it had."""
        params = jax.tree.map(np.array, fresh_params(task, config.seed))
        old = slice(len(self.tokens))
        own = self.weights["embedding"]
        params["output"][old] = self.weights["output"]
        if self.subwords and self._keeps_ngrams(config):
            table = self.subwords.table
            params["ngrams"].reshape(-1, *table.shape)[:] = table
            params["embedding"][old] = own
            return params
        vectors = self.subwords.vectors(self.tokens, own) if self.subwords else own
        has_vector = own.any(axis=1, keepdims=True)
        params["embedding"][old] = vectors * has_vector * task.rows_per_word()[old, None]
        return params
