"""The surprisal of each row of a table of words. Nothing here imports JAX."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxlm.errors import UsageError
from jaxlm.tasks.common.unknown_words import SpellingWatch
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.datasets.word_rows import Text, WordRows, find_layout
from jaxlm.text.lookahead import read_expectations
from jaxlm.text.predictor import Predictor, read_independently
from jaxlm.text.readers.records import Record, field_text
from jaxlm.text.readers.sources import Source
from jaxlm.text.scores import LineScore
from jaxlm.text.tokenizers.rules import SPACE, UNSPACED, Characters
from jaxlm.text.writers.tables import Added, Answer, free_names

COLUMNS = {"surprisal": float, "entropy": float, "unknown": int, "log_frequency": float}


def answer_rows(
    network: Predictor,
    watch: SpellingWatch,
    frequencies: Frequencies | None,
    source: Source,
    by: str | Sequence[str],
    order: str | None,
    text_column: str | None,
) -> list[Answer | None]:
    """One for each row. Each distinct text is read once."""
    if network.backwards:
        raise UsageError("this model reads backwards, which no reader does; train a forward one")
    names = [str(name).strip() for name in (by.split(",") if isinstance(by, str) else by)]
    if not names or not all(names):
        raise UsageError("name the columns that tell the texts apart, as in --by=item")
    rows = WordRows(source, find_layout(source, names, order, text_column))
    answers = list(_answer_texts(network, watch.of(source.name), frequencies, rows.texts))
    return [place and answers[place[0]][place[1]] for place in rows.places]


def _line(text: Text, by_characters: bool) -> str:
    """A model of characters gets no spaces in a script that has none."""
    line: list[str] = []
    for part in filter(None, text):
        is_joined = by_characters and line and UNSPACED.match(line[-1][-1]) and UNSPACED.match(part)
        line.append(part if is_joined or not line else f" {part}")
    return "".join(line)


def _answer_texts(
    network: Predictor, watch: SpellingWatch, frequencies: Frequencies | None, texts: list[Text]
) -> Iterator[list[Answer]]:
    processor = watch.processor
    lines = [_line(text, isinstance(processor.tokenizer, Characters)) for text in texts]
    encoded = [watch.line(line, number) for number, line in enumerate(lines, 1)]
    watch.end_group()
    watch.end_input()
    framed = [network.framed(ids) for _, ids in encoded]
    log_probs = read_independently(network, framed, None)
    expected = read_expectations(network, processor.word_starts, framed)
    parts = list({part for text in texts for part in text})
    shares = frequencies.log_shares(parts) if frequencies else np.full(len(parts), np.nan)
    share_of = dict(zip(parts, shares.tolist(), strict=True))
    for index, text in enumerate(texts):
        boundaries, entropies = expected[index]
        score = LineScore.of(
            processor, lines[index], *encoded[index], log_probs[index], _boundaries=boundaries
        )
        edges = score._edges(list(text))
        firsts = [edge + (score.tokens[edge] == SPACE) for edge in edges[:-1].tolist()]
        yield [
            _answer(part.bits, float(entropies[first]), int(part.unknown), share_of[part.word])
            for part, first in zip(score._parts(list(text), edges), firsts, strict=True)
        ]


def _answer(*numbers: float) -> Answer:
    values = [None if math.isnan(number) else round(number, 6) for number in numbers]
    cells = ["" if x is None else str(x) if isinstance(x, int) else f"{x:.6f}" for x in values]
    return Answer(values, cells)


def as_columns(answers: list[Answer | None]) -> Added:
    """A writer may skip the rows that have no word, so only the others are counted."""
    waiting = filter(None, answers)

    def answer(records: Iterator[Record]) -> Iterator[Answer | None]:
        for record in records:
            yield next(waiting) if field_text(record.fields[0]).strip() else None

    return Added(COLUMNS, answer)


def with_columns(frame: Any, answers: list[Answer | None]) -> Any:
    """A copy of a pandas data frame."""
    blank = [None] * len(COLUMNS)
    table = np.array([found.values if found else blank for found in answers], float)
    columns = {
        name: values if np.isnan(values).any() else values.astype(kind)
        for name, kind, values in zip(
            free_names(list(frame.columns), list(COLUMNS)), COLUMNS.values(), table.T, strict=True
        )
    }
    return frame.assign(**columns)
