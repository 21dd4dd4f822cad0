"""Word vectors as gensim holds them in memory."""

from typing import Any

from jaxlm.formats.fasttext import FastTextModel


def to_keyed_vectors(model: FastTextModel) -> Any:
    from gensim.models.fasttext import FastTextKeyedVectors
    from gensim.models.keyedvectors import KeyedVectors

    size = model.own.shape[1]
    if model.subwords:
        shortest, longest, table = model.subwords
        keyed = FastTextKeyedVectors(size, shortest, longest, bucket=len(table))
        keyed.vectors_vocab = model.own.copy()
        keyed.vectors_ngrams = table.copy()
    else:
        keyed = KeyedVectors(size)
    keyed.add_vectors(list(model.words), model.vectors().table)
    for word, count in zip(model.words, model.counts.tolist(), strict=True):
        keyed.set_vecattr(word, "count", int(count))
    if model.subwords:
        keyed.recalc_char_ngram_buckets()
    return keyed
