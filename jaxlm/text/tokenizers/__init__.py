"""From a line to its tokens. `table` lists every kind."""

from jaxlm.text.tokenizers.rules import Tokenizer

__all__ = ["Tokenizer"]
