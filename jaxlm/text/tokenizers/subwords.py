"""Subword tokenizers: SentencePiece (Kudo and Richardson, 2018), or a Hugging Face
`tokenizer.json`.
"""

import contextlib
import hashlib
import io
import itertools
import json
import random
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece

from jaxlm.downloads import hub_folder
from jaxlm.errors import FileError, UsageError, need_extra
from jaxlm.files import TOKEN_CACHE, cache_folder, write_atomically
from jaxlm.text.records.decoding import normalise
from jaxlm.text.tokenizers.rules import UNKNOWN, Tokenizer

MODEL_FILE = "tokenizer.model"
_MOST_LINES = 300_000  # A seeded sample of a larger text, which bounds the trainer's memory.
_LONGEST_LINE = 1000
FILE = "tokenizer.json"


def _around_unknowns(text: str, split: Callable[[str], list[str]]) -> list[str]:
    """A literal `<unk>` stays one token."""
    return [token for part in text.split(UNKNOWN) for token in (UNKNOWN, *split(part))][1:]


class SentencePiece(Tokenizer):
    name = "sentencepiece"
    file_ending = ".model"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def make(cls, data: Any, train: Any) -> "SentencePiece":
        """The named file's, or one that is trained once and then cached."""
        if data.tokenizer != cls.name:
            return cls.read(Path(data.tokenizer).expanduser())
        kept = cache_folder(TOKEN_CACHE) / f"lossless-pieces-{data.pieces}-{train.digest()[:32]}"
        with contextlib.suppress(UsageError, OSError):
            tokenizer = cls.load(kept)
            if (kept / tokenizer.identity()).exists():
                return tokenizer
        tokenizer = cls.train(train.name, train.pieces(), data.pieces)
        # The token cache, next, says so if this folder cannot be written.
        with contextlib.suppress(OSError):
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
        raise FileError(
            path, "is missing, or is not a SentencePiece model; give the .model file that it wrote"
        )

    @classmethod
    def train(cls, name: str, pieces: Iterable[str | list[str]], size: int) -> "SentencePiece":
        """A unigram model of at most `size` pieces, and one for each byte, which loses no text.

        The same text always gives the same model.
        """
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
                vocab_size=size + 256,
                byte_fallback=True,
                normalization_rule_name="identity",
                hard_vocab_limit=False,
                bos_id=-1,
                eos_id=-1,
                num_threads=8,  # The result depends on it, so it is not the number of cores.
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            reason = str(error).rpartition("] ")[2].partition(". ")[0]
            raise UsageError(
                f"SentencePiece cannot learn {size} pieces from {name} ({reason}); "
                "raise data.pieces"
            ) from None
        return cls(model.getvalue())

    def split(self, text: str, continued: bool = False) -> list[str]:
        return _around_unknowns(text, lambda part: self._pieces(" ".join(part.split())))

    def _word_starts(self, tokens: Sequence[str]) -> list[bool] | None:
        starts = [token.startswith("▁") for token in tokens]
        return starts if self._pieces("a")[0].startswith("▁") or sum(starts) > 1 else None

    def _letters(self, token: str) -> str:
        return token.replace("▁", "")

    def _pieces(self, text: str) -> list[str]:
        """The library takes a typed `▁` for a space, so NUL stands in until it becomes bytes."""
        if "▁" not in text or not self.processor.is_byte(self.processor.piece_to_id("<0x00>")):
            return self.processor.encode(text, out_type=str)
        pieces = []
        for piece in self.processor.encode(text.replace("▁", "\0"), out_type=str):
            pieces += ["<0xE2>", "<0x96>", "<0x81>"] if piece == "<0x00>" else [piece]
        return pieces

    def decode(self, tokens: Sequence[str]) -> str:
        runs = itertools.groupby(tokens, UNKNOWN.__eq__)
        texts = (
            " ".join(run) if is_unknown else self.processor.decode_pieces(list(run))
            for is_unknown, run in runs
        )
        return " ".join(" ".join(texts).split())

    def identity(self) -> str:
        return hashlib.sha256(self.model).hexdigest()

    def inventory(self) -> list[str]:
        pieces = self.processor
        return [
            pieces.id_to_piece(i)
            for i in range(len(pieces))
            if not (pieces.is_control(i) or pieces.is_unknown(i))
        ]

    def save(self, folder: Path) -> None:
        write_atomically(folder / MODEL_FILE, self.model)


def _short_lines(pieces: Iterable[str | list[str]]) -> Iterator[str]:
    """SentencePiece would skip a long line, so cut it up."""
    held = ""
    for piece in pieces:
        held += piece if isinstance(piece, str) else " ".join(piece) + "\n"
        *whole, held = held.split("\n")
        if len(held) > _LONGEST_LINE:
            head, _, held = held.rpartition(" ")
            whole.append(head)
        for line in whole:
            line = " ".join(normalise(line).replace(UNKNOWN, " ").split())
            if len(line) > _LONGEST_LINE:
                yield from textwrap.wrap(line, _LONGEST_LINE)
            elif line:
                yield line


class HuggingFace(Tokenizer):
    """Its tokens, with no padding, truncation or special tokens added.

    Its unknown token is spelt `<unk>`.
    """

    name = "huggingface"
    file_ending = ".json"
    hides_unknown_text = True

    def __init__(self, path: Path) -> None:
        need_extra("hub", "a Hugging Face tokenizer", "tokenizers")
        import tokenizers

        try:
            self.content = path.read_bytes()
            settings = json.loads(self.content) | {"padding": None, "truncation": None}
            read: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            # From version 1 it must be compiled. transformers needs an earlier version, so both are
            # in use.
            self.compiled = read.compile() if hasattr(read, "compile") else read
            model = settings["model"]
        except Exception as error:  # The library raises plain exceptions.
            raise FileError(
                path, f"cannot be read ({error}); give a Hugging Face model's tokenizer.json"
            ) from None
        self._inner_mark = model.get("continuing_subword_prefix")  # WordPiece's ##.
        self.spellings = {}
        for token, number in self.compiled.get_vocab().items():
            is_unknown = token == model.get("unk_token") or number == model.get("unk_id")
            self.spellings[number] = UNKNOWN if is_unknown else normalise(token)
        self.numbers = {
            token: number for number, token in sorted(self.spellings.items(), reverse=True)
        }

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

    def _word_starts(self, tokens: Sequence[str]) -> list[bool] | None:
        if self._inner_mark:
            return [not token.startswith(self._inner_mark) for token in tokens]
        second_word = self.split(" a", continued=True)
        space = next((mark for mark in "Ġ▁" if "".join(second_word).startswith(mark)), None)
        return None if space is None else [token.startswith(space) for token in tokens]

    def _letters(self, token: str) -> str:
        return re.sub(r"[Ġ▁\s]|</w>$", "", token.removeprefix(self._inner_mark or ""))

    def encode(self, text: str, framed: bool = False) -> list[int]:
        """Its own ids; if `framed`, between the special tokens that its model expects."""
        return self.compiled.encode(text, add_special_tokens=framed).ids

    def split(self, text: str, continued: bool = False) -> list[str]:
        text = " " * continued + " ".join(text.split())
        return _around_unknowns(text, lambda part: [self.spellings[i] for i in self.encode(part)])

    def decode(self, tokens: Sequence[str]) -> str:
        numbers = [self.numbers[token] for token in tokens if token in self.numbers]
        return " ".join(self.compiled.decode(numbers, skip_special_tokens=False).split())

    def identity(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def inventory(self) -> list[str]:
        return list(self.numbers)
