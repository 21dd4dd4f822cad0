"""Giving a recogniser's lines, which have one letter case, the case that a model expects."""

from collections.abc import Callable, Iterable, Iterator

from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.word_reader import Context, Pausing, WordReader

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
    return _recased(reader, lines)


def _recased(reader: WordReader, lines: list[str]) -> Iterator[str]:
    for first in range(0, len(lines), _LINES_AT_ONCE):
        start = reader.start()  # Lines that begin alike share the contexts that follow it.
        some = lines[first : first + _LINES_AT_ONCE]
        yield from reader.together(_recased_line(reader, start, line) for line in some)


def _recased_line(reader: WordReader, context: Context, line: str) -> Pausing[str]:
    """The model reads only as far as the last word that leaves a choice."""
    chosen = []
    unread: list[int] = []
    for place, word in enumerate(line.split()):
        casings = reader.casings(word, place > 0)
        best = casings[0]
        if len(casings) > 1:
            for token in unread:
                if context.probabilities is None:
                    yield [context]
                _, context = reader.follow(context, [token])
            unread = []
            best = yield from reader.likeliest(context, casings, 0)
        chosen.append(best.text)
        unread += best.ids
    return " ".join(chosen)
