"""Shallow fusion (Gulcehre et al., 2015): one of our language models, speaking in the translator's ids."""

from typing import Any

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.text.corpus.codec import Codec


class Fusion:
    """The language model may know more tokens than the target has, and in another order, but not fewer."""

    def __init__(self, model: Any, target: Codec, advice: str) -> None:
        """`model` is what `jaxlm.load` gave. `advice` says how to train one that fits."""
        if not hasattr(model, "reorder"):
            raise UsageError("only a language model can be fused into the search; give an awd or sentence_lm run")
        self.network, codec = model._network, model._codec
        if self.network.backwards:
            raise UsageError("this language model reads backwards, so it cannot be fused; give one that reads forwards")
        if codec.tokenizer.identity() != target.tokenizer.identity():
            raise UsageError(f"the language model's tokenizer is not the translator's; {advice}")
        ours, theirs = target.vocabulary, codec.vocabulary
        self.ids = theirs.encode(ours.tokens)
        lacking = np.setdiff1d(np.flatnonzero((self.ids < 0) | (self.ids == theirs.unknown)), ours.specials)
        if ours.unknown is not None and theirs.unknown is None:
            lacking = np.append(lacking, ours.unknown)
        if lacking.size:
            raise UsageError(
                f"the language model lacks {lacking.size:,} of the translator's target tokens, "
                f"such as {ours.tokens[lacking[0]]!r}; {advice}"
            )
        self.ids = self.ids.clip(min=0)
        self.ids[ours.end] = theirs.end
        self.inputs = self.ids.copy()
        self.inputs[ours.start] = self.network.start  # An end is never read, so the two may share an id.
