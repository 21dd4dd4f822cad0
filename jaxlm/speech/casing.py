"""Giving a recogniser's lines, which have one letter case, the case that a model expects."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.word_reader import Context, WordReader

_LINES_AT_ONCE = 64


def in_models_case(
    make_reader: Callable[[bool], WordReader], processor: TextProcessor, lines: Iterable[str]
) -> Iterable[str]:
    """Each word gets its likeliest case, after the words before it.

    Lines that have both cases stay as they are. `make_reader` is told to try other letter cases.
    """
    lines = list(lines)
    text = " ".join(lines).replace("<unk>", "")
    known = "".join(processor.vocabulary.words)
    differs = (text.islower() and not known.islower()) or (text.isupper() and not known.isupper())
    if not differs or processor.tokenizer._spoken_case:
        return lines
    reader = make_reader(True)
    starts = range(0, len(lines), _LINES_AT_ONCE)
    groups = (_recased(reader, lines[start : start + _LINES_AT_ONCE]) for start in starts)
    return itertools.chain.from_iterable(groups)


def _recased(reader: WordReader, lines: Sequence[str]) -> Iterator[str]:
    options = [
        [reader.casings(word, place > 0) for place, word in enumerate(line.split())]
        for line in lines
    ]
    chosen = [[casings[0] for casings in line] for line in options]
    # The model reads a line only as far as its last word that leaves a choice.
    ends = [
        max((place + 1 for place, casings in enumerate(line) if len(casings) > 1), default=0)
        for line in options
    ]
    contexts = [reader.start()] * len(lines)
    for place in range(max(ends)):
        live = [row for row, end in enumerate(ends) if place < end]
        while True:
            outlooks = [reader.outlook(contexts[row], options[row][place], 0) for row in live]
            unread = [outlook for outlook in outlooks if isinstance(outlook, Context)]
            if not unread:
                break
            reader.read(unread)
        for row in live:
            word = chosen[row][place] = reader.likeliest(contexts[row], options[row][place], 0)
            _, contexts[row] = reader.follow(contexts[row], word.ids)
    return (" ".join(word.text for word in line) for line in chosen)
