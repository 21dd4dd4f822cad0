"""The surprisal of each row of a table of words."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxlm.errors import FileError, UsageError
from jaxlm.inference.unknown_words import SpellingWatch
from jaxlm.text.corpus.frequencies import Frequencies
from jaxlm.text.corpus.processor import TextProcessor
from jaxlm.text.datasets.word_columns import find_layout
from jaxlm.text.datasets.word_rows import Text, WordRows
from jaxlm.text.lookahead import read_expectations
from jaxlm.text.predictor import read_independently
from jaxlm.text.records.sources import Source
from jaxlm.text.records.writing.answers import Added
from jaxlm.text.records.writing.texts import Answer, free_names
from jaxlm.text.scores import LineScore
from jaxlm.text.tokenizers.offsets import Cuts, Inseparable, find_cuts
from jaxlm.text.tokenizers.rules import SPACE
from jaxlm.text.word_reader import WordReader

COLUMNS = {"surprisal": float, "entropy": float, "unknown": int, "log_frequency": float}
_MARK_ON_A_WORD = re.compile(r"[^\W\d][,.;!?，。]$")
_SHARE_WITH_MARKS = 0.02  # Of a vocabulary. Abbreviations alone stay under this.


def answer_rows(
    reader: WordReader,
    watch: SpellingWatch,
    frequencies: Frequencies | None,
    source: Source,
    by: str | Sequence[str],
    order: str | None,
    text_column: str | None,
) -> list[Answer | None]:
    """One for each row. Each distinct text is read once."""
    names = [str(name).strip() for name in (by.split(",") if isinstance(by, str) else by)]
    if not names or not all(names):
        raise UsageError("name the columns that tell the texts apart, as in --by=item")
    rows = WordRows(source, find_layout(source, names, order, text_column))
    answers = list(_answer_texts(reader, watch.of(source.name), frequencies, rows))
    return [place and answers[place[0]][place[1]] for place in rows.places]


def _as_trained(processor: TextProcessor, texts: list[Text]) -> list[Text]:
    """A model of words that were split from their punctuation has a space before every row."""
    words = processor.vocabulary.words
    with_marks = sum(bool(_MARK_ON_A_WORD.search(word)) for word in words)
    if processor.word_starts is not None or with_marks > _SHARE_WITH_MARKS * len(words):
        return texts
    return [tuple(part and f" {part.lstrip()}" for part in text) for text in texts]


def _answer_texts(
    reader: WordReader, watch: SpellingWatch, frequencies: Frequencies | None, rows: WordRows
) -> Iterator[list[Answer]]:
    network = reader.network
    processor = watch.processor
    texts = _as_trained(processor, rows.texts)
    lines = list(map("".join, texts))
    spelt = [watch.tokens(line, number) for number, line in enumerate(lines, 1)]
    ids = watch.ids(spelt, rows.origins)
    all_cuts = []
    for text, tokens, place in zip(texts, spelt, rows.origins, strict=True):
        try:
            all_cuts.append(find_cuts(processor.tokenizer, text, tokens))
        except Inseparable as error:
            raise FileError(place, f"in this row's text, {error}") from None
    watch.end_input()
    framed = list(map(network.framed, ids))
    log_probs = read_independently(network, framed, None)
    expected = read_expectations(network, processor.word_starts, framed)
    parts = list({part for text in texts for part in text})
    shares = frequencies.log_shares(parts) if frequencies else np.full(len(parts), np.nan)
    share_of = dict(zip(parts, shares.tolist(), strict=True))
    opening = len(processor.tokenizer(""))  # Tokens that come before any text.
    for index, (text, cuts) in enumerate(zip(texts, all_cuts, strict=True)):
        boundaries, entropies = expected[index]
        line = lines[index], spelt[index], ids[index]
        score = LineScore.of(processor, *line, log_probs[index], _boundaries=boundaries)
        bits = np.diff(_bits_before(reader, score, ids[index], cuts))
        edges = cuts.edges[:-1].clip(min=opening)
        firsts = [edge + (score.tokens[edge] == SPACE) for edge in edges.tolist()]
        doubts = np.where(cuts.overhangs[:-1], np.nan, entropies[firsts])
        unknown = map(int, score._are_unknown(cuts))
        log_shares = [share_of[part] for part in text]
        yield list(map(_answer, bits.tolist(), doubts.tolist(), unknown, log_shares))


def _bits_before(reader: WordReader, score: LineScore, ids: np.ndarray, cuts: Cuts) -> np.ndarray:
    """The surprisal of all the text before each cut.

    A row that ends inside a token pays for the chance of any token that begins so, and the next
    row pays the rest.
    """
    found = score._bits_before[cuts.edges]
    totals = np.append(0, score.bits.cumsum())
    context = reader.start()
    read = 0
    for cut in np.flatnonzero(cuts.overhangs):
        place = cuts.edges[cut] - 1
        context = reader.skip(context, ids[read:place])
        read = place
        begun = reader.log_prob_begun(context, score.tokens[place], cuts.overhangs[cut])
        found[cut] = totals[place] - begun / math.log(2)
    return found


def _answer(*numbers: float) -> Answer:
    values = [None if math.isnan(number) else round(number, 6) for number in numbers]
    cells = ["" if x is None else str(x) if isinstance(x, int) else f"{x:.6f}" for x in values]
    return Answer(values, cells)


def as_columns(answers: list[Answer | None]) -> Added:
    return Added(
        COLUMNS, lambda records: (answer for _, answer in zip(records, answers, strict=True))
    )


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
