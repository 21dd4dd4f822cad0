"""Any tokenizer that Hugging Face's library can read from a `tokenizer.json`."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlm.downloads import hub_folder
from jaxlm.errors import FileError, need_extra
from jaxlm.files import write_atomically
from jaxlm.text.readers.decoding import normalise
from jaxlm.text.tokenizers.rules import UNKNOWN, Tokenizer

FILE = "tokenizer.json"


class HuggingFace(Tokenizer):
    """Its tokens, with no padding, truncation or special tokens added. Its unknown token is spelt `<unk>`."""

    name, file_ending = "huggingface", ".json"

    def __init__(self, path: Path) -> None:
        need_extra("hub", "a Hugging Face tokenizer", "tokenizers")
        import tokenizers

        try:
            self.content = path.read_bytes()
            settings = json.loads(self.content) | {"padding": None, "truncation": None}
            read: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            # From version 1 it must be compiled. transformers needs an earlier version, so both are in use.
            self.compiled = read.compile() if hasattr(read, "compile") else read
            model = settings["model"]
        except Exception as error:  # The library raises plain exceptions.
            raise FileError(path, f"cannot be read ({error}); give a Hugging Face model's tokenizer.json") from None
        self.spellings = {
            number: UNKNOWN if token == model.get("unk_token") or number == model.get("unk_id") else normalise(token)
            for token, number in self.compiled.get_vocab().items()
        }
        self.numbers = {token: number for number, token in sorted(self.spellings.items(), reverse=True)}

    @classmethod
    def make(cls, data: Any, train: Any) -> "HuggingFace":
        if data.tokenizer.endswith(cls.file_ending):
            return cls(Path(data.tokenizer).expanduser())
        return cls.load(hub_folder("data.tokenizer", data.tokenizer, [FILE]))

    @classmethod
    def load(cls, folder: Path) -> "HuggingFace":
        return cls(folder / FILE)

    def save(self, folder: Path) -> None:
        write_atomically(folder / FILE, self.content)

    def encode(self, text: str, framed: bool = False) -> list[int]:
        """Its own ids; if `framed`, between the special tokens that its model expects."""
        return self.compiled.encode(text, add_special_tokens=framed).ids

    def split(self, text: str, continued: bool = False) -> list[str]:
        parts = (" " * continued + " ".join(text.split())).split(UNKNOWN)
        return [token for part in parts for token in (UNKNOWN, *map(self.spellings.__getitem__, self.encode(part)))][1:]

    def decode(self, tokens: Sequence[str]) -> str:
        numbers = [self.numbers[token] for token in tokens if token in self.numbers]
        return " ".join(self.compiled.decode(numbers, skip_special_tokens=False).split())

    def identity(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def inventory(self) -> list[str]:
        return list(self.numbers)
