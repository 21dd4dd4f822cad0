"""Noticing text that differs from a language model's only in letter case and punctuation."""

from collections.abc import Iterable

from jaxlm.tasks.common.held_out import UnknownWatch
from jaxlm.text.corpus.codec import Codec
from jaxlm.text.readers.decoding import warn_once
from jaxlm.text.tokenizers.speech import usual_case

_ADVICE = "If only letter case and punctuation differ, train with --config.data.normalize=speech."
_FEWEST_CHARACTERS = 10


class SpellingWatch(UnknownWatch):
    def advice(self) -> str:
        return super().advice() + ("" if self.codec.tokenizer._spoken_case else f" {_ADVICE}")


def warn_of_case(codec: Codec, lines: Iterable[str], name: str) -> None:
    """A model of subwords or characters may know every capital, so that no unknown token would tell."""
    text = " ".join(lines).replace("<unk>", "")
    if codec.tokenizer._spoken_case or len(text) < _FEWEST_CHARACTERS or not (text.isupper() or text.islower()):
        return
    has_capitals = any(token.isupper() for token in codec.tokenizer(text[:2000]))
    if has_capitals != (usual_case(codec.vocabulary.tokens) == "upper"):
        case = "capitals" if has_capitals else "small letters"
        warn_once(f"Warning: {name} is all in {case}, and the model's training text was not. {_ADVICE}")
