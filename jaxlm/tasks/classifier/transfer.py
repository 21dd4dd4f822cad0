"""Carrying a language model's weights into a classifier, and thawing them from the top."""

from collections.abc import Callable

import numpy as np

from jaxlm.models.classifier import STATISTICS
from jaxlm.tasks.lm import task as lm_task
from jaxlm.text.corpus.vocabulary import Vocabulary
from jaxlm.training.task import Tree


def matching_rows(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    """Each new token's row in the old vocabulary, or -1.

    The special tokens match by role, however they are spelt.
    """
    rows = old.encode(new.tokens)
    rows[rows == old.unknown] = -1
    rows[[new.start, new.end]] = old.start, old.end
    if new.unknown is not None and old.unknown is not None:
        rows[new.unknown] = old.unknown
    return rows


def with_new_vocabulary(weights: Tree, rows: np.ndarray) -> Tree:
    """A new word gets the mean row."""

    def moved(table: np.ndarray) -> np.ndarray:
        return np.concatenate([table, table.mean(axis=0, keepdims=True)])[rows]

    return {
        name: moved(value) if name in lm_task.BY_WORD else value for name, value in weights.items()
    }


def overlaid(fresh: Tree, learnt: Tree) -> Tree:
    """`fresh`, with every parameter of the encoder and the softmax that `learnt` has too."""
    return {
        name: value if name.startswith("head_") else learnt.get(name, value)
        for name, value in fresh.items()
    }


def depth_from_top(path: str, layers: int) -> int:
    """The groups are the head, each layer from the last to the first, and the embedding.

    A projection or a context layer goes with the last layer.
    """
    name = path.partition("/")[0]
    if "layer_" in name:
        return layers - int(name.rpartition("_")[2])
    return {"embedding": layers + 1, "projector": 1, "context_layer": 1}.get(name, 0)


def top_groups(count: int, layers: int) -> Callable[[str], bool]:
    return lambda path: depth_from_top(path, layers) < count and not path.endswith(STATISTICS)
