"""Word and character error rates of hypotheses against their references."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxlm.errors import Quoting, UsageError, log
from jaxlm.text.tokenizers.rules import normalise

UNITS: dict[str, Any] = {"wer": str.split, "cer": lambda text: " ".join(text.split())}
_RESAMPLINGS = 1000


def check_references(references: Mapping[str, str] | None, utterances: Collection[str], tune: bool) -> None:
    if tune and references is None:
        raise UsageError("tuning needs references; give them with --references")
    if references is not None and (missing := [utterance for utterance in utterances if utterance not in references]):
        raise UsageError(
            f"the references lack {missing[0]} ({len(missing):,} in all); add a line `{missing[0]} its words`"
        )
    if references and not any(map(str.strip, references.values())):
        raise UsageError(
            "every reference is empty; give each id its words, on the same line or in a column called text"
        )
    if extra := [utterance for utterance in references or () if utterance not in utterances]:
        message = f"Warning: references that match no utterance are left out ({len(extra):,} in all)."
        log.warning(Quoting(message, map(str, extra[:5])))


def edits(lists: Sequence[Sequence[str]], references: Sequence[str], rate: str) -> tuple[np.ndarray, np.ndarray]:
    """Each hypothesis's edit distance from its list's reference, and each reference's length.

    Letter case is ignored if one side is all in capitals and the other is not.
    """
    from rapidfuzz.distance import Levenshtein

    sides = " ".join(texts[0] for texts in lists), " ".join(references)
    folds = len({side.replace("<unk>", "").isupper() for side in sides}) == 2

    def units(text: str) -> Sequence[str]:
        return UNITS[rate](normalise(text.casefold() if folds else text))

    truths = list(map(units, references))
    pairs = ((truth, text) for truth, texts in zip(truths, lists, strict=True) for text in texts)
    return np.array([Levenshtein.distance(truth, units(text)) for truth, text in pairs]), np.array([*map(len, truths)])


def interval(changes: np.ndarray, lengths: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the change in the rate, from resampling the utterances (Bisani and Ney, 2004)."""
    random = np.random.default_rng(0)
    drawn = (random.integers(len(changes), size=len(changes)) for _ in range(_RESAMPLINGS))
    low, high = np.percentile([changes[some].sum() / max(lengths[some].sum(), 1) for some in drawn], [2.5, 97.5])
    return float(low), float(high)
