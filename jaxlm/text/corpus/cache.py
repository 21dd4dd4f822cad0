"""The token cache: a source's tokens on disk, as numbers in the order first seen.

An entry depends on the content and the tokenizer, and not on the vocabulary, so one pass over the
text serves both to count words and to train. Entries are written under another name and renamed,
and are checked whenever they are opened.
"""

import hashlib
import itertools
import json
import re
import shutil
import tempfile
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxlm.config.loading import FILE_MODULE_PREFIX
from jaxlm.errors import FileError, JaxlmError, log
from jaxlm.files import TOKEN_CACHE, cache_folder
from jaxlm.text.records.sources import Source
from jaxlm.text.tokenizers.rules import Tokenizer

# Stands among the tokens for the end of a line. The readers refuse text that holds it.
LINE_END = "\0"
BLOCK = 2**22  # Characters.
# Splitting on white space is so quick that more would only wait for their results to be merged.
_MOST_THREADS = 8
_LAST_GAP = re.compile(r"(?s:.*)\S(?=\s)")

Piece = str | list[str]  # Any stretch of text, or one line as ready tokens.
_FILES = ("numbers.bin", "ends.bin", "counts.bin", "types.json")


class Block(NamedTuple):
    """As much text as one worker tokenizes at a time."""

    content: str | list[str]  # Text, or ready tokens with LINE_END among them.
    continued: bool = False  # It starts in the middle of a line.


def _blocks(pieces: Iterable[Piece]) -> Iterator[Block]:
    """Cut at a line's end where there is one, and otherwise at white space."""
    for ready, group in itertools.groupby(pieces, lambda piece: not isinstance(piece, str)):
        if ready:
            while some := list(itertools.islice(group, 2**12)):
                yield Block([token for line in some for token in (*line, LINE_END)])
            continue
        held: list[Any] = []
        size = 0
        continued = False
        for piece in group:
            held.append(piece)
            size += len(piece)
            if size >= BLOCK:
                text = "".join(held)
                cut = text.rfind("\n") + 1 or (gap.end() if (gap := _LAST_GAP.match(text)) else 0)
                if cut:
                    yield Block(text[:cut], continued)
                    continued = text[cut - 1] != "\n"
                rest = text[cut:]
                held = [rest[:1] if rest.isspace() and "\n" not in rest else rest]
                size = 0
        rest = "".join(held)
        if rest:
            yield Block(rest, continued)


def _encode(tokenizer: Tokenizer, block: Block) -> tuple[list[str], np.ndarray]:
    """The block's distinct tokens in the order first seen, and each token's place among them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not isinstance(block.content, str):
        ready = map(tokenizer._normalised, block.content)
        tokens = pa.array(" ".join(ready).split() if tokenizer._spoken_case else ready, pa.string())
    elif type(tokenizer).split is Tokenizer.split:
        # Arrow splits as `str.split` does, without Python's lock.
        text = (
            tokenizer.spaced(tokenizer._normalised(block.content))
            .replace("\n", f" {LINE_END} ")
            .strip()
        )
        tokens = pc.utf8_split_whitespace(pa.array([text] if text else [], pa.string())).values
    else:
        flat: list[str] = []
        *whole, rest = tokenizer._normalised(block.content).split("\n")
        for number, line in enumerate(whole):
            flat += tokenizer.split(line, block.continued and number == 0)
            flat.append(LINE_END)
        flat += tokenizer.split(rest, block.continued and not whole) if rest else []
        tokens = pa.array(flat, pa.string())
    encoded = pc.dictionary_encode(tokens)
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def encode_blocks(
    tokenizer: Tokenizer, pieces: Iterable[Piece]
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Only a few blocks are held at a time, however long the text."""
    blocks = _blocks(pieces)
    first = list(itertools.islice(blocks, 2))
    if len(first) < 2:
        yield from (_encode(tokenizer, block) for block in first)
        return
    # Its workers start clean, and do not run the user's script again as multiprocessing's would.
    import loky

    pool = loky.ProcessPoolExecutor
    workers = loky.cpu_count()
    if type(tokenizer).split is Tokenizer.split or type(tokenizer).__module__.startswith(
        FILE_MODULE_PREFIX
    ):
        # A worker could not import a config file.
        pool = ThreadPoolExecutor
        workers = min(workers, _MOST_THREADS)
    with pool(workers) as executor:
        pending: deque[Future[tuple[list[str], np.ndarray]]] = deque()
        for block in itertools.chain(first, blocks):
            pending.append(executor.submit(_encode, tokenizer, block))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@dataclass(frozen=True)
class Tokens:
    """One entry of the cache."""

    types: list[str]  # Number 0 is the end of a line.
    counts: np.ndarray  # How often each number occurs.
    # Memory-mapped. It starts with a 0 that is not counted, and each line ends with one.
    numbers: np.ndarray
    ends: np.ndarray  # Memory-mapped. Where the zeros are.
    checksum: str  # Of the numbers.
    remarks: list[str]  # What the reader guessed or skipped.


def cached_tokens(source: Source, tokenizer: Tokenizer) -> Tokens:
    digest = source.digest()
    settings = [digest, tokenizer.identity(), *filter(None, [tokenizer._spoken_case])]
    key = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:32]
    entry = cache_folder(TOKEN_CACHE) / key
    tokens = _open(entry)
    if tokens is not None:
        return tokens
    import filelock  # Scoring a line needs neither this nor tqdm, and starts sooner.

    draft = entry.with_suffix(".draft")
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            tokens = _open(entry)
            if tokens is not None:  # Another process has just built it.
                return tokens
            if entry.exists():
                log.warning(
                    f"Warning: the token cache of {source.name} is damaged; building it again."
                )
            try:
                draft.mkdir(exist_ok=True)
                _build(draft, source, tokenizer)
                if source.digest() != digest:
                    raise FileError(
                        source.name,
                        "changed while it was being read; start again once it is complete",
                    )
                shutil.rmtree(entry, ignore_errors=True)
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise JaxlmError(
            f"the token cache in {entry.parent} cannot be written ({error.strerror}); make room "
            "there, or set JAXLM_CACHE to another folder, such as "
            f"{Path(tempfile.gettempdir(), 'jaxlm')}"
        ) from None
    return _map(entry)


def _build(folder: Path, source: Source, tokenizer: Tokenizer) -> None:
    from tqdm import tqdm

    index: defaultdict[str, int] = defaultdict()
    index.default_factory = index.__len__
    counts = np.zeros(index[LINE_END] + 1, "<i8")
    written = 1
    bar = tqdm(
        desc=f"Reading {source.name}",
        unit=" tokens",
        unit_scale=True,
        delay=1,
        leave=False,
        disable=None,
    )
    with (
        bar,
        (folder / "numbers.bin").open("wb") as numbers_file,
        (folder / "ends.bin").open("wb") as ends_file,
    ):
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
    (folder / "types.json").write_text(
        json.dumps({"types": list(index), "remarks": source.notes.summary()})
    )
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
        stored = json.loads((entry / "checksums.json").read_bytes())
        return _map(entry) if stored == _checksums(entry) else None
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
