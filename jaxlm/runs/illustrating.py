"""Each kind of model's own part of the report."""

import html
import itertools
from collections.abc import Callable

from jaxlm.errors import UsageError
from jaxlm.inference.classifier import mistakes
from jaxlm.inference.classifier.model import Classifier
from jaxlm.inference.lm.model import LanguageModel
from jaxlm.inference.translator.model import Translator
from jaxlm.inference.translator.search import PairSettings
from jaxlm.inference.vectors.model import WordVectors
from jaxlm.report.drawings import word_map
from jaxlm.report.page import table
from jaxlm.runs.loading import load
from jaxlm.store import migrate
from jaxlm.store.run_folder import RunFolder
from jaxlm.text.datasets.pairs import spelt_lines

_SHOWN_LINES = 5
_SHOWN_TOKENS = 80
_SHOWN_PAIRS = 10
_MAPPED_WORDS = 300


def illustrate(run: RunFolder) -> str:
    """HTML. A task of the user's own has none."""
    draw = _BY_TASK.get(run.read_config()["task"])
    if draw is None or not run.used:
        return ""
    try:
        return draw(load(run.path))
    except UsageError as error:  # Its curves are still worth a look.
        return f"<p>{html.escape(str(error))}</p>"


def _shaded_lines(model: LanguageModel) -> str:
    processor = model._processor
    held_out = itertools.islice(model._validation_text().each_line(), 200)
    chosen = [ids[:_SHOWN_TOKENS] for ids in held_out if len(ids) > 3][:_SHOWN_LINES]
    lines = [processor.tokenizer.decode(processor.tokens(ids)) for ids in chosen]
    shown = "".join(line._repr_html_() for line in model.score(lines))
    return f"<p>Validation lines. The darker a word, the more it surprised the model.</p>{shown}"


def _mistakes(model: Classifier) -> str:
    origin = model._origin
    if "accuracy" not in origin.facts:
        raise UsageError("the classifier has no validation figures")
    try:
        rows = model._own_rows.documents()["valid"].rows
    except UsageError:  # The run has left its data behind, and holds none of it.
        rows = []
    return mistakes.render(origin.facts, rows, migrate.kept_mistakes(origin.folder))


def _translations(model: Translator) -> str:
    """The run folder holds none of the user's pairs, so they are read from the data."""
    samples = migrate.kept_pairs(model._origin.folder)
    if not samples:
        pairs = zip(*map(spelt_lines, model._validation_pairs()), strict=True)
        short = (pair for pair in pairs if 0 < len(pair[0]) <= 100)
        samples = list(itertools.islice(short, _SHOWN_PAIRS))
    source, target = (processor.tokenizer.decode for processor in model._processors)
    rows = [(source(pair[0]), target(pair[1])) for pair in samples]
    how = PairSettings.of(model.config).decoding
    found = model._searcher(model._backend, [pair[0] for pair in samples], how)
    shown = ((*row, best.text) for row, (best, *_) in zip(rows, found, strict=True))
    return "<p>The first validation pairs.</p>" + table(
        ["source", "reference", "translation"], shown
    )


def _word_map(model: WordVectors) -> str:
    return word_map(model.words[:_MAPPED_WORDS], model._space.units[:_MAPPED_WORDS])


_BY_TASK: dict[str, Callable[..., str]] = {
    "awd": _shaded_lines,
    "sentence_lm": _shaded_lines,
    "classifier": _mistakes,
    "seq2seq": _translations,
    "cbow": _word_map,
}
