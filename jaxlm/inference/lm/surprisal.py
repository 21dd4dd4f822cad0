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
from jaxlm.text.predictor import Predictor, read_independently
from jaxlm.text.records.sources import Source
from jaxlm.text.records.writing.answers import Added
from jaxlm.text.records.writing.texts import Answer, free_names
from jaxlm.text.scores import LineScore
from jaxlm.text.tokenizers.offsets import Cuts, Inseparable, find_cuts
from jaxlm.text.tokenizers.rules import SPACE

COLUMNS = {"surprisal": float, "entropy": float, "unknown": int, "log_frequency": float}
_MARK_ON_A_WORD = re.compile(r"[^\W\d][,.;!?，。]$")
_SHARE_WITH_MARKS = 0.02  # Of a vocabulary. Abbreviations alone stay under this.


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
    answers = list(_answer_texts(network, watch.of(source.name), frequencies, rows))
    return [place and answers[place[0]][place[1]] for place in rows.places]


def _as_trained(processor: TextProcessor, texts: list[Text]) -> list[Text]:
    """A model of words that were split from their punctuation has a space before every row."""
    words = processor.vocabulary.words
    with_marks = sum(bool(_MARK_ON_A_WORD.search(word)) for word in words)
    if processor.word_starts is not None or with_marks > _SHARE_WITH_MARKS * len(words):
        return texts
    return [tuple(part and f" {part.lstrip()}" for part in text) for text in texts]


def _answer_texts(
    network: Predictor, watch: SpellingWatch, frequencies: Frequencies | None, rows: WordRows
) -> Iterator[list[Answer]]:
    processor = watch.processor
    texts = _as_trained(processor, rows.texts)
    lines = list(map("".join, texts))
    encoded = [watch.line(line, number) for number, line in enumerate(lines, 1)]
    all_cuts = []
    for text, (tokens, _), place in zip(texts, encoded, rows.origins, strict=True):
        try:
            all_cuts.append(find_cuts(processor.tokenizer, text, tokens))
        except Inseparable as error:
            raise FileError(place, f"in this row's text, {error}") from None
    watch.end_group()
    watch.end_input()
    framed = [network.framed(ids) for _, ids in encoded]
    log_probs = read_independently(network, framed, None)
    expected = read_expectations(network, processor.word_starts, framed)
    beginnings = _Beginnings(network, processor)
    parts = list({part for text in texts for part in text})
    shares = frequencies.log_shares(parts) if frequencies else np.full(len(parts), np.nan)
    share_of = dict(zip(parts, shares.tolist(), strict=True))
    opening = len(processor.tokenizer(""))  # Tokens that come before any text.
    for index, (text, cuts) in enumerate(zip(texts, all_cuts, strict=True)):
        boundaries, entropies = expected[index]
        score = LineScore.of(
            processor, lines[index], *encoded[index], log_probs[index], _boundaries=boundaries
        )
        bits = np.diff(beginnings.bits_before(score, framed[index], cuts))
        edges = cuts.edges[:-1].clip(min=opening)
        firsts = [edge + (score.tokens[edge] == SPACE) for edge in edges.tolist()]
        doubts = np.where(cuts.overhangs[:-1], np.nan, entropies[firsts])
        unknown = map(int, score._are_unknown(cuts))
        log_shares = [share_of[part] for part in text]
        yield list(map(_answer, bits.tolist(), doubts.tolist(), unknown, log_shares))


class _Beginnings:
    """For a row that ends inside a token.

    It pays for the chance of any token that begins so, and the next row pays the rest.
    """

    def __init__(self, network: Predictor, processor: TextProcessor) -> None:
        self._network = network
        self._processor = processor
        self._tokens = np.array(processor.vocabulary.tokens, np.dtypes.StringDType())

    def bits_before(self, score: LineScore, framed: np.ndarray, cuts: Cuts) -> np.ndarray:
        """The surprisal of all the text before each cut."""
        found = score._bits_before[cuts.edges]
        totals = np.append(0, score.bits.cumsum())
        state = self._network.initial_state(1)
        read = 0
        for cut in np.flatnonzero(cuts.overhangs):
            place = cuts.edges[cut] - 1
            while read <= place:
                log_probs, state = self._network.advance(state, framed[read : read + 1])
                read += 1
            begun = score.tokens[place][: -cuts.overhangs[cut]]
            found[cut] = totals[place] - self._log_prob(begun, log_probs) / math.log(2)
        return found

    def _log_prob(self, begun: str, log_probs: Any) -> float:
        (log_probs,) = np.asarray(log_probs, np.float64)
        ways = log_probs[np.strings.startswith(self._tokens, begun)]
        unknown = self._processor.vocabulary.unknown
        if unknown is not None:
            spelt = self._processor.speller.log_prob(begun, is_whole=False)
            ways = np.append(ways, log_probs[unknown] + spelt)
        return float(np.logaddexp.reduce(ways))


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
