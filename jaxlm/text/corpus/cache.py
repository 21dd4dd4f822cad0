"""The token cache: a source's tokens on disk, as numbers in the order first seen.

An entry depends on the content and the tokenizer, and not on the vocabulary, so one pass over the text serves both to
count words and to train. Entries are written under another name and renamed, and are checked whenever they are opened.
"""

import hashlib
import json
import shutil
import tempfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np
from tqdm import tqdm

from jaxlm.errors import FileError, JaxlmError, log
from jaxlm.files import TOKEN_CACHE, cache_folder
from jaxlm.text.corpus.parallel import LINE_END, encode_blocks
from jaxlm.text.readers.sources import Source
from jaxlm.text.tokenizers.rules import Tokenizer

_FILES = ("numbers.bin", "ends.bin", "counts.bin", "types.json")


@dataclass(frozen=True)
class Tokens:
    """One entry of the cache."""

    types: list[str]  # Number 0 is the end of a line.
    counts: np.ndarray  # How often each number occurs.
    numbers: np.ndarray  # Memory-mapped. It starts with a 0 that is not counted, and each line ends with one.
    ends: np.ndarray  # Memory-mapped. Where the zeros are.
    checksum: str  # Of the numbers.
    remarks: list[str]  # What the reader guessed or skipped.


def cached_tokens(source: Source, tokenizer: Tokenizer) -> Tokens:
    digest = source.digest()
    settings = [digest, tokenizer.identity(), *filter(None, [tokenizer._spoken_case])]
    key = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:32]
    entry = cache_folder(TOKEN_CACHE) / key
    if (tokens := _open(entry)) is not None:
        return tokens
    draft = entry.with_suffix(".draft")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            if (tokens := _open(entry)) is not None:  # Another process has just built it.
                return tokens
            if entry.exists():
                log.warning(f"Warning: the token cache of {source.name} is damaged; building it again.")
            try:
                draft.mkdir(exist_ok=True)
                _build(draft, source, tokenizer)
                if source.digest() != digest:
                    raise FileError(source.name, "changed while it was being read; start again once it is complete")
                shutil.rmtree(entry, ignore_errors=True)
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise JaxlmError(
            f"the token cache in {entry.parent} cannot be written ({error.strerror}); make room there, "
            f"or set JAXLM_CACHE to another folder, such as {Path(tempfile.gettempdir(), 'jaxlm')}"
        ) from None
    return _map(entry)


def _build(folder: Path, source: Source, tokenizer: Tokenizer) -> None:
    index: defaultdict[str, int] = defaultdict()
    index.default_factory = index.__len__
    counts, written = np.zeros(index[LINE_END] + 1, "<i8"), 1
    bar = tqdm(desc=f"Reading {source.name}", unit=" tokens", unit_scale=True, delay=1, leave=False, disable=None)
    with bar, (folder / "numbers.bin").open("wb") as numbers_file, (folder / "ends.bin").open("wb") as ends_file:
        numbers_file.write(bytes(4))
        ends_file.write(bytes(8))
        for types, places in encode_blocks(tokenizer, source.pieces()):
            known = np.fromiter(map(index.__getitem__, types), "<u4", len(types))
            numbers = known[places]
            if len(index) > len(counts):
                counts = np.pad(counts, (0, len(index)))
            counts[known] += np.bincount(places, minlength=len(types))
            numbers_file.write(numbers.data)
            ends_file.write((np.flatnonzero(numbers == 0) + written).astype("<i8").data)
            written += len(numbers)
            bar.update(len(numbers))
    (folder / "counts.bin").write_bytes(counts[: len(index)].data)
    (folder / "types.json").write_text(json.dumps({"types": list(index), "remarks": source.notes.summary()}))
    (folder / "checksums.json").write_text(json.dumps(_checksums(folder)))


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for name in _FILES:
        with (folder / name).open("rb") as file:
            crc = 0
            while chunk := file.read(2**22):
                crc = zlib.crc32(chunk, crc)
            checksums[name] = f"{file.tell()}:{crc:08x}"
    return checksums


def _open(entry: Path) -> Tokens | None:
    try:
        return _map(entry) if json.loads((entry / "checksums.json").read_bytes()) == _checksums(entry) else None
    except (OSError, ValueError):
        return None


def _map(entry: Path) -> Tokens:
    return Tokens(
        counts=np.fromfile(entry / "counts.bin", "<i8"),
        numbers=np.memmap(entry / "numbers.bin", "<u4", "r"),
        ends=np.memmap(entry / "ends.bin", "<i8", "r"),
        checksum=json.loads((entry / "checksums.json").read_bytes())["numbers.bin"],
        **json.loads((entry / "types.json").read_bytes()),
    )
