"""SentencePiece (Kudo and Richardson, 2018): the user's model, or one trained on the spot."""

import contextlib
import hashlib
import io
import random
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece

from jaxlm.errors import FileError, UsageError
from jaxlm.files import TOKEN_CACHE, cache_folder, write_atomically
from jaxlm.text.tokenizers.rules import UNKNOWN, Tokenizer, normalise

MODEL_FILE = "tokenizer.model"
_MOST_LINES = 300_000  # A seeded sample of a larger text, which bounds the trainer's memory.
_LONGEST_LINE = 1000


class SentencePiece(Tokenizer):
    name, file_ending = "sentencepiece", ".model"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def make(cls, data: Any, train: Any) -> "SentencePiece":
        """The named file's, or one that is trained once and then cached."""
        if data.tokenizer != cls.name:
            return cls.read(Path(data.tokenizer).expanduser())
        kept = cache_folder(TOKEN_CACHE) / f"sentencepiece-{data.pieces}-{train.digest()[:32]}"
        with contextlib.suppress(UsageError, OSError):
            if (kept / (tokenizer := cls.load(kept)).identity()).exists():
                return tokenizer
        tokenizer = cls.train(train.name, train.pieces(), data.pieces)
        with contextlib.suppress(OSError):  # The token cache, next, says so if this folder cannot be written.
            kept.mkdir(parents=True, exist_ok=True)
            tokenizer.save(kept)
            (kept / tokenizer.identity()).touch()  # Its checksum.
        return tokenizer

    @classmethod
    def load(cls, folder: Path) -> "SentencePiece":
        return cls.read(folder / MODEL_FILE)

    @classmethod
    def read(cls, path: Path) -> "SentencePiece":
        try:
            tokenizer = cls(path.read_bytes())
            if tokenizer.model:
                return tokenizer
        except (OSError, RuntimeError, ValueError):
            pass
        raise FileError(path, "is missing, or is not a SentencePiece model; give the .model file that it wrote")

    @classmethod
    def train(cls, name: str, pieces: Iterable[str | list[str]], size: int) -> "SentencePiece":
        """A unigram model of at most `size` pieces. The same text always gives the same model."""
        sample: list[str] = []
        chance = random.Random(0)
        for seen, line in enumerate(_short_lines(pieces)):
            if seen < _MOST_LINES:
                sample.append(line)
            elif (slot := chance.randrange(seen + 1)) < _MOST_LINES:
                sample[slot] = line
        if not sample:
            raise FileError(name, "is empty; give a file with text in it")
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sample),
                model_writer=model,
                vocab_size=size,
                hard_vocab_limit=False,
                bos_id=-1,
                eos_id=-1,
                num_threads=8,  # The result depends on it, so it is not the number of cores.
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            reason = str(error).rpartition("] ")[2].partition(". ")[0]
            raise UsageError(
                f"SentencePiece cannot learn {size} pieces from {name} ({reason}); raise data.pieces"
            ) from None
        return cls(model.getvalue())

    def split(self, text: str, continued: bool = False) -> list[str]:
        parts = [self.processor.encode(" ".join(part.split()), out_type=str) for part in text.split(UNKNOWN)]
        return [piece for part in parts for piece in (UNKNOWN, *part)][1:]

    def decode(self, tokens: Sequence[str]) -> str:
        if not tokens:
            return ""
        return " ".join(self.processor.decode_pieces(list(tokens)).replace("⁇", UNKNOWN).split())

    def identity(self) -> str:
        return hashlib.sha256(self.model).hexdigest()

    def inventory(self) -> list[str]:
        pieces = self.processor
        return [pieces.id_to_piece(i) for i in range(len(pieces)) if not (pieces.is_control(i) or pieces.is_unknown(i))]

    def save(self, folder: Path) -> None:
        write_atomically(folder / MODEL_FILE, self.model)


def _short_lines(pieces: Iterable[str | list[str]]) -> Iterator[str]:
    """SentencePiece would skip a long line, so cut it up."""
    held = ""
    for piece in pieces:
        *whole, held = (held + (piece if isinstance(piece, str) else " ".join(piece) + "\n")).split("\n")
        if len(held) > _LONGEST_LINE:
            head, _, held = held.rpartition(" ")
            whole.append(head)
        for line in whole:
            line = " ".join(normalise(line).replace(UNKNOWN, " ").split())
            yield from [line] * bool(line) if len(line) <= _LONGEST_LINE else textwrap.wrap(line, _LONGEST_LINE)
