"""Tokenizing blocks of text on every core, with the results in order."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxlm.config.loading import FILE_MODULE_PREFIX
from jaxlm.text.tokenizers.rules import Tokenizer

LINE_END = "\0"  # Stands among the tokens for the end of a line. The readers refuse text that holds it.
BLOCK = 2**22  # Characters.
_MOST_THREADS = 8  # Splitting on white space is so quick that more would only wait for their results to be merged.
_LAST_GAP = re.compile(r"(?s:.*)\S(?=\s)")

Piece = str | list[str]  # Any stretch of text, or one line as ready tokens.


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
        size, continued = 0, False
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
                held, size = [rest[:1] if rest.isspace() and "\n" not in rest else rest], 0
        if rest := "".join(held):
            yield Block(rest, continued)


def _encode(tokenizer: Tokenizer, block: Block) -> tuple[list[str], np.ndarray]:
    """The block's distinct tokens in the order first seen, and each token's place among them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not isinstance(block.content, str):
        ready = map(tokenizer._normalised, block.content)
        tokens = pa.array(" ".join(ready).split() if tokenizer._spoken_case else ready, pa.string())
    elif type(tokenizer).split is Tokenizer.split:  # Arrow splits as `str.split` does, without Python's lock.
        text = tokenizer.spaced(tokenizer._normalised(block.content)).replace("\n", f" {LINE_END} ").strip()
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


def encode_blocks(tokenizer: Tokenizer, pieces: Iterable[Piece]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Only a few blocks are held at a time, however long the text."""
    blocks = _blocks(pieces)
    first = list(itertools.islice(blocks, 2))
    if len(first) < 2:
        yield from (_encode(tokenizer, block) for block in first)
        return
    import loky  # Its workers start clean, and do not run the user's script again as multiprocessing's would.

    pool, workers = loky.ProcessPoolExecutor, loky.cpu_count()
    if type(tokenizer).split is Tokenizer.split or type(tokenizer).__module__.startswith(FILE_MODULE_PREFIX):
        pool, workers = ThreadPoolExecutor, min(workers, _MOST_THREADS)  # A worker could not import a config file.
    with pool(workers) as executor:
        pending: deque[Future[tuple[list[str], np.ndarray]]] = deque()
        for block in itertools.chain(first, blocks):
            pending.append(executor.submit(_encode, tokenizer, block))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
