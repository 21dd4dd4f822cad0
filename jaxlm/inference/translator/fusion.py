"""A language model whose log-probabilities are added to a translator's, in its search."""

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.text.corpus.processor import TextProcessor


class Fusion:
    """The language model may know more tokens than the target has, and in another order, but not
    fewer.
    """

    def __init__(self, model: LanguageModel, target: TextProcessor, advice: str) -> None:
        """`advice` says how to train one that fits."""
        if not isinstance(model, LanguageModel):
            raise UsageError(
                "only a language model can be fused into the search; give an awd or sentence_lm run"
            )
        self.network = model._backend
        processor = model._processor
        if self.network.backwards:
            raise UsageError(
                "this language model reads backwards, so it cannot be fused; "
                "give one that reads forwards"
            )
        if processor.tokenizer.identity() != target.tokenizer.identity():
            raise UsageError(f"the language model's tokenizer is not the translator's; {advice}")
        ours = target.vocabulary
        theirs = processor.vocabulary
        self.ids = theirs.encode(ours.tokens)
        lacking = np.setdiff1d(
            np.flatnonzero((self.ids < 0) | (self.ids == theirs.unknown)), ours.specials
        )
        if ours.unknown is not None and theirs.unknown is None:
            lacking = np.concatenate([lacking, [ours.unknown]])
        if lacking.size:
            raise UsageError(
                f"the language model lacks {lacking.size:,} of the translator's target tokens, "
                f"such as {ours.tokens[lacking[0]]!r}; {advice}"
            )
        self.ids = self.ids.clip(min=0)
        self.ids[ours.end] = theirs.end
        self.inputs = self.ids.copy()
        # An end is never read, so the two may share an id.
        self.inputs[ours.start] = self.network.start
